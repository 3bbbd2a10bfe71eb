package recorder_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/bus"
)

// An outside server comes back with less than it had, while llmbus keeps running.
func TestAStoreIsDamagedUnderRunningServices(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{})
	w.Record()
	retrier, err := host.Pipeline{Journal: w.Journal()}.Start(w.Ctx, "retrier")
	w.Must(err)
	j := rig.JournalOf(w.Bus)
	for range 10 {
		w.Must(w.Session("s").Record(w.Ctx, "note", 1))
	}
	w.Must(control.Cancel(w.Ctx, j, "s", "call"))
	w.Must(worker.AwaitIdle(w.Ctx, j, j.Names().Stops()))
	w.List(bus.SessionFilter{})
	before := w.File("s")

	w.Server.Close()
	store := filepath.Join(w.Dir, "jetstream", "$G", "streams", "llmbus_log", "msgs")
	w.Must(errors.Join(os.Truncate(filepath.Join(store, "1.blk"), 2000), os.Remove(filepath.Join(store, "index.db"))))
	w.Restart()

	select {
	case <-retrier.Failed():
	case <-w.Ctx.Done():
	}
	if err := retrier.Stop(); err == nil || !strings.Contains(err.Error(), topology.DataLoss) {
		t.Errorf("the retrier, whose consumer is past the end, stopped with %v", err)
	}
	w.Must(topology.Provision(w.Ctx, w.Conn(), w.Namespace, topology.Storage{}))
	stops, err := j.Stream().Consumer(w.Ctx, j.Names().Stops().Name)
	w.Must(err)
	if delivered := stops.CachedInfo().Delivered.Stream; delivered != 0 {
		t.Errorf("after provisioning, the consumer has delivered up to %d, want it back at the start", delivered)
	}
	var aside []string
	w.Eventually("the file is set aside", func() bool {
		aside, _ = filepath.Glob(filepath.Join(filepath.Dir(w.Path("s")), "session-*.jsonl"))
		return len(aside) > 0
	})
	if text, err := os.ReadFile(aside[0]); err != nil || !bytes.Equal(text, before) {
		t.Errorf("the file that was set aside is not the good one (%v)", err)
	}
	w.List(bus.SessionFilter{})
	w.Exact("s")
}
