package recorder_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestARunWhoseProcessIsGoneIsListedAsInterrupted(t *testing.T) {
	w := rig.Served(t, topology.Storage{InMemory: true}, mock.CallTool("lookup", "{}"), mock.Say("done"))
	w.Record()
	awaitState := func(want control.SessionState) {
		t.Helper()
		for {
			var got control.SessionState
			for summary, err := range w.Bus.Sessions(w.Ctx, bus.SessionFilter{}) {
				w.Must(err)
				got = summary.State
			}
			if got == want {
				return
			}
			if backoff.Sleep(w.Ctx, 5*time.Millisecond) != nil {
				t.Fatalf("the session is %s, want %s", got, want)
			}
		}
	}
	entered, returned, doomed := make(chan struct{}), make(chan struct{}), w.Client()
	agent := bus.Agent{Tools: []bus.Tool{{Tool: llm.Tool{Name: "lookup"}, Run: func(ctx context.Context, _ json.RawMessage) (string, error) {
		close(entered)
		<-ctx.Done()
		return "", ctx.Err()
	}}}}
	req := bus.Prompt("Hello.")
	req.ID = "r"
	s, err := doomed.Session("s", nil)
	w.Must(err)
	ctx, kill := context.WithCancel(w.Ctx)
	defer kill()
	go func() {
		defer close(returned)
		_, _ = agent.Run(ctx, s, req) // it is cut off
	}()
	<-entered
	awaitState(control.SessionRunning)
	rig.JournalOf(doomed).Conn().Close()
	kill()
	<-returned
	awaitState(control.SessionInterrupted)
	_, err = agent.Run(w.Ctx, w.Session("s"), req)
	w.Must(err)
	awaitState(control.SessionSucceeded)
}
