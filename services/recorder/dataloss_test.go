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
	w := unserved(t, topology.Storage{})
	w.record()
	retrier, err := host.Pipeline{Journal: w.Journal()}.Start(w.ctx, "retrier")
	w.Must(err)
	j := rig.JournalOf(w.client)
	for range 10 {
		w.Must(w.session("s").Record(w.ctx, "note", 1))
	}
	w.Must(control.Cancel(w.ctx, j, "s", "call"))
	w.Must(worker.AwaitIdle(w.ctx, j, j.Names().Stops()))
	w.list(bus.SessionFilter{})
	before := w.file("s")

	w.Server.Close()
	store := filepath.Join(w.Dir, "jetstream", "$G", "streams", "llmbus_log", "msgs")
	w.Must(errors.Join(os.Truncate(filepath.Join(store, "1.blk"), 2000), os.Remove(filepath.Join(store, "index.db"))))
	w.Restart()

	select {
	case <-retrier.Failed():
	case <-w.ctx.Done():
	}
	if err := retrier.Stop(); err == nil || !strings.Contains(err.Error(), topology.DataLoss) {
		t.Errorf("the retrier, whose consumer is past the end, stopped with %v", err)
	}
	w.Must(topology.Provision(w.ctx, w.Conn(), w.Namespace, topology.Storage{}))
	stops, err := j.Stream().Consumer(w.ctx, j.Names().Stops().Name)
	w.Must(err)
	if delivered := stops.CachedInfo().Delivered.Stream; delivered != 0 {
		t.Errorf("after provisioning, the consumer has delivered up to %d, want it back at the start", delivered)
	}
	var aside []string
	w.eventually("the file is set aside", func() bool {
		aside, _ = filepath.Glob(filepath.Join(filepath.Dir(w.path("s")), "session-*.jsonl"))
		return len(aside) > 0
	})
	if text, err := os.ReadFile(aside[0]); err != nil || !bytes.Equal(text, before) {
		t.Errorf("the file that was set aside is not the good one (%v)", err)
	}
	w.list(bus.SessionFilter{})
	w.exact("s")
}
