package journal

import (
	"context"
	"errors"

	"github.com/llmbus/llmbus/pkg/events"
)

// AppendTombstone ends a session whose last event is at the position last. It
// returns the tombstone's position, or 0 if the session has had an event since.
// Every other message on the session's subjects, foreign or not, comes before end.
// It reads nothing unless the append fails, so thousands of tombstones share a few fsyncs.
func (j *Journal) AppendTombstone(ctx context.Context, id string, last uint64, length int64) (position, end uint64, err error) {
	cached, err := j.cache.acquire(ctx, id)
	if err != nil {
		return 0, 0, err
	}
	defer j.cache.release(cached)
	cached.reset()
	cached.last, cached.loaded = 0, false
	for condition := last; ; {
		tombstone := Data(&events.Pruned{Length: length})
		if err := j.append(ctx, &session{id: id, last: condition}, tombstone); !errors.Is(err, ErrConflict) {
			return tombstone[0].Position, condition + 1, err
		}
		// The conflict may be with a foreign message only.
		tip, latest, err := j.tip(ctx, id, 0)
		if err == nil && tip.Position > last && j.isTombstone(ctx, tip, length) {
			return tip.Position, tip.Position, nil // another prune was quicker
		}
		if err != nil || tip.Position != last || latest == condition {
			return 0, 0, err
		}
		condition = latest
	}
}

func (j *Journal) isTombstone(ctx context.Context, r Record, length int64) bool {
	if r.Type() != events.TypePruned {
		return false
	}
	e, _ := j.Decode(ctx, r) // what cannot be read is no match
	pruned, ok := e.Data.(*events.Pruned)
	return ok && pruned.Length == length
}

// LastBeforeTombstone returns a pruned session's last event, or the zero Record once that is purged.
func (j *Journal) LastBeforeTombstone(ctx context.Context, id string) (last Record, err error) {
	for r, err := range j.Messages(ctx, j.names.Subject(id, events.KindAny), 0) {
		if err != nil {
			return last, err
		}
		if r.Type() != events.TypePruned && j.endsWrite(&r) {
			last = r
		}
	}
	return last, nil
}
