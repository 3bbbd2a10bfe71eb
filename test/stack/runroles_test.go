package stack

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// approvedRun has a worker's sub-agent call a remote tool twice, each time approved by the approver and by nobody else.
func (w *workplace) approvedRun() {
	ctx, worker, approver := rig.Context(w.t), rig.ClientOn(w.as("worker")), rig.ClientOn(w.as("approver"))
	ran := make(chan string, 2)
	toolConn := w.dial("tool")
	stopTool, err := bus.ServeTools(toolConn, bus.Options{}, bus.NewTool("refund", "", func(ctx context.Context, _ struct{}) (string, error) {
		ran <- bus.ToolCallFrom(ctx).Key
		return "refunded", nil
	}))
	check(w.t, err)
	defer stopTool()
	refund := worker.RemoteTool(llm.Tool{Name: "refund"})
	refund.Approval = true
	billing := bus.Agent{Name: "billing", Tools: []bus.Tool{refund}}
	serving, stopWorker := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		served <- bus.Agent{Name: "desk", Tools: []bus.Tool{billing.AsTool("")}}.Serve(serving, worker)
	}()
	defer func() {
		stopWorker()
		check(w.t, errors.Join(<-served, toolConn.LastError()))
	}()

	large := strings.Repeat("more than one message holds ", 50_000)
	w.script("main", mock.CallTool("billing", `{"task":"refund"}`), mock.CallTool("refund", `{}`), mock.CallTool("refund", `{}`), mock.Say("paid"), mock.Say(large))
	run, err := must(w.agent.Session("ticket", nil)).Start(ctx, "desk", bus.Prompt("Refund me."))
	check(w.t, err)
	waits := 0
	for e, err := range run.Events(ctx) {
		check(w.t, err)
		if e.Type() != events.TypeRunWaiting {
			continue
		}
		if waits++; waits > 1 {
			w.request(approver, "llmbus-api.approve", `{"session":"ticket"}`, "refund")
			continue
		}
		w.wantNoDecisionBy("worker", "agent")
		for _, err := range approver.Sessions(ctx, bus.SessionFilter{AwaitingApproval: true}) {
			check(w.t, err)
		}
		must(must(approver.Session("ticket", nil)).Approve(ctx, bus.Decision{By: "finance"}))
	}
	if outcome, err := run.Wait(ctx); err != nil || outcome.Text() != large || len(ran) != 2 || waits != 2 {
		w.t.Fatalf("%d bytes, %v, after %d waits and %d refunds", len(outcome.Text()), err, waits, len(ran))
	}

	// An agent's user cannot go round the approval by asking the tool itself.
	if _, err := w.refusable("agent").RemoteTool(refund.Tool).Run(ctx, []byte(`{}`)); !errors.Is(err, nats.ErrPermissionViolation) || !errors.Is(err, bus.ErrNotRun) {
		w.t.Errorf("the agent's own call of the tool: %v", err)
	}
}

// refusable returns a client of a user who is expected to be refused.
func (w *workplace) refusable(user string) *bus.Client {
	j, err := journal.Open(rig.Context(w.t), w.dial(user), journal.Options{})
	check(w.t, err)
	w.t.Cleanup(j.Close)
	return bus.On(j)
}

func (w *workplace) wantNoDecisionBy(users ...string) {
	refusals := make(chan error, len(users))
	for _, user := range users {
		session := must(w.refusable(user).Session("ticket", nil))
		go func() {
			_, err := session.Approve(rig.Context(w.t), bus.Decision{})
			refusals <- err
		}()
	}
	for range users {
		if err := <-refusals; !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), ".approval") {
			w.t.Errorf("error = %v, want the server's refusal of the decision", err)
		}
	}
}
