package bus

import (
	"context"
	"fmt"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// longLog is the seq past which a recorder's file is quicker to read than the stream, which takes a request for each event.
const longLog = 2000

// Skim is Events for a reader that needs the Position of the last event only,
// and does not mind how chunks are grouped into runs. It takes most of a long
// log from a recorder's file, if one is running, which is far quicker.
func (s *Session) Skim(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		file, last, lastSeq := s.longFile(ctx)
		if file == nil {
			s.Events(ctx)(yield)
			return
		}
		var next int64
		for e, err := range file {
			if e.Seq >= lastSeq {
				break
			}
			if run, ok := e.Data.(*events.Run); ok && e.NextSeq() > lastSeq {
				keep := int(lastSeq - e.Seq)
				run.Chunks, run.OffsetsMs = run.Chunks[:keep], run.OffsetsMs[:min(keep, len(run.OffsetsMs))]
			}
			if !yield(e, err) || err != nil {
				return
			}
			next = e.NextSeq()
		}
		s.between(ctx, next, last)(yield)
	}
}

// longFile returns the file of a long log and the stream's last record of it, or no file for any reason that Events can deal with.
func (s *Session) longFile(ctx context.Context) (file iter.Seq2[events.Event, error], last journal.Record, lastSeq int64) {
	last, err := s.client.j.Last(ctx, s.id)
	if err != nil {
		return nil, last, 0
	}
	envelope, err := events.ParseEnvelope(last.Body)
	if err != nil || envelope.Seq < longLog {
		return nil, last, 0
	}
	archived, err := s.openArchived(ctx, nil)
	if err != nil {
		return nil, last, 0
	}
	return events.ReadFile(archived), last, envelope.Seq
}

// between yields the stream's events from a seq up to a record.
func (s *Session) between(ctx context.Context, seq int64, last journal.Record) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		first, err := s.recordAt(ctx, seq, last)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		s.client.j.DecodeAll(ctx, s.client.j.UpTo(ctx, last, first.Previous()))(yield)
	}
}

// recordAt walks back from r to the record that begins at a seq.
func (s *Session) recordAt(ctx context.Context, seq int64, r journal.Record) (journal.Record, error) {
	for {
		envelope, err := events.ParseEnvelope(r.Body)
		if err != nil || envelope.Seq == seq {
			return r, err
		}
		if envelope.Seq < seq {
			return r, fmt.Errorf("session %s: %w: its file and the stream disagree at seq %d", s.id, journal.ErrUnreadable, seq)
		}
		if r, err = s.client.j.Record(ctx, r.Previous()); err != nil {
			return r, err
		}
	}
}
