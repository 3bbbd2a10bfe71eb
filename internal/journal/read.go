package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// walkBytes is how much a walk keeps on its way back. The rest is fetched again on the way forward.
const walkBytes = 8 << 20

// Trail is a stretch of a session's log, whose links have been followed.
type Trail struct {
	j       *Journal
	records []Record
	first   uint64 // the position that the first record links to
}

// Trail returns a session's records after a position, up to its last one now. Its errors include ErrNoSession and ErrPruned.
func (j *Journal) Trail(ctx context.Context, id string, after uint64) (Trail, error) {
	tip, last, err := j.tip(ctx, id, after)
	switch {
	case err != nil:
		return Trail{}, err
	case last == 0, after == 0 && tip.Position == 0:
		return Trail{}, fmt.Errorf("session %s: %w", id, ErrNoSession)
	case tip.Type() == events.TypePruned:
		return Trail{}, fmt.Errorf("session %s: %w", id, ErrPruned)
	}
	t := Trail{j: j, first: tip.Position}
	t.records, err = j.trail(ctx, tip, after, false)
	if len(t.records) > 0 {
		t.first = t.records[0].Previous()
	}
	return t, err
}

// Follows reports whether the trail goes on from the event at a position.
func (t Trail) Follows(position uint64) bool { return t.first == position }

// Last returns the position of the last record, or 0 if there is none.
func (t Trail) Last() uint64 {
	if len(t.records) == 0 {
		return 0
	}
	return t.records[len(t.records)-1].Position
}

// Records yields the records, oldest first.
func (t Trail) Records(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for left := slices.Clone(t.records); len(left) > 0; {
			r, err := t.j.pop(ctx, &left)
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// Records yields a session's records after a position, as Trail finds them.
func (j *Journal) Records(ctx context.Context, id string, after uint64) iter.Seq2[Record, error] {
	return recordsOf(ctx, func() (Trail, error) { return j.Trail(ctx, id, after) })
}

func recordsOf(ctx context.Context, find func() (Trail, error)) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		trail, err := find()
		if err != nil {
			yield(Record{}, err)
			return
		}
		trail.Records(ctx)(yield)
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
	r, err := j.readAtLeast(ctx, position, func() (Record, error) { return j.get(ctx, query{Position: position}) })
	if err == nil && r.Position == 0 {
		err = fmt.Errorf("%w: message %d is gone from the stream", ErrUnreadable, position)
	}
	return r, err
}

func (j *Journal) walk(ctx context.Context, last Record, after uint64, skipChunks bool) iter.Seq2[Record, error] {
	return recordsOf(ctx, func() (Trail, error) {
		records, err := j.trail(ctx, last, after, skipChunks)
		return Trail{j: j, records: records}, err
	})
}

// trail follows links back from r, and returns the records after the given
// position, oldest first. Those past the memory budget hold only their position, but for the oldest.
func (j *Journal) trail(ctx context.Context, r Record, after uint64, skipChunks bool) ([]Record, error) {
	var trail []Record
	session := r.Session()
	for kept := 0; r.Position > after; {
		previous := r.Previous()
		if request := r.link(headerRequest); skipChunks && request != 0 {
			previous = request
		}
		kept += r.weight()
		if kept > walkBytes && previous > after {
			r = Record{Position: r.Position}
		}
		trail = append(trail, r)
		if previous <= after {
			break
		}
		var err error
		if r, err = j.Record(ctx, previous); err != nil {
			return nil, err
		}
		if r.Session() != session {
			return nil, r.errorf(ErrUnreadable, "an event of session %s links to it", session)
		}
	}
	slices.Reverse(trail)
	return trail, nil
}

// pop takes the oldest record off a trail, unless it cannot be fetched.
func (j *Journal) pop(ctx context.Context, trail *[]Record) (r Record, err error) {
	r = (*trail)[0]
	if r.Body == nil {
		if r, err = j.Record(ctx, r.Position); err != nil {
			return r, err
		}
	}
	(*trail)[0], *trail = Record{}, (*trail)[1:]
	return r, nil
}

// Last returns a session's last event, which is a tombstone if it was pruned. Its errors include ErrNoSession.
// known is the position of an event that the session has had, or 0. It tells a stale read from a log that has become shorter.
func (j *Journal) Last(ctx context.Context, id string, known uint64) (Record, error) {
	tip, err := j.readAtLeast(ctx, known, func() (Record, error) {
		tip, _, err := j.tip(ctx, id, 0)
		return tip, err
	})
	if err == nil && tip.Position == 0 {
		err = fmt.Errorf("session %s: %w", id, ErrNoSession)
	}
	return tip, err
}

// tip returns the session's last event, and the position of the last message on
// its subjects. The event may be missing if it is no later than known.
func (j *Journal) tip(ctx context.Context, id string, known uint64) (Record, uint64, error) {
	subjects := j.names.Subject(id, events.KindAny)
	last, err := j.readAtLeast(ctx, known, func() (Record, error) { return j.LastOn(ctx, subjects) })
	if err != nil || last.Position == 0 || last.Position == known && !last.Unfinished() || j.endsWrite(&last) {
		return last, last.Position, err
	}
	// The links of a foreign or torn message cannot be trusted, so search forward.
	var tip Record
	for next, err := range j.Messages(ctx, subjects, known) {
		if err != nil || next.Position >= last.Position {
			return tip, last.Position, err
		}
		if j.endsWrite(&next) {
			tip = next
		}
	}
	return tip, last.Position, nil
}

// endsWrite reports whether a message is an event of its log, and the last of its write.
func (j *Journal) endsWrite(r *Record) bool {
	if r.Foreign() || r.Unfinished() {
		return false
	}
	if r.NeedsFetch() {
		return true // its data is checked when it is read
	}
	_, err := j.Peek(context.Background(), r)
	return !errors.Is(err, ErrForeign)
}

// LastPosition returns the position of the stream's newest message.
func (j *Journal) LastPosition(ctx context.Context) (uint64, error) {
	info, err := j.StreamInfo(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// StreamInfo returns the stream's state and configuration as they are now.
func (j *Journal) StreamInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := j.conn.StreamInfo(ctx, j.names.Stream())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fmt.Errorf("stream %s: %w", j.names.Stream(), topology.ErrNotProvisioned)
	}
	return info, err
}
