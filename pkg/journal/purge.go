package journal

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// Entomb appends a tombstone to a session whose last event is at the position
// last, and returns where it was stored. That is 0 if the session has moved on.
// Whatever else is on the session's subjects, foreign or not, comes before end.
// It reads nothing unless it has to, so thousands take a few syncs.
func (j *Journal) Entomb(ctx context.Context, id string, last uint64, length int64) (position, end uint64, err error) {
	cached, err := j.cache.acquire(ctx, id)
	if err != nil {
		return 0, 0, err
	}
	defer j.cache.release(cached)
	cached.reset()
	cached.last, cached.loaded = 0, false
	for condition := last; ; {
		tombstone := Data(&events.Pruned{Length: length})
		if err := j.append(ctx, &session{id: id, last: condition}, tombstone); !errors.Is(err, errConflict) {
			return tombstone[0].Position, condition + 1, err
		}
		// It may have lost to a foreign message only.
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

// Entombed returns the last event behind a pruned session's tombstone, or the zero Record once that is purged.
func (j *Journal) Entombed(ctx context.Context, id string) (last Record, err error) {
	for position := uint64(0); ; {
		next, err := j.nextOn(ctx, j.names.Subject(id, events.KindAny), position)
		if position = next.Position; err != nil || position == 0 {
			return last, err
		}
		if !next.Foreign() && next.Type() != events.TypePruned {
			last = next
		}
	}
}

// PurgeStart removes everything before a position in one step, but stops at
// the first message that is no session's. It returns where it stopped.
func (j *Journal) PurgeStart(ctx context.Context, before uint64) (uint64, error) {
	for _, subjects := range j.stream.CachedInfo().Config.Subjects {
		if subjects == j.names.Subject("*", events.KindAny) || subjects == j.names.Stop("*") {
			continue
		}
		if first, err := j.nextOn(ctx, subjects, 0); err != nil {
			return 0, err
		} else if first.Position != 0 {
			before = min(before, first.Position)
		}
	}
	return before, j.Purge(ctx, "", before)
}

// Purge removes the messages on a subject, or on all if that is empty, that come before a position.
func (j *Journal) Purge(ctx context.Context, subject string, before uint64) error {
	if before <= 1 {
		return nil // the server would take 0 for no bound at all
	}
	return j.survey(ctx, func(ctx context.Context) error {
		return j.stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(before))
	})
}

// Overwrite removes the messages on a subject that come before a position, one by one, and has
// the server fill their place on disk with random bytes. It reports whether it was done by the deadline.
func (j *Journal) Overwrite(ctx context.Context, subject string, before uint64, deadline time.Time) (bool, error) {
	for position := uint64(0); ; {
		next, err := j.nextOn(ctx, subject, position)
		if position = next.Position; err != nil || position == 0 || position >= before {
			return err == nil, err
		}
		if time.Now().After(deadline) {
			return false, nil
		}
		if err := j.survey(ctx, func(ctx context.Context) error { return j.stream.SecureDeleteMsg(ctx, position) }); err != nil {
			return false, err
		}
	}
}

// Count returns how many messages each session has on a subject filter, if any.
func (j *Journal) Count(ctx context.Context, filter string) (counts map[string]uint64, err error) {
	err = j.survey(ctx, func(ctx context.Context) error {
		stream, err := j.js.Stream(ctx, j.names.Stream())
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err != nil {
			return err
		}
		counts = make(map[string]uint64, len(info.State.Subjects))
		for subject, count := range info.State.Subjects {
			session, _ := events.SplitSubject(subject)
			counts[session] += count
		}
		return nil
	})
	return counts, err
}

func objectStream(bucket string) string { return "OBJ_" + bucket }

// PurgeObjects removes the objects of the sessions that pick chooses, and returns how many there were.
func (j *Journal) PurgeObjects(ctx context.Context, pick func(session string) bool) (count int, err error) {
	err = j.survey(ctx, func(ctx context.Context) error {
		store, err := j.Objects(ctx)
		if err != nil {
			return err
		}
		removed, err := j.purgeBucket(ctx, store, j.names.Objects(), pick)
		count += removed
		return err
	})
	if err != nil {
		err = fmt.Errorf("remove objects: %w", err)
	}
	return count, err
}

func (j *Journal) purgeBucket(ctx context.Context, store jetstream.ObjectStore, bucket string, pick func(session string) bool) (count int, err error) {
	objects, err := store.List(ctx, jetstream.ListObjectsShowDeleted())
	if errors.Is(err, jetstream.ErrNoObjectsFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	stream, err := j.js.Stream(ctx, objectStream(bucket))
	if err != nil {
		return 0, err
	}
	for _, object := range objects {
		if session, _, _ := strings.Cut(object.Name, "/"); !pick(session) {
			continue
		}
		// The store's own Delete first writes a marker, which needs room and keeps the name for ever.
		for _, subject := range []string{"C." + object.NUID, "M." + base64.URLEncoding.EncodeToString([]byte(object.Name))} {
			if err := stream.Purge(ctx, jetstream.WithPurgeSubject("$O."+bucket+"."+subject)); err != nil {
				return count, err
			}
		}
		count++
	}
	return count, nil
}
