package journal

import (
	"context"
	"time"
)

const (
	// doubtPause is long enough for a server that is shutting down to stop answering.
	doubtPause = 50 * time.Millisecond
	// deposedFor is how long a stream's leader may go on answering after it has lost its followers.
	deposedFor = 15 * time.Second
)

// expect is for a read that should give a message at or after a position that
// is known to have been stored. Only a prune or a delete makes it give less,
// but two kinds of server say the same: one that is shutting down reports its
// closed store as "no message found", and a leader that was paused or cut off
// answers from the past. Believing either would drop a call, so it asks again.
func (j *Journal) expect(ctx context.Context, position uint64, read func() (Record, error)) (Record, error) {
	r, err := read()
	if err != nil || r.Position >= position {
		return r, err
	}
	if err := j.awaitLeader(ctx, position); err != nil {
		return Record{}, err
	}
	return read()
}

// refreshPast is refresh for a session that is known to have had an event at a position.
func (j *Journal) refreshPast(ctx context.Context, s *session, position uint64) error {
	_, err := j.expect(ctx, position, func() (Record, error) {
		err := j.refresh(ctx, s)
		return Record{Position: s.last}, err
	})
	return err
}

// awaitLeader returns once the server that answers has got as far as position, or never will: the stream was made anew.
func (j *Journal) awaitLeader(ctx context.Context, position uint64) error {
	for start := time.Now(); ; {
		if err := Sleep(ctx, doubtPause); err != nil {
			return err
		}
		if !j.replicated() {
			return nil
		}
		last, err := j.LastPosition(ctx)
		if err != nil {
			return err
		}
		if last >= position || time.Since(start) > deposedFor {
			// The old leader may be a moment slower to step down than the new one is to answer.
			return Sleep(ctx, 10*doubtPause)
		}
	}
}

// replicated holds for any stream in a cluster, since it may have been given replicas after the journal was opened.
func (j *Journal) replicated() bool {
	info := j.stream.CachedInfo()
	return info.Config.Replicas > 1 || info.Cluster != nil && info.Cluster.Name != ""
}
