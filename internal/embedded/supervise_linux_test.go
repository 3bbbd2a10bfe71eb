package embedded_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/journal"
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

func TestABatchThatAFullDiskToreIsFinishedAndNotRolledBack(t *testing.T) {
	r, staging := staged(t)
	write(t, r.Journal(), "s", strings.Repeat("a", 900<<10))
	nc, texts := r.Conn(), []string{"seen", strings.Repeat("b", 64<<10)}
	live, err := nc.SubscribeSync(journal.Names{Namespace: r.Namespace}.Live("other"))
	r.Must(err)
	restore := fillDisk(t, r, 1000)
	commit := batchMessage(2, texts[1])
	commit.Header.Set("Nats-Batch-Commit", "1")
	r.Must(errors.Join(nc.PublishMsg(batchMessage(1, texts[0])), nc.PublishMsg(commit)))
	seen, err := live.NextMsgWithContext(rig.Context(t))
	r.Must(err)
	first, err := strconv.ParseUint(seen.Header.Get(jetstream.SequenceHeader), 10, 64)
	r.Must(err)
	restore()

	r.Restart()
	stream := r.Journal().Stream()
	for i, text := range texts {
		if msg, err := stream.GetMsg(rig.Context(t), first+uint64(i)); err != nil || string(msg.Data) != text {
			t.Errorf("message %d of the batch is not as it was sent: %v", i+1, err)
		}
	}
	wantUnstaged(t, r, staging)
}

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

	restore := fillDisk(t, r, 20)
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
