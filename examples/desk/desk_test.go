package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveOrders stands in for orders.js.
func serveOrders(t *testing.T, kit *bustest.Kit) {
	stop, err := bus.ServeTools(kit.Conn, bus.Options{}, bus.NewTool("find_order", "", func(context.Context, order) (string, error) {
		return `{"chargedCents":4900,"delivery":"lost in transit"}`, nil
	}))
	check(t, err)
	t.Cleanup(stop)
}

// startWorker returns a function that stops it.
func startWorker(t *testing.T, kit *bustest.Kit, pay payments) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- newDesk(kit.Client, pay).Serve(ctx, kit.Client) }()
	return func() {
		cancel()
		check(t, <-served)
	}
}

func send(t *testing.T, kit *bustest.Kit, body string) (r receipt) {
	t.Helper()
	reply, err := kit.Conn.RequestWithContext(t.Context(), ticketSubject, []byte(body))
	check(t, err)
	check(t, json.Unmarshal(reply.Data, &r))
	return r
}

// The committed recording was made against the script in recording_test.go.
// To record against a real model: OPENAI_API_KEY=... LLMBUS_RECORD=1 go test -count=1 -v ./examples/desk
func TestALostOrderIsRefundedOnceAfterApproval(t *testing.T) {
	resolveTickets(t, bustest.Start(t, bustest.Recording("testdata")), "Buy cheap watches!")
}

func resolveTickets(t *testing.T, kit *bustest.Kit, spam string) {
	ctx := t.Context()
	serveOrders(t, kit)
	_, err := takeTickets(ctx, kit.Conn, kit.Client)
	check(t, err)
	paid := make(chan refund, 10)
	pay := func(_ context.Context, _ string, r refund) error {
		paid <- r
		return nil
	}
	stop := startWorker(t, kit, pay)

	if r := send(t, kit, `{"id":"6","text":"`+spam+`"}`); !r.Spam {
		t.Errorf("receipt = %+v, want spam", r)
	}
	const lost = `{"id":"7","text":"Order A1 never arrived."}`
	session, err := kit.Client.Session(send(t, kit, lost).Session, nil)
	check(t, err)
	run, err := session.CurrentRun(ctx)
	check(t, err)
	for e, err := range run.Events(ctx) {
		check(t, err)
		if e.Type() == events.TypeRunWaiting {
			break
		}
	}
	if len(paid) > 0 {
		t.Fatal("it paid before anyone approved")
	}

	// The worker goes, the customer sends the ticket again, and finance approves while no worker is up.
	stop()
	if r := send(t, kit, lost); r != (receipt{Session: session.ID()}) {
		t.Errorf("the second receipt = %+v", r)
	}
	_, err = session.Approve(ctx, bus.Decision{By: "finance"})
	check(t, err)
	defer startWorker(t, kit, pay)()

	outcome, err := run.Wait(ctx)
	check(t, err)
	if len(paid) != 1 || <-paid != (refund{Order: "A1", Cents: 4900}) || !strings.Contains(outcome.Text(), "refund") {
		t.Errorf("want one refund of 4900 cents, and a reply that says so: %q", outcome.Text())
	}
	steps := kit.Events(t, session.ID(), events.TypeToolCall, events.TypeToolResult)
	if steps[1].Type() != events.TypeToolCall {
		t.Error("the second sub-agent waited for the first")
	}
}
