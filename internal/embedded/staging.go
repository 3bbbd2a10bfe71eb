package embedded

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/disk"
)

// A single server first copies each atomic batch to a staging folder, so that it
// can finish the batch after a crash. On disk that costs many times the fsync of
// the commit, so the folder is made a link to shared memory. This is for speed
// only: readers ignore a torn write, and a server that stages elsewhere ignores the link.

const (
	sharedMemory  = "/dev/shm"
	stagingPrefix = "llmbus-staging-"
	// stagingRoom holds the largest batch.
	stagingRoom  = 40 << 20
	stagingCheck = time.Second
)

func streamsDir(storeDir string) string {
	return filepath.Join(storeDir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams")
}

func stagingLink(storeDir, stream string) string {
	return filepath.Join(streamsDir(storeDir), stream, "batches")
}

// StageInMemory has a stream's batches staged in shared memory, for as long as that has room. It reports whether they are now.
func (s *Server) StageInMemory(stream string) bool {
	s.staged = stream
	if !hasStagingRoom(sharedMemory) {
		return false
	}
	dir, err := os.MkdirTemp(sharedMemory, stagingPrefix)
	if err != nil {
		return false
	}
	inUse, link := stagingLock(dir), stagingLink(s.options.StoreDir, stream)
	_ = os.Remove(link) // an empty folder, if a client has been quick
	if err := errors.Join(inUse.Lock(), os.Symlink(dir, link)); err != nil {
		s.options.Logger.Warn("batches are staged on disk, which is slower", "why", err)
		_ = errors.Join(inUse.Close(), os.RemoveAll(dir)) // it holds nothing
		return false
	}
	remove := sync.OnceFunc(func() {
		_ = errors.Join(inUse.Close(), os.Remove(link), os.RemoveAll(dir)) // or the next start does
	})
	stopWatching := backoff.Every(context.Background(), stagingCheck, func(context.Context) {
		// A logout or a cleaner can empty shared memory, and another program can fill it.
		if !hasStagingRoom(dir) {
			remove()
		}
	})
	s.unstage = func() {
		stopWatching()
		remove()
	}
	return true
}

func hasStagingRoom(dir string) bool {
	return disk.Measure(dir).FreeBytes >= stagingRoom
}

func stagingLock(dir string) *flock.Flock { return flock.New(filepath.Join(dir, "lock")) }

// clearStaging removes what a killed server left in shared memory, which may be part of a prompt.
func clearStaging(storeDir string) {
	streams, _ := os.ReadDir(streamsDir(storeDir)) // a new store has none
	for _, stream := range streams {
		link := stagingLink(storeDir, stream.Name())
		dir, err := os.Readlink(link)
		if err != nil || filepath.Dir(dir) != sharedMemory || !strings.HasPrefix(filepath.Base(dir), stagingPrefix) {
			continue
		}
		_ = os.Remove(link) // or the server does
		// In a copy of a data directory, the link may lead to the staging of a server that still runs.
		lock := stagingLock(dir)
		if free, _ := lock.TryLock(); free {
			_ = errors.Join(os.RemoveAll(dir), lock.Close()) // or a reboot does
		}
	}
}
