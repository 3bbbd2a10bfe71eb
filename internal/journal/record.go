package journal

import (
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

// Record is a stored message.
type Record struct {
	Subject  string
	Position uint64 // its stream sequence
	Header   nats.Header
	Body     []byte

	decoded *decoded // set once its event has been decoded and checked
}

// weight is roughly the memory that the record takes.
func (r Record) weight() int { return len(r.Body) + 1<<10 }

// RecordOf returns the record of a message that a JetStream consumer delivered, and the message's metadata.
func RecordOf(msg jetstream.Msg) (Record, *jetstream.MsgMetadata, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return Record{}, nil, err
	}
	return Record{Subject: msg.Subject(), Position: meta.Sequence.Stream, Header: msg.Headers(), Body: msg.Data()}, meta, nil
}

// Session returns the id in the record's subject.
func (r Record) Session() string {
	session, _ := events.SplitSubject(r.Subject)
	return session
}

// Type returns the event type that the headers give. Decoding checks it against the body.
func (r Record) Type() events.Type { return events.Type(r.Header.Get(HeaderType)) }

// EndsAttempt reports whether the record is a run whose last chunk is a finish.
func (r Record) EndsAttempt() bool { return r.Header.Get(HeaderFinish) != "" }

// Foreign reports whether the headers alone show that the message is no part of its
// session's log: it was not appended under the condition, or not on the subject of its type.
func (r Record) Foreign() bool {
	previous := r.Header.Get(headerPrevious)
	conditional := r.Header.Get(jetstream.ExpectedLastSubjSeqSubjHeader) != "" || previous == adjacent && r.Header.Get(headerBatchID) != ""
	_, kind := events.SplitSubject(r.Subject)
	onItsSubject := kind == r.Type().Kind() || kind == events.KindInput && r.Type().MayBeCustom()
	return previous == "" || !conditional || !onItsSubject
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

// SetAside logs a message that a service cannot use. The message stays in the stream.
func (j *Journal) SetAside(r Record, why error) {
	j.logger.Warn("set aside a message", "subject", r.Subject, "position", r.Position, "why", why)
}
