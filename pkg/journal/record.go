package journal

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// Headers that let a reader place and pick a message without decoding it.
const (
	HeaderType = "Llmbus-Type"
	// HeaderFinish is on the run that ends an attempt, and holds the finish kind.
	HeaderFinish = "Llmbus-Finish"
	// headerPrevious holds the position of the session's previous event, 0 if there is none.
	headerPrevious = "Llmbus-Previous"
	// headerRequest is on an outcome, and holds the position of its request.
	headerRequest = "Llmbus-Request"
	// headerMore is on each message of a write but its last.
	headerMore = "Llmbus-More"
	// headerWrite is on a write's first message in a cluster, and tells it from another writer's with the same bytes.
	headerWrite = "Llmbus-Write"
	// adjacent stands in headerPrevious for the position just before, within an atomic batch.
	adjacent = "-"
)

// Record is a stored message that has not been decoded.
type Record struct {
	Subject  string
	Position uint64 // its sequence in the stream
	Header   nats.Header
	Body     []byte

	own *encoded // set if this process has its event at hand, and knows that it is part of a log
}

// weight is roughly the memory that the record takes.
func (r Record) weight() int { return len(r.Body) + 1<<10 }

// RecordOf returns the record of a message that a JetStream consumer delivered.
func RecordOf(msg jetstream.Msg) (Record, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return Record{}, err
	}
	return recordAt(msg, meta.Sequence.Stream), nil
}

func recordAt(msg jetstream.Msg, position uint64) Record {
	return Record{Subject: msg.Subject(), Position: position, Header: msg.Headers(), Body: msg.Data()}
}

// Session returns the id in the record's subject.
func (r Record) Session() string {
	session, _ := events.SplitSubject(r.Subject)
	return session
}

// Type returns the event's type.
func (r Record) Type() events.Type {
	if r.own != nil {
		return r.own.event.Type()
	}
	return events.Type(r.Header.Get(HeaderType))
}

// EndsAttempt reports whether the record is a run whose last chunk is a finish.
func (r Record) EndsAttempt() bool { return r.Header.Get(HeaderFinish) != "" }

// Foreign reports whether the message is no part of its session's log: it was
// not appended under the condition, or not on the subject of its type.
func (r Record) Foreign() bool {
	if r.own != nil {
		return false
	}
	previous := r.Header.Get(headerPrevious)
	conditional := r.Header.Get(jetstream.ExpectedLastSubjSeqSubjHeader) != "" || previous == adjacent && r.Header.Get(headerBatchID) != ""
	_, kind := events.SplitSubject(r.Subject)
	return previous == "" || !conditional || kind != r.Type().Kind()
}

// Previous returns the position of the session's previous event, or 0 if there is none.
func (r Record) Previous() uint64 {
	if r.Header.Get(headerPrevious) == adjacent {
		return r.Position - 1
	}
	return r.link(headerPrevious)
}

// link never points forward, so a walk along links always ends.
func (r Record) link(header string) uint64 {
	value := r.Header.Get(header)
	if value == "" {
		return 0
	}
	position, _ := strconv.ParseUint(value, 10, 64)
	return min(position, r.Position-1)
}

// Envelope parses a record's CloudEvent and fetches its data if that is in the object store.
func (j *Journal) Envelope(ctx context.Context, r Record) (events.Envelope, error) {
	envelope, err := events.ParseEnvelope(r.Body)
	if err != nil {
		return envelope, r.unreadable(err)
	}
	envelope.Position = r.Position
	if envelope.DataRef != "" {
		envelope.Raw, err = j.fetch(ctx, envelope.Session, envelope.DataRef)
	}
	return envelope, err
}

// Decode returns a record's event, with its data wherever that is stored.
func (j *Journal) Decode(ctx context.Context, r Record) (events.Event, error) {
	e, _, err := j.decode(ctx, r)
	return e, err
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

// decode also returns the size of the event's data.
func (j *Journal) decode(ctx context.Context, r Record) (events.Event, int, error) {
	envelope, err := j.Envelope(ctx, r)
	if err != nil {
		return events.Event{}, 0, err
	}
	e, err := envelope.Open()
	if err != nil {
		return events.Event{}, 0, r.unreadable(err)
	}
	return e, len(envelope.Raw), nil
}

func (r Record) unreadable(cause error) error {
	return fmt.Errorf("%w: message %d on %s: %w", ErrUnreadable, r.Position, r.Subject, cause)
}

// SetAside logs a message that a service cannot use. The message stays in the stream.
func (j *Journal) SetAside(r Record, why error) {
	j.logger.Warn("set aside a message", "subject", r.Subject, "position", r.Position, "why", why)
}
