package main

import (
	"context"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
)

type order struct {
	ID string `json:"id" jsonschema:"the order's number, such as A1"`
}

type refund struct {
	Order string `json:"order"`
	Cents int    `json:"cents"`
}

// payments pays a refund once for each key, as a payment provider's API does.
type payments func(ctx context.Context, idempotencyKey string, r refund) error

// newDesk returns the agent that resolves a ticket.
func newDesk(client *bus.Client, pay payments) bus.Agent {
	findOrder := bus.NewRemoteTool[order](client, "find_order", "Returns an order's charges and its delivery.") // orders.js
	findOrder.Idempotent = true

	payBack := bus.NewTool("refund", "Pays money back to the customer.", func(ctx context.Context, r refund) (string, error) {
		if err := pay(ctx, bus.ToolCallFrom(ctx).Key, r); err != nil {
			return "", err
		}
		return fmt.Sprintf("refunded %d cents of order %s", r.Cents, r.Order), nil
	})
	payBack.Approval, payBack.ApprovalTimeout = true, 72*time.Hour

	billing := bus.Agent{Name: "billing", System: "You report what an order was charged.", Tools: []bus.Tool{findOrder}}
	shipping := bus.Agent{Name: "shipping", System: "You report where a parcel is.", Tools: []bus.Tool{findOrder}}
	return bus.Agent{
		Name: "desk", Parallel: true,
		System: "You resolve support tickets. Ask billing and shipping at once, and refund an order that was lost.",
		Tools:  []bus.Tool{billing.AsTool("Finds out what an order was charged."), shipping.AsTool("Finds out where a parcel is."), payBack},
	}
}
