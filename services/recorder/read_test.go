package recorder_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
)

// interrupter does something before each write.
type interrupter struct {
	written []byte
	do      func()
}

func (i *interrupter) Write(p []byte) (int, error) {
	i.do()
	i.written = append(i.written, p...)
	return len(p), nil
}

func TestAnExportOutlivesItsRecorder(t *testing.T) {
	w := inMemory(t)
	stop := w.record()
	for range 6 {
		w.Must(w.session("s").Record(w.ctx, "note", strings.Repeat("x", 300<<10)))
	}
	w.list(bus.SessionFilter{})
	want := w.file("s")
	out := &interrupter{do: func() {
		stop()
		w.Must(w.session("s").Record(w.ctx, "note", "too late for this export"))
	}}
	if err := w.session("s").Export(w.ctx, out); err != nil || !bytes.Equal(out.written, want) {
		t.Errorf("exported %d of %d bytes: %v", len(out.written), len(want), err)
	}
}

func TestAnExportIsNeverOfAnEarlierStream(t *testing.T) {
	w := &world{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, ctx: rig.Context(t), dir: t.TempDir()}
	w.client = w.Client()
	w.record()
	for range 5 {
		w.Must(w.session("s").Record(w.ctx, "note", "old"))
	}
	w.list(bus.SessionFilter{})
	j := rig.JournalOf(w.client)
	w.Must(j.Conn().JS.DeleteStream(w.ctx, j.Names().Stream()))
	w.Must(topology.Provision(w.ctx, j.Conn().Conn, w.Namespace, topology.Storage{InMemory: true}))
	w.client = w.Client()
	w.Must(w.session("s").Record(w.ctx, "note", "new"))
	if export := w.export("s"); bytes.Contains(export, []byte("old")) {
		t.Errorf("export:\n%s", export)
	}
}
