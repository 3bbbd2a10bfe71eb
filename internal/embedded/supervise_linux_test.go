package embedded_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
)

// fillDisk leaves the log's first block that much room, until restore is called.
// A limit on file size does to a write what a full disk does: it takes a part, and refuses the rest.
func fillDisk(t *testing.T, r *rig.Rig, room uint64) (restore func()) {
	t.Helper()
	block, err := os.Stat(filepath.Join(r.Dir, streamDir, "msgs", "1.blk"))
	r.Must(err)
	var usual syscall.Rlimit
	r.Must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	restore = func() { r.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	t.Cleanup(restore)
	r.Must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(block.Size()) + room, Max: usual.Max}))
	return restore
}

func TestASupervisedServerWritesAgainAfterItsDiskWasFull(t *testing.T) {
	r := rig.New(t, topology.Storage{})
	r.Server.StageInMemory("llmbus_log")
	nc, err := r.Server.Connect()
	r.Must(err)
	defer nc.Close()
	inProcess, err := journal.Open(rig.Context(t), nc, journal.Options{})
	r.Must(err)
	defer inProcess.Close()
	overLoopback, long := r.Journal(), strings.Repeat("a", 750<<10) // inline, so that the limit spares the test's other files
	write(t, inProcess, "s", long)

	restore := fillDisk(t, r, 20)
	r.Must(nc.Publish("llmbus.other.input", []byte(long)))
	r.Server.Supervise()
	for ctx := rig.Context(t); nc.Stats().Reconnects == 0; {
		r.Must(backoff.Sleep(ctx, 10*time.Millisecond))
	}
	restore()
	write(t, inProcess, "s", "b", "c")
	write(t, overLoopback, "s", "d")
	wantNotes(t, overLoopback, "s", long, "b", "c", "d")
}
