package recorder_test

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/llmbus/llmbus/pkg/bus"
)

// A limit on file size does to a write what a full disk does: it takes a part, and refuses the rest.
func TestAWriteThatIsCutShortLosesNothing(t *testing.T) {
	w := inMemory(t)
	w.record()
	w.ask("s")
	w.list(bus.SessionFilter{})

	var usual syscall.Rlimit
	w.Must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	restore := func() { w.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	defer restore()
	w.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 4 << 20, Max: usual.Max}))
	w.Must(w.session("s").Record(w.ctx, "note", strings.Repeat("x", 5<<20)))
	w.ask("s")
	calls := func() int { return w.list(bus.SessionFilter{})[0].Calls }
	if got, file := calls(), w.file("s"); got != 1 || !bytes.HasPrefix(w.export("s"), file) || !bytes.HasSuffix(file, []byte("\n")) {
		t.Errorf("%d calls are recorded in %d bytes, want the first, in whole lines", got, len(file))
	}

	restore()
	w.eventually("the file caught up", func() bool { return calls() == 2 })
	w.exact("s")
}
