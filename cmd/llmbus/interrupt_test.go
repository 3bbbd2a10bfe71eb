package main

import (
	"os"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestAnInterruptedCallPrintsItsOutcome(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Stall.WithText("half"))
	p := d.spawn("call", "--json", "--session", "s", "hi")
	tail := d.spawn("tail", "s")
	tail.await(&tail.stdout, "half")
	tail.interrupt()
	p.interrupt()
	if outcome := outcomeOf(p.exits(1)); outcome.CallID == "" || outcome.Attempts != 1 || outcome.Failure.Code != llm.CodeAborted {
		t.Errorf("outcome = %+v", outcome)
	}
}

func TestAnInterruptedOwnerStaysForItsClients(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Success, mock.Stall.WithText("half"), mock.Say("second"))
	d.spawn("call", "--session", "s", "hi").exits(0)
	owner := d.spawn("tail", "s")
	owner.await(&owner.stdout, "assistant/message")
	first := d.spawn("call", "--session", "s", "--id", "first", "one")
	owner.await(&owner.stdout, "half")
	owner.interrupt()
	owner.await(&owner.stderr, "waiting for them")

	second := d.spawn("call", "--session", "s", "two")
	second.await(&second.stderr, "waiting for call first")
	first.interrupt()
	first.exits(1)
	second.exits(0).await(&second.stdout, "second")
	owner.exits(0)
}

func TestACommandWhoseServersOwnerDiesSaysSo(t *testing.T) {
	t.Parallel()
	d, ctx := newWorkspace(t, mock.Stall), rig.Context(t)
	r := rig.New(t, topology.Storage{InMemory: true})
	dir, _, err := embedded.Lock(ctx, d.data)
	r.Must(err)
	defer dir.Release()
	r.Must(dir.Announce(embedded.Owner{URL: r.Server.URL(), Namespace: string(events.DefaultNamespace), Temporary: true}))
	dir.AllowJoins()
	joined := d.spawn("call", "--session", "s", "hi")
	for e, err := range r.Client().Tail(ctx, "s") {
		if r.Must(err); e.Type() == events.TypeAttempt {
			break
		}
	}
	r.Server.Close()
	joined.exits(1).await(&joined.stderr, "whose server this command used, has gone")
}

func TestAClosedPipeEndsACommandQuietly(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Success)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	reader.Close()
	var stderr output
	args := []string{"llmbus", "call", "--data", d.data, "--config", d.config, "--session", "s", "hi"}
	if code := run(rig.Context(t), args, strings.NewReader(""), writer, &stderr); code != 1 || stderr.String() != "" {
		t.Errorf("exit status %d, stderr %q", code, &stderr)
	}
}
