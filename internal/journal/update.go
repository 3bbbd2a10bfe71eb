package journal

import (
	"context"
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/pkg/events"
)

// Decide says what to append to a session in the given state, which it must
// not change or keep. Each event needs only its Data, and may set Time and
// Trace. Decide runs again whenever the state turns out to be behind.
type Decide func(*events.State) ([]events.Event, error)

// Data wraps data as the events that a Decide returns.
func Data(data ...events.Data) []events.Event {
	out := make([]events.Event, len(data))
	for i, d := range data {
		out[i].Data = d
	}
	return out
}

// Update appends what decide returns, all or nothing, on the condition that the
// session is still as decide saw it. It returns the events once they are
// stored. An error from decide is returned only if the state was up to date.
func (j *Journal) Update(ctx context.Context, id string, decide Decide) ([]events.Event, error) {
	return j.update(ctx, id, Record{}, false, decide)
}

// UpdateAfter is Update on a state that includes at least the record known. Set old if much may have followed that record.
func (j *Journal) UpdateAfter(ctx context.Context, known Record, old bool, decide Decide) ([]events.Event, error) {
	return j.update(ctx, known.Session(), known, old, decide)
}

func (j *Journal) update(ctx context.Context, id string, known Record, old bool, decide Decide) ([]events.Event, error) {
	s, err := j.cache.acquire(ctx, id)
	if err != nil {
		return nil, err
	}
	defer j.cache.release(s)
	if old && s.position <= known.Position {
		_ = j.refresh(ctx, s) // it only spares an append that would lose, which costs the others in its batch
	}
	// The record's predecessors may have been pruned or deleted since: the leader then has the truth.
	stale := j.foldUpTo(ctx, s, known) != nil || !s.loaded
	delays := backoff.Exponential{First: time.Microsecond, Max: 50 * time.Millisecond}
	for {
		if stale {
			if err := j.refreshAtLeast(ctx, s, known.Position); err != nil {
				return nil, err
			}
		}
		decided, err := decide(&s.state)
		if err != nil && !stale {
			stale = true
			continue
		}
		if err != nil || len(decided) == 0 {
			return nil, err
		}
		if err := j.append(ctx, s, decided); err == nil {
			return decided, nil
		} else if !errors.Is(err, ErrConflict) {
			return nil, err
		}
		// In a cluster, the write that won may still be on its way to the leader's store.
		if err := delays.Wait(ctx); err != nil {
			return nil, err
		}
		stale = true
	}
}
