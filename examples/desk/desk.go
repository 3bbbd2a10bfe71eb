package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	ticketSubject = "desk.tickets"
	triageTimeout = time.Minute
)

type ticket struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

type triage struct {
	Spam   bool `json:"spam"`
	Urgent bool `json:"urgent" jsonschema:"whether the customer has lost money or goods"`
}

// receipt answers a ticket. A sender who gets none sends the ticket again, which starts nothing twice.
type receipt struct {
	Session string `json:"session,omitempty"`
	Spam    bool   `json:"spam,omitempty"`
	Error   string `json:"error,omitempty"`
}

// takeTickets triages each ticket on the subject, and queues a run for the desk's workers.
func takeTickets(ctx context.Context, nc *nats.Conn, client *bus.Client) (*nats.Subscription, error) {
	return nc.QueueSubscribe(ticketSubject, "desk", func(msg *nats.Msg) {
		go func() {
			r, err := admit(ctx, client, msg.Data)
			if err != nil {
				r.Error = err.Error()
				slog.Warn("a ticket was not taken", "error", err)
			}
			body, _ := json.Marshal(r) // it always encodes
			_ = msg.Respond(body)      // the sender may want no receipt
		}()
	})
}

func admit(ctx context.Context, client *bus.Client, body []byte) (receipt, error) {
	var t ticket
	if err := json.Unmarshal(body, &t); err != nil || t.ID == "" || t.Text == "" {
		return receipt{}, errors.New(`a ticket is JSON with an "id" and a "text"`)
	}
	session, err := client.Session("ticket-"+t.ID, nil)
	if err != nil {
		return receipt{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, triageTimeout)
	defer cancel()

	// With these ids, a ticket that comes again joins its triage and its run.
	ask := bus.Prompt(t.Text)
	ask.ID, ask.System = "triage", "Triage this support ticket."
	verdict, err := bus.AskAs[triage](ctx, session, ask)
	if err != nil || verdict.Spam {
		return receipt{Session: session.ID(), Spam: verdict.Spam}, err
	}
	resolve := bus.Prompt("Resolve the ticket, and write the reply to the customer.")
	resolve.ID, resolve.Labels = "resolve", events.Labels{"urgent": fmt.Sprint(verdict.Urgent)}
	_, err = session.Start(ctx, "desk", resolve)
	return receipt{Session: session.ID()}, err
}
