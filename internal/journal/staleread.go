package journal

import (
	"context"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
)

const (
	// shutdownPause is long enough for a server that is shutting down to stop answering.
	shutdownPause = 50 * time.Millisecond
	// maxDeposedTime is how long a stream's leader may go on answering after it has lost its followers.
	maxDeposedTime = 15 * time.Second
)

// readAtLeast repeats a read that returned less than a position which is known
// to have been stored. After a prune or a delete that answer is true, but it can
// also be a stale read: a server that is shutting down says "no message found",
// and a deposed leader answers from its old state. Believing those would drop a call.
func (j *Journal) readAtLeast(ctx context.Context, position uint64, read func() (Record, error)) (Record, error) {
	r, err := read()
	if err != nil || r.Position >= position {
		return r, err
	}
	if err := j.awaitLeader(ctx, position); err != nil {
		return Record{}, err
	}
	return read()
}

// refreshAtLeast is refresh for a session that is known to have had an event at a position.
func (j *Journal) refreshAtLeast(ctx context.Context, s *session, position uint64) error {
	_, err := j.readAtLeast(ctx, position, func() (Record, error) {
		err := j.refresh(ctx, s)
		return Record{Position: s.last}, err
	})
	return err
}

// awaitLeader returns once the server that answers has reached position, or never will because the stream was recreated.
func (j *Journal) awaitLeader(ctx context.Context, position uint64) error {
	for start := time.Now(); ; {
		if err := backoff.Sleep(ctx, shutdownPause); err != nil {
			return err
		}
		if !j.replicated() {
			return nil
		}
		last, err := j.LastPosition(ctx)
		if err != nil {
			return err
		}
		if last >= position || time.Since(start) > maxDeposedTime {
			// The old leader may step down a moment after the new one begins to answer.
			return backoff.Sleep(ctx, 10*shutdownPause)
		}
	}
}

// replicated is true for any stream in a cluster, since it may have been given replicas after the journal was opened.
func (j *Journal) replicated() bool {
	info := j.stream.CachedInfo()
	return info.Config.Replicas > 1 || info.Cluster != nil && info.Cluster.Name != ""
}
