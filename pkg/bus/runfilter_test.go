package bus_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// A run's writes span subjects, so a reader of one subject sees only a part of each.
func TestAReaderOfOneSubjectGetsAllOfARunsEventsOnIt(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund"), mock.Say("done"))
	ctx, j, s := rig.Context(t), rig.JournalOf(w.Bus), open(w.Bus)
	before, err := j.StreamInfo(ctx)
	w.Must(err)
	tailed := make(chan error, 1)
	go func() {
		for _, err := range w.Bus.Tail(ctx, "llmbus.*.approval") {
			tailed <- err
			return
		}
	}()
	for info := before; info.State.Consumers == before.State.Consumers; {
		info, err = j.StreamInfo(ctx)
		w.Must(err)
	}

	var l ledger
	result := background(ctx, t, bus.Agent{Tools: []bus.Tool{l.gated("refund")}}, s, ticket("r"))
	nth[*events.RunWaiting](t, w, "s", 1)
	_, err = s.Approve(ctx, bus.Decision{})
	w.Must(err)
	result().wantText(t, "done")
	w.Must(<-tailed)

	for _, kind := range []events.Kind{events.KindInput, events.KindRun, events.KindApproval} {
		var want, got []events.Type
		for _, e := range rig.LogOf(t, s) {
			if e.Kind() == kind {
				want = append(want, e.Type())
			}
		}
		for r, err := range j.Scan(ctx, fmt.Sprint("llmbus.*.", kind), time.Time{}) {
			w.Must(err)
			got = append(got, r.Type())
		}
		if !slices.Equal(got, want) {
			t.Errorf("a scan of %s gave %v, want %v", kind, got, want)
		}
	}
}
