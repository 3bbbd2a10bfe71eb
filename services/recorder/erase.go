package recorder

import (
	"context"
	"errors"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// erase removes sessions that have left the stream, and reports whether the archive had any of them.
func (r *recorder) erase(ctx context.Context, ids []string) (had bool, err error) {
	// Deliveries still on their way would bring a file back.
	if err := r.awaitDeliveries(ctx); err != nil {
		return false, err
	}
	for _, id := range ids {
		hadThis, err := r.eraseOne(ctx, id)
		had = had || hadThis
		if err != nil {
			return had, err
		}
	}
	if _, err = r.save(); err != nil {
		// With no room for a new index, the old one must still go. The next save writes it again.
		err = removeFiles(r.dir, indexName, format1Name)
	}
	return had, err
}

func (r *recorder) eraseOne(ctx context.Context, id string) (had bool, err error) {
	if err := events.ValidateID("session", id); err != nil {
		return false, err
	}
	r.compressing.Lock() // so that no copy is being written
	defer r.compressing.Unlock()
	r.lockWithoutRepairs(id)
	r.releaseSession(id)
	known := r.index.byID[id] != nil
	if had, err = r.files.erase(id); err == nil {
		r.index.remove(id)
	}
	r.mu.Unlock()
	if err != nil {
		return had, err
	}
	// The id may be in use again already.
	last, err := r.j.Last(ctx, id, 0)
	if errors.Is(err, journal.ErrNoSession) {
		return had || known, nil
	}
	if err == nil {
		r.mu.Lock()
		r.markBehind(id, last.Position)
		r.mu.Unlock()
	}
	return had || known, err
}
