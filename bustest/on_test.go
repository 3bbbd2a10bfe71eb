package bustest_test

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
)

func TestKitsOnAServerShareNothingAndLeaveNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{InMemory: true})
	nc := r.Conn()
	js, err := jetstream.New(nc)
	r.Must(err)
	streams := func() (names []string) {
		for name := range js.StreamNames(t.Context()).Name() {
			names = append(names, name)
		}
		return slices.Sorted(slices.Values(names))
	}
	before := streams()
	t.Run("two kits", func(t *testing.T) {
		kits := map[string]*bustest.Kit{}
		for _, text := range []string{"one", "two"} {
			kits[text] = bustest.Start(t, bustest.On(nc), bustest.Mock(mock.PartialDisconnect, mock.Say(text)))
		}
		for text, kit := range kits {
			if got := kit.Ask(t, "hi"); got.Text() != text || got.Attempts != 2 {
				t.Errorf("outcome = %+v, want %s on attempt 2", got, text)
			}
			if !slices.Contains(streams(), kit.Namespace+"_log") {
				t.Errorf("namespace %s is not among %v", kit.Namespace, streams())
			}
		}
	})
	if after := streams(); len(before) == 0 || !slices.Equal(before, after) || nc.IsClosed() {
		t.Errorf("streams %v, were %v; connection closed: %t", after, before, nc.IsClosed())
	}
}
