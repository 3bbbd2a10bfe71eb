package journal_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
)

// unsynced returns how many pages of a file have yet to reach the disk.
func unsynced(path string) (uint64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var stat unix.Cachestat_t
	err = unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0)
	return stat.Dirty + stat.Writeback, err
}

// The server queues a batch's live copies before its fsync. That they leave only after it is no promise of the server's.
func TestAnEventIsOnDiskBeforeAFollowerSeesIt(t *testing.T) {
	r := rig.New(t, topology.Storage{})
	control := filepath.Join(r.Dir, "never synced")
	r.Must(os.WriteFile(control, []byte("text"), 0o600))
	if pages, err := unsynced(control); pages == 0 {
		t.Skipf("this system does not show which pages are unsynced: %v", err)
	}
	j := r.Journal()
	live, err := j.Conn().SubscribeSync(j.Names().Live("s"))
	r.Must(err)
	r.Must(note(t, j, "s"))
	_, err = live.NextMsgWithContext(rig.Context(t))
	r.Must(err)
	for round := range 30 {
		texts := make([]string, 1+round%2*9)
		for i := range texts {
			texts[i] = strings.Repeat("x", 10<<10)
		}
		var writer sync.WaitGroup
		writer.Go(func() {
			if err := note(t, j, "s", texts...); err != nil {
				t.Error(err)
			}
		})
		for range texts {
			_, err := live.NextMsgWithContext(rig.Context(t))
			r.Must(err)
			if pages, err := unsynced(filepath.Join(r.Dir, "jetstream/$G/streams/llmbus_log/msgs/1.blk")); pages > 0 || err != nil {
				t.Errorf("a write of %d events was seen with %d pages unsynced: %v", len(texts), pages, err)
			}
		}
		writer.Wait()
	}
}
