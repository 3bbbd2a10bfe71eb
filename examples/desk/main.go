// Command desk is a support desk. Tickets arrive on a subject and are triaged. A worker resolves each with two
// sub-agents at once, a tool that Node serves, and a refund that a person approves. Start `llmbus serve`, then:
//
//	(cd examples/desk && npm install && npm start) &
//	go run ./examples/desk &
//	nats req desk.tickets '{"id":"7","text":"Order A1 never arrived."}' --timeout 1m
//	llmbus sessions --awaiting-approval
//	llmbus approve ticket-7
//	llmbus explain --tree ticket-7
//
// Run as many desks as you like, and stop or kill any at any time.
// Its test replays a recording, and needs neither a key, a server nor Node.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/bus"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "desk:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	nc, err := nats.Connect(cmp.Or(os.Getenv("LLMBUS_NATS"), nats.DefaultURL), nats.Token(os.Getenv("LLMBUS_TOKEN")), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer nc.Close()
	client, err := bus.New(ctx, nc, bus.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := takeTickets(ctx, nc, client); err != nil {
		return err
	}
	return newDesk(client, printPayment).Serve(ctx, client)
}

// printPayment stands in for a payment provider.
func printPayment(_ context.Context, key string, r refund) error {
	_, err := fmt.Printf("paid %d cents for order %q, with the idempotency key %s\n", r.Cents, r.Order, key)
	return err
}
