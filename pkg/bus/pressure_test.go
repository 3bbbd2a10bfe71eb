package bus_test

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/caller"
)

// The waits are an hour long, so a new call that queued behind them would never end.
func TestWaitingRetriesDoNotHoldUpANewCall(t *testing.T) {
	t.Parallel()
	const waiting = 5000
	r := rig.New(t, topology.Storage{InMemory: true})
	throttled := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.RateLimit}, RepeatLast: true, RetryAfter: time.Hour, Keep: 1})
	healthy := mock.Start(t, mock.ServerError, mock.Say("prompt"))
	routes := rig.Routes(t, "defaultRoute: main\nroutes:\n"+route("main", throttled, "retry: {preset: always}")+route("other", healthy, quickRetries))
	j := r.Journal()
	r.Run(host.Pipeline{Journal: j, Caller: caller.Config{Routes: routes}}, "retrier", "assembler", "caller")
	client := bus.On(j)

	var calls errgroup.Group
	calls.SetLimit(200)
	for range waiting {
		calls.Go(func() error {
			call, err := client.NewSession(nil).Send(t.Context(), bus.Prompt("hi"))
			if err != nil {
				return err
			}
			for u, err := range call.Updates(t.Context()) {
				if err != nil || u.Kind == bus.Retrying {
					return err
				}
			}
			return nil
		})
	}
	r.Must(calls.Wait())
	req := bus.Prompt("hi")
	req.Route = "other"
	wantText(t, send(t, client.NewSession(nil), req), "prompt", 2)
}

func TestAFollowerThatStopsReadingMissesNothing(t *testing.T) {
	t.Parallel()
	reply := strings.Repeat("0123456789", 600_000)
	w := running(t, "", mock.Step{Behaviour: "success", Text: reply, DeltaSize: 2000})
	session, req := w.client.NewSession(nil), bus.Prompt("hi")
	req.ID = "c"
	var streamed strings.Builder
	for u, err := range send(t, session, req).Updates(rig.Context(t)) {
		w.Must(err)
		if u.Kind == bus.Started {
			wantText(t, send(t, session, req), reply, 1)
		}
		streamed.WriteString(u.Text)
	}
	if streamed.String() != reply {
		t.Errorf("streamed %d of %d bytes", streamed.Len(), len(reply))
	}
}
