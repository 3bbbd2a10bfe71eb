package embedded_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/journal"
)

// A limit on file size does to a write what a full disk does: it takes a part, and refuses the rest.
func TestASupervisedServerWritesAgainAfterItsDiskWasFull(t *testing.T) {
	r := rig.New(t, journal.Storage{})
	r.Server.StageInMemory("llmbus_log")
	nc, err := r.Server.Connect()
	r.Must(err)
	defer nc.Close()
	inProcess, err := journal.Open(rig.Context(t), nc, journal.Options{})
	r.Must(err)
	defer inProcess.Close()
	overLoopback, long := r.Journal(), strings.Repeat("a", 900<<10)
	write(t, inProcess, "s", long)

	block, err := os.Stat(filepath.Join(r.Dir, streamDir, "msgs", "1.blk"))
	r.Must(err)
	var usual syscall.Rlimit
	r.Must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	restore := func() { r.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	defer restore()
	r.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(block.Size()) + 20, Max: usual.Max}))
	r.Must(nc.Publish("llmbus.other.input", []byte(long)))
	r.Server.Supervise()
	for ctx := rig.Context(t); nc.Stats().Reconnects == 0; {
		r.Must(journal.Sleep(ctx, 10*time.Millisecond))
	}
	restore()
	write(t, inProcess, "s", "b", "c")
	write(t, overLoopback, "s", "d")
	wantNotes(t, overLoopback, "s", long, "b", "c", "d")
}
