package main

import (
	"context"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

// serveRefunds runs a worker of the agent "desk", whose tool needs approval, until stop is called.
func serveRefunds(t *testing.T, url string) (stop func()) {
	ctx, cancel := context.WithCancel(rig.Context(t))
	client, err := bus.Connect(ctx, url, bus.Options{})
	if err != nil {
		t.Fatal(err)
	}
	refund := bus.NewTool("refund", "", func(context.Context, map[string]string) (string, error) { return "refunded", nil })
	refund.Approval = true
	served := make(chan error)
	go func() { served <- bus.Agent{Name: "desk", Tools: []bus.Tool{refund}}.Serve(ctx, client) }()
	return func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
		client.Close()
	}
}

func wantOutput(t *testing.T, o *output, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(o.String(), part) {
			t.Errorf("want %q in:\n%s", part, o)
		}
	}
}

func TestARunFromQueueThroughApprovalToAnswer(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.CallTool("refund", "{\"order\":\"A1\u202e\"}"), mock.Say("Refunded."))
	_, url := d.serve()
	args := []string{"--session", "s", "--id", "r", "--label", "customer=acme", "desk", "Refund", "A1"}
	wantOutput(t, &d.spawn("run", append(args, "--detach")...).exits(0).stdout, "s\n")
	wantOutput(t, &d.spawn("sessions", "--label", "customer=acme").exits(0).stdout, "queued")

	stop := serveRefunds(t, url)
	follower := d.spawn("run", args...)
	key := follower.await(&follower.stderr, `llmbus approve s (\w+)`)[1]
	stop()
	follower.interrupt()
	wantOutput(t, &follower.exits(1).stderr, "the run carries on")
	wantOutput(t, &d.spawn("sessions", "--awaiting-approval").exits(0).stdout, "s ", "awaiting-approval")
	wantOutput(t, &d.spawn("approve", "--list", "s").exits(0).stdout, key+` refund({"order":"A1\u202e"})`)
	wantOutput(t, &d.spawn("prune", "--older-than", "0s", "--json").exits(0).stdout, `"pruned":0`)
	d.spawn("approve", "s", "").exits(2)
	d.spawn("approve", "s", "other").exits(1)
	wantOutput(t, &d.spawn("approve", "s", "--by", "finance").exits(0).stdout, "approved "+key)
	d.spawn("deny", "s").exits(1)
	wantOutput(t, &d.spawn("sessions", "--awaiting-approval").exits(0).stderr, "no sessions")

	stop = serveRefunds(t, url)
	joined := d.spawn("run", args...).exits(0)
	stop()
	wantOutput(t, &joined.stderr, "refund approved by finance")
	if outcome := outcomeOf(d.spawn("run", append(args, "--json")...).exits(0)); joined.stdout.String() != "Refunded.\n" || outcome.Step != 2 {
		t.Errorf("stdout %q, outcome %+v", &joined.stdout, outcome)
	}
	wantOutput(t, &d.spawn("sessions").exits(0).stdout, "succeeded")
	d.spawn("verify", "s").exits(0)
	// The agent's consumer, with no worker to read it, holds nothing back.
	d.spawn("run", "--session", "other", "--timeout", "1ms", "desk", "Too late.").exits(1)
	wantOutput(t, &d.spawn("prune", "--older-than", "0s", "--json").exits(0).stdout, `"pruned":2`)
}

func TestCancelEndsAQueuedRun(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	d.serve()
	follower := d.spawn("run", "--session", "s", "--id", "r", "--json", "desk", "hi")
	follower.await(&follower.stderr, "no worker of agent desk")
	wantOutput(t, &d.spawn("cancel", "s").exits(0).stdout, "cancelled run r")
	if outcome := outcomeOf(follower.exits(1)); outcome.Failure.Code != llm.CodeAborted {
		t.Errorf("outcome = %+v", outcome)
	}
	wantOutput(t, &d.spawn("sessions", "--failed").exits(0).stdout, "failed:ABORTED")
	for _, args := range [][]string{{"desk"}, {"a.b", "hi"}, {"--session", "s", "--id", "r", "desk", "another prompt"}} {
		d.spawn("run", args...).exits(2)
	}
	d.spawn("approve", "nobody").exits(2)
}
