package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/llmbus/llmbus/pkg/journal"
	"github.com/llmbus/llmbus/services/recorder"
)

// A single server first writes each atomic batch to a store of its own, so that
// it can finish the batch after a crash. That costs many times the one sync that
// commits the batch. So the staging folder is a link to shared memory, which
// outlives the process, and a write that a power cut has torn, and that was
// never acknowledged, is rolled back at the next start instead.

const (
	sharedMemory  = "/dev/shm"
	stagingPrefix = "llmbus-staging-"
	// stagingNote is in the data directory for as long as batches may be staged in memory. That may be a folder of the user's, too.
	stagingNote = "llmbus-staging"
	// stagingRoom holds the largest batch.
	stagingRoom  = 40 << 20
	stagingCheck = time.Second
)

// StageInMemory makes a stream's batches cheaper, where the system has shared memory to spare.
// Where it has none, or from when it runs out, they are staged on disk. It reports whether they are in memory now.
func (s *Server) StageInMemory(stream string) bool {
	if s.staged = stream; !hasStagingRoom(sharedMemory) {
		return false
	}
	dir, err := os.MkdirTemp(sharedMemory, stagingPrefix)
	if err != nil {
		return false
	}
	inUse, note := stagingLock(dir), filepath.Join(s.options.StoreDir, stagingNote)
	link := filepath.Join(s.options.StoreDir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams", stream, "batches")
	if err = inUse.Lock(); err == nil {
		err = writeSynced(note, stream+"\n"+dir+"\n")
	}
	if err == nil {
		_ = os.Remove(link) // an empty folder, if a client has been quick
		err = os.Symlink(dir, link)
	}
	if err != nil {
		s.options.Logger.Warn("batches are staged on disk, which is slower", "why", err)
	}
	unlink := func() {
		if err == nil {
			_ = os.Remove(link) // the server clears it at its next start
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		// A logout or a cleaner can empty shared memory, and another program can fill it.
		for journal.Sleep(ctx, stagingCheck) == nil && hasStagingRoom(dir) {
			continue
		}
		if ctx.Err() == nil {
			unlink()
		}
	}()
	s.unstage = func(writeFailed bool) {
		stop()
		<-watched
		_ = inUse.Close()
		// A commit that a failed write or this stop cut short is for the next start to finish:
		// the server has lived to show its first messages, so they must not be rolled back.
		if !writeFailed && !holdsBatch(dir) {
			unlink()
			_ = errors.Join(os.RemoveAll(dir), os.Remove(note)) // or the next start does
		}
	}
	return err == nil
}

func holdsBatch(dir string) bool {
	entries, _ := os.ReadDir(dir) // a folder that has gone holds none
	return slices.ContainsFunc(entries, fs.DirEntry.IsDir)
}

func hasStagingRoom(dir string) bool {
	_, free := recorder.DiskSpace(dir)
	return free >= stagingRoom
}

func stagingLock(dir string) *flock.Flock { return flock.New(filepath.Join(dir, "lock")) }

func writeSynced(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// recoverStaging runs before any client can connect, if the last server here did not stop cleanly.
// The server finishes a batch that is still staged as it starts, and what it cannot finish is rolled back.
func recoverStaging(o Options) error {
	note := filepath.Join(o.StoreDir, stagingNote)
	text, err := os.ReadFile(note)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	stream, dir, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
	if stream != "" {
		if err := rollBack(o, stream); err != nil {
			return fmt.Errorf("check stream %s after a crash: %w", stream, err)
		}
	}
	// In a copy of a data directory, the note may name the staging of a server that still runs.
	if lock := stagingLock(dir); filepath.Dir(dir) == sharedMemory && strings.HasPrefix(filepath.Base(dir), stagingPrefix) {
		if free, _ := lock.TryLock(); free {
			_ = errors.Join(os.RemoveAll(dir), lock.Close()) // a reboot clears it otherwise
		}
	}
	return os.Remove(note)
}

func rollBack(o Options, stream string) error {
	o.Listen = ""
	s, err := start(o)
	if err != nil {
		return err
	}
	defer s.Close()
	nc, err := s.Connect()
	if err != nil {
		return err
	}
	defer nc.Close()
	dropped, err := journal.DropTornWrite(context.Background(), nc, stream)
	if dropped > 0 {
		o.Logger.Warn("rolled back a write that a crash cut short, and that nobody had been told of", "messages", dropped)
	}
	return err
}
