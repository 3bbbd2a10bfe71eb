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
	w := rig.InMemory(t)
	stop := w.Record()
	for range 6 {
		w.Must(w.Session("s").Record(w.Ctx, "note", strings.Repeat("x", 300<<10)))
	}
	w.List(bus.SessionFilter{})
	want := w.File("s")
	out := &interrupter{do: func() {
		stop()
		w.Must(w.Session("s").Record(w.Ctx, "note", "too late for this export"))
	}}
	if err := w.Session("s").Export(w.Ctx, out); err != nil || !bytes.Equal(out.written, want) {
		t.Errorf("exported %d of %d bytes: %v", len(out.written), len(want), err)
	}
}

func TestAnExportIsNeverOfAnEarlierStream(t *testing.T) {
	w := &rig.Store{Rig: rig.New(t, topology.Storage{InMemory: true}), T: t, Ctx: rig.Context(t), Data: t.TempDir()}
	w.Bus = w.Client()
	w.Record()
	for range 5 {
		w.Must(w.Session("s").Record(w.Ctx, "note", "old"))
	}
	w.List(bus.SessionFilter{})
	j := rig.JournalOf(w.Bus)
	w.Must(j.Conn().JS.DeleteStream(w.Ctx, j.Names().Stream()))
	w.Must(topology.Provision(w.Ctx, j.Conn().Conn, w.Namespace, topology.Storage{InMemory: true}))
	w.Bus = w.Client()
	w.Must(w.Session("s").Record(w.Ctx, "note", "new"))
	if export := w.Export("s"); bytes.Contains(export, []byte("old")) {
		t.Errorf("export:\n%s", export)
	}
}
