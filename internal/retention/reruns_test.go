package retention_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// The command's tests show that a real rerun goes.
func TestALabelAloneMakesNoSessionARerun(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	begin(w, 0, events.Header{ID: "s"})
	begin(w, 0, events.Header{ID: "trial-1", Labels: events.Labels{"rerun": "trial", "rerun-of": "s"}})
	_, err := w.Bus.Delete(w.Ctx, bus.Selection{Session: "s", Forks: true})
	w.Must(err)
	wantSessions(w, "trial-1")
}
