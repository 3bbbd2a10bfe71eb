package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
)

// Every event on the bus is decoded here, and checked against its subject and
// headers. One that fails is foreign, so a service may trust what it is given.

// decoded is an event with what its message was made from.
type decoded struct {
	event events.Event
	size  int // of its data
}

// Decode returns a record's event, with its data wherever that is stored. The event is the caller's to change.
// Its errors include ErrForeign, and ErrUnreadable for an event whose data is gone or in a newer format.
func (j *Journal) Decode(ctx context.Context, r Record) (events.Event, error) {
	d, err := j.decode(ctx, r)
	return d.event, err
}

// Peek is Decode for a reader that changes nothing: the event's data may be shared within the process.
// It keeps the result in r, so that folding r does not decode it again.
func (j *Journal) Peek(ctx context.Context, r *Record) (events.Event, error) {
	if r.decoded != nil {
		return r.decoded.event, nil
	}
	d, known := j.recent.find(r.Body)
	var err error
	if known {
		d.event.Position = r.Position
		err = r.check(d.event)
	} else {
		d, err = j.decode(ctx, *r)
	}
	if err != nil {
		return events.Event{}, err
	}
	r.decoded = &d
	return d.event, nil
}

// DecodeAll yields the records' events, and ends at the first error.
func (j *Journal) DecodeAll(ctx context.Context, records iter.Seq2[Record, error]) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		for r, err := range records {
			var e events.Event
			if err == nil {
				e, err = j.Decode(ctx, r)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// Envelope parses a CloudEvent, and fetches its data if that is in the object store.
func (j *Journal) Envelope(ctx context.Context, body []byte) (events.Envelope, error) {
	envelope, err := events.ParseEnvelope(body)
	if err != nil {
		return envelope, fmt.Errorf("%w: %w", ErrForeign, err)
	}
	if envelope.DataRef != "" {
		envelope.Raw, err = j.fetch(ctx, envelope.Session, envelope.DataRef)
	}
	return envelope, err
}

func (j *Journal) decode(ctx context.Context, r Record) (decoded, error) {
	envelope, err := j.Envelope(ctx, r.Body)
	if err != nil {
		return decoded{}, fmt.Errorf("message %d on %s: %w", r.Position, r.Subject, err)
	}
	e, err := r.open(envelope)
	return decoded{e, len(envelope.Raw)}, err
}

// open decodes the data of the record's envelope, and checks the event.
func (r Record) open(envelope events.Envelope) (events.Event, error) {
	envelope.Position = r.Position
	e, err := envelope.Open()
	switch {
	case errors.Is(err, events.ErrNewerFormat):
		return events.Event{}, r.errorf(ErrUnreadable, "%w", err)
	case err != nil:
		return events.Event{}, r.errorf(ErrForeign, "%w", err)
	}
	if err := r.check(e); err != nil {
		return events.Event{}, err
	}
	return e, nil
}

// check returns ErrForeign unless the record's subject and headers are those that llmbus gives this event.
func (r Record) check(e events.Event) error {
	t := e.Type()
	run, isRun := e.Data.(*events.Run)
	header, isHeader := e.Data.(*events.Header)
	_, kind := events.SplitSubject(r.Subject)
	switch {
	case r.Foreign(), t == r.Type() && kind != e.Kind():
		return r.errorf(ErrForeign, "it was not appended under the session's condition, on the subject of its type")
	case t != r.Type():
		return r.errorf(ErrForeign, "its body is %.140q and its %s is %.140q", t, HeaderType, r.Type())
	case e.Session != r.Session(), isHeader && header.ID != e.Session:
		return r.errorf(ErrForeign, "its body names another session")
	case e.Original != nil:
		return r.errorf(ErrForeign, "it is an event of DeepSeek Harness")
	case r.EndsAttempt() != (isRun && run.Finish() != nil):
		return r.errorf(ErrForeign, "its body and its %s disagree", HeaderFinish)
	case (r.Previous() == 0) != (e.Seq == events.NoSeq):
		return r.errorf(ErrForeign, "only a header or a tombstone has no previous event")
	case (r.link(headerRequest) != 0) != (t.Kind() == events.KindOutcome):
		return r.errorf(ErrForeign, "an outcome, and no other event, has %s", headerRequest)
	default:
		return nil
	}
}

func (r Record) errorf(kind error, format string, args ...any) error {
	return fmt.Errorf("message %d on %s: %w: %w", r.Position, r.Subject, kind, fmt.Errorf(format, args...))
}
