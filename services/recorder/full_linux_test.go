package recorder_test

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
)

// A limit on file size does to a write what a full disk does: it takes a part, and refuses the rest.
func TestAWriteThatIsCutShortLosesNothing(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()
	w.Ask("s")
	w.List(bus.SessionFilter{})

	limit := rig.Size(4<<20, 1<<20)
	var usual syscall.Rlimit
	w.Must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	restore := func() { w.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	defer restore()
	w.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(limit), Max: usual.Max}))
	w.Must(w.Session("s").Record(w.Ctx, "note", strings.Repeat("x", limit+limit/4)))
	w.Ask("s")
	calls := func() int { return w.List(bus.SessionFilter{})[0].Calls }
	if got, file := calls(), w.File("s"); got != 1 || !bytes.HasPrefix(w.Export("s"), file) || !bytes.HasSuffix(file, []byte("\n")) {
		t.Errorf("%d calls are recorded in %d bytes, want the first, in whole lines", got, len(file))
	}

	restore()
	w.Eventually("the file caught up", func() bool { return calls() == 2 })
	w.Exact("s")
}
