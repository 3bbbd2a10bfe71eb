package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// append stores events on the condition that the session has had no other message, and folds them in.
func (j *Journal) append(ctx context.Context, s *session, decided []events.Event) error {
	s.appending.Store(true)
	defer s.appending.Store(false)
	sealed, err := s.seal(decided)
	if err != nil {
		return err
	}
	release, err := j.admitInput(ctx, decided, sealed)
	if err != nil {
		return err
	}
	defer release()
	msgs, objects, err := j.messages(ctx, s, decided, sealed)
	if err != nil {
		j.discard(ctx, objects)
		return err
	}
	first, err := j.store(ctx, s, msgs, len(decided))
	if errors.Is(err, ErrConflict) || errors.Is(err, ErrFull) {
		j.discard(ctx, objects)
	}
	if err != nil {
		return err
	}
	for i := range decided {
		decided[i].Position = first + uint64(i)
		j.notifyObservers(decided[i], s.state.Call)
		if err := s.apply(decided[i], len(sealed[i].Raw), false); err != nil {
			return fmt.Errorf("session %s: %w", s.id, err)
		}
	}
	return nil
}

// seal gives the events their place in the log, and encodes their data.
func (s *session) seal(decided []events.Event) ([]events.Envelope, error) {
	sealed := make([]events.Envelope, len(decided))
	now, seq, input := time.Now(), s.state.Next, 0
	for i := range decided {
		e := &decided[i]
		if e.Time.IsZero() {
			e.Time = now
		}
		e.Session, e.Seq, e.Time = s.id, seq, e.Time.Truncate(time.Millisecond)
		t := e.Type()
		if t == events.TypeHeader || t == events.TypePruned {
			e.Seq = events.NoSeq
		} else if s.state.Call != nil && t != events.TypeChunk {
			e.Trace = s.state.Call.Trace
		}
		seq = e.NextSeq()
		var err error
		if sealed[i], err = events.Seal(*e); err != nil {
			return nil, fmt.Errorf("%s: %w: %w", t, ErrNotJSON, err)
		}
		if !fromClient(t) {
			continue
		}
		// A run's end repeats its answer, which has the limit of a reply.
		if t != events.TypeHeader && t != events.TypeRunEnded {
			input += len(sealed[i].Raw)
		}
		if input > llm.MaxRequestBytes {
			return nil, fmt.Errorf("%w: it has %d bytes or more, and the limit is %d MiB", ErrTooLarge, input, llm.MaxRequestBytes>>20)
		}
		// The client keeps its own slices, and every process must fold the same bytes.
		if e.Data, err = events.DecodeData(t, sealed[i].Raw); err != nil {
			return nil, fmt.Errorf("%s: %w: %w", t, ErrNotJSON, err)
		}
	}
	return sealed, nil
}

// fromClient reports whether events of a type are written by clients, with data that users gave them.
func fromClient(t events.Type) bool {
	return t.Kind() == events.KindInput || t.Kind() == events.KindRun || t.Kind() == events.KindApproval
}

// Header values that messages share.
var contentType, adjacentValue = []string{events.ContentType}, []string{adjacent}

// messages returns a message for each event, then one for each deadline of a request or a run.
// It also returns the stream sequences of the objects that it stored, even if it fails.
func (j *Journal) messages(ctx context.Context, s *session, decided []events.Event, sealed []events.Envelope) (msgs []*nats.Msg, objects []uint64, err error) {
	for i, envelope := range sealed {
		if len(envelope.Raw) > j.InlineLimit() {
			var stored []uint64
			envelope.DataRef, stored, err = j.putObject(ctx, s.id, envelope.Raw)
			objects = append(objects, stored...)
			if err != nil {
				return nil, objects, err
			}
		}
		msg := &nats.Msg{Subject: j.names.Subject(s.id, envelope.Type.Kind()), Header: j.headers(s, decided[i], i == 0)}
		if msg.Data, err = envelope.Marshal(j.names.Namespace); err != nil {
			return nil, objects, err
		}
		msgs = append(msgs, msg)
		j.recent.add(msg.Data, decided[i], envelope)
	}
	if r, ok := decided[len(decided)-1].Data.(*events.Request); ok && !r.Deadline.IsZero() {
		msgs = append(msgs, j.stopMessage(Stop{Session: s.id, CallID: r.CallID, Deadline: r.Deadline}))
	}
	for _, msg := range msgs[:len(msgs)-1] {
		msg.Header.Set(headerMore, "1")
	}
	for _, e := range decided {
		if stop, ok := runDeadline(e); ok {
			msgs = append(msgs, j.stopMessage(stop))
		}
	}
	return msgs, objects, nil
}

// headers gives a message its links and, if it is a write's first, the condition that fences other writers.
func (j *Journal) headers(s *session, e events.Event, first bool) nats.Header {
	position := func(p uint64) []string { return []string{strconv.FormatUint(p, 10)} }
	h := nats.Header{"Content-Type": contentType, HeaderType: {string(e.Type())}, headerPrevious: adjacentValue}
	if first {
		if s.subjects == nil {
			// The server's check is sound only if every writer names the session's subjects in just this way.
			s.subjects = []string{j.names.Subject(s.id, events.KindAny)}
		}
		previous := position(s.position)
		last := previous
		if s.last != s.position {
			last = position(s.last)
		}
		h[headerPrevious], h[jetstream.ExpectedLastSubjSeqHeader], h[jetstream.ExpectedLastSubjSeqSubjHeader] = previous, last, s.subjects
	}
	switch d := e.Data.(type) {
	case *events.Pruned:
		h[headerPrevious] = position(0) // what came before is about to go
	case *events.Message, *events.Failed:
		h[headerRequest] = position(s.state.Call.Position)
	case *events.Run:
		if finish := d.Finish(); finish != nil {
			h[HeaderFinish] = []string{string(finish.Kind)}
		}
	}
	return h
}

// store sends the same messages until the server answers, and returns the position
// of the first. The first eventCount of them are on the session's subjects.
func (j *Journal) store(ctx context.Context, s *session, msgs []*nats.Msg, eventCount int) (first uint64, err error) {
	sends, replicated := 0, j.replicated()
	if replicated {
		msgs[0].Header[headerWrite] = []string{events.NewID()[10:]}
	}
	err = j.conn.Retry(ctx, func() (err error) {
		sends++
		first, err = j.appender.append(ctx, msgs)
		if errors.Is(err, ErrFull) && sends > 1 {
			// A full account can refuse a write before its condition is checked, so an earlier send may have been stored.
			next, readErr := j.NextOn(ctx, j.names.Subject(s.id, events.KindAny), s.last)
			if readErr != nil {
				return readErr
			}
			if next.Position != 0 {
				err = ErrConflict
			}
		}
		if errors.Is(err, ErrConflict) && (sends > 1 || replicated) {
			// The write may have lost to itself: an earlier send got no answer, or
			// a deposed leader was quicker to refuse it than the new one to store it.
			first, err = j.findOwn(ctx, s, msgs[:eventCount])
		}
		return err
	})
	return first, err
}

// findOwn returns the position of msgs if they are what follows the session's last known message, and otherwise ErrConflict.
func (j *Journal) findOwn(ctx context.Context, s *session, msgs []*nats.Msg) (uint64, error) {
	subjects := j.names.Subject(s.id, events.KindAny)
	first, err := j.NextOn(ctx, subjects, s.last)
	if err != nil {
		return 0, err
	}
	if first.Position == 0 {
		// Either the winner has yet to reach the leader's store, or the session is gone.
		if last, err := j.readAtLeast(ctx, s.last, func() (Record, error) { return j.LastOn(ctx, subjects) }); err != nil || last.Position >= s.last {
			return 0, errors.Join(err, natsconn.ErrUnavailable)
		}
	}
	last := first
	if len(msgs) > 1 && first.Position != 0 {
		if last, err = j.NextOn(ctx, subjects, first.Position+uint64(len(msgs))-2); err != nil {
			return 0, err
		}
	}
	if first.Header.Get(headerWrite) != msgs[0].Header.Get(headerWrite) || !bytes.Equal(first.Body, msgs[0].Data) || !bytes.Equal(last.Body, msgs[len(msgs)-1].Data) {
		return 0, ErrConflict
	}
	return first.Position, nil
}

// AppendBeside stores messages that belong to no session's log, such as a replay's claims. It tries once.
func (j *Journal) AppendBeside(ctx context.Context, msgs ...*nats.Msg) error {
	_, err := j.appender.append(ctx, msgs)
	return err
}
