package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// walkBytes is how much a walk keeps on its way back. The rest is fetched again on the way forward.
const walkBytes = 8 << 20

// Records yields a session's records after the given position, up to its last
// one at the time of the call. Its errors include ErrNoSession and ErrPruned.
func (j *Journal) Records(ctx context.Context, id string, after uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		tip, last, err := j.tip(ctx, id, after)
		switch {
		case err != nil:
		case last == 0, after == 0 && tip.Position == 0:
			err = fmt.Errorf("session %s: %w", id, ErrNoSession)
		case tip.Type() == events.TypePruned:
			err = fmt.Errorf("session %s: %w", id, ErrPruned)
		}
		if err != nil {
			yield(Record{}, err)
			return
		}
		j.UpTo(ctx, tip, after)(yield)
	}
}

// Events is Records, decoded, from the header on.
func (j *Journal) Events(ctx context.Context, id string) iter.Seq2[events.Event, error] {
	return j.DecodeAll(ctx, j.Records(ctx, id, 0))
}

// Outline is Events without the attempts, chunks and retries of calls that have ended.
func (j *Journal) Outline(ctx context.Context, id string) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		tip, _, err := j.tip(ctx, id, 0)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		j.DecodeAll(ctx, j.walk(ctx, tip, 0, true))(yield)
	}
}

// UpTo yields the records of last's session after the given position, ending with last itself.
func (j *Journal) UpTo(ctx context.Context, last Record, after uint64) iter.Seq2[Record, error] {
	return j.walk(ctx, last, after, false)
}

// Record returns the record at a position.
func (j *Journal) Record(ctx context.Context, position uint64) (Record, error) {
	r, err := j.expect(ctx, position, func() (Record, error) { return j.get(ctx, query{Position: position}) })
	if err == nil && r.Position == 0 {
		err = fmt.Errorf("%w: message %d is gone from the stream", ErrUnreadable, position)
	}
	return r, err
}

func (j *Journal) walk(ctx context.Context, last Record, after uint64, skipChunks bool) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		trail, err := j.trail(ctx, last, after, skipChunks)
		if err != nil {
			yield(Record{}, err)
			return
		}
		for len(trail) > 0 {
			r, err := j.pop(ctx, &trail)
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// trail follows links back from r, and returns the records after the given
// position, oldest first. Those past the memory budget hold only their position.
func (j *Journal) trail(ctx context.Context, r Record, after uint64, skipChunks bool) ([]Record, error) {
	var trail []Record
	for kept := 0; r.Position > after; {
		previous := r.Previous()
		if request := r.link(headerRequest); skipChunks && request != 0 {
			previous = request
		}
		if kept += r.weight(); kept > walkBytes {
			r = Record{Position: r.Position}
		}
		if trail = append(trail, r); previous <= after {
			break
		}
		var err error
		if r, err = j.Record(ctx, previous); err != nil {
			return nil, err
		}
	}
	slices.Reverse(trail)
	return trail, nil
}

// pop takes the oldest record off a trail, unless it cannot be fetched.
func (j *Journal) pop(ctx context.Context, trail *[]Record) (r Record, err error) {
	if r = (*trail)[0]; r.Body == nil {
		if r, err = j.Record(ctx, r.Position); err != nil {
			return r, err
		}
	}
	(*trail)[0], *trail = Record{}, (*trail)[1:]
	return r, nil
}

// tip returns the session's last event, and the position of the last message on
// its subjects. The event may be missing if it is no later than known.
func (j *Journal) tip(ctx context.Context, id string, known uint64) (Record, uint64, error) {
	subjects := j.names.Subject(id, events.KindAny)
	last, err := j.expect(ctx, known, func() (Record, error) { return j.lastOn(ctx, subjects) })
	if err != nil || last.Position == 0 || !last.Foreign() {
		return last, last.Position, err
	}
	// A foreign message has no link to follow, so look for the last event from the other side.
	var tip Record
	for position := known; ; {
		next, err := j.nextOn(ctx, subjects, position)
		if err != nil || next.Position == 0 || next.Position >= last.Position {
			return tip, last.Position, err
		}
		if position = next.Position; !next.Foreign() {
			tip = next
		}
	}
}

// LastPosition returns the position of the stream's newest message.
func (j *Journal) LastPosition(ctx context.Context) (position uint64, err error) {
	err = j.ask(ctx, func(ctx context.Context) error {
		stream, err := j.js.Stream(ctx, j.names.Stream())
		if err == nil {
			position = stream.CachedInfo().State.LastSeq
		}
		return err
	})
	return position, err
}

// NextPosition returns the position of the stream's first message after the given one, or 0 if there is none.
func (j *Journal) NextPosition(ctx context.Context, after uint64) (uint64, error) {
	next, err := j.nextOn(ctx, ">", after)
	return next.Position, err
}

// Last returns a session's last event, which is a tombstone if it was pruned. Its errors include ErrNoSession.
func (j *Journal) Last(ctx context.Context, id string) (Record, error) {
	tip, _, err := j.tip(ctx, id, 0)
	if err == nil && tip.Position == 0 {
		err = fmt.Errorf("session %s: %w", id, ErrNoSession)
	}
	return tip, err
}

// StreamInfo returns the stream's state and configuration as they are now.
func (j *Journal) StreamInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	return j.streamInfo(ctx, j.names.Stream())
}

// streamInfo takes a handle of its own, since asking through a shared one would race.
func (j *Journal) streamInfo(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = j.ask(ctx, func(ctx context.Context) error {
		stream, err := j.js.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fmt.Errorf("stream %s: %w", name, ErrNotProvisioned)
	}
	return info, err
}
