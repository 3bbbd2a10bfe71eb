package journal

import (
	"context"

	"github.com/llmbus/llmbus/pkg/events"
)

// A power cut or a full disk can leave the first messages of a write in the
// stream without its last. Such a torn write was never acknowledged, and is no
// part of the log: the next writer links past it, so readers that follow links
// never meet it, and readers that go forward use WholeWrites.

// Unfinished reports whether more events of the same write should follow the record.
// A request is the last event of its write, even where its deadline's message follows.
func (r Record) Unfinished() bool {
	return r.Header.Get(headerMore) != "" && r.Type() != events.TypeRequest
}

// WholeWrites holds back the records of a write until its last has come. The zero value is ready to use.
type WholeWrites struct{ held []Record }

// Add takes the next record in stream order. It returns the records of the
// write that this completes, which are valid until the next call.
func (w *WholeWrites) Add(r Record) []Record {
	if !w.continuedBy(r) {
		clear(w.held)
		w.held = w.held[:0]
	}
	w.held = append(w.held, r)
	if r.Unfinished() {
		return nil
	}
	return w.held
}

func (w *WholeWrites) continuedBy(r Record) bool {
	return len(w.held) > 0 && r.continues(w.held[len(w.held)-1])
}

// continues reports whether r is the next record of an unfinished one's write.
func (r Record) continues(before Record) bool {
	return before.Unfinished() && r.Header.Get(headerPrevious) == adjacent && r.Position == before.Position+1
}

// Settle is for a reader with a subject filter, which never sees a write end on another
// subject. It returns the records that are held back if the stream has the rest of their write.
func (w *WholeWrites) Settle(ctx context.Context, j *Journal) ([]Record, error) {
	held := w.held
	if len(held) == 0 || !held[len(held)-1].Unfinished() {
		return nil, nil
	}
	for r := held[len(held)-1]; r.Unfinished(); {
		next, err := j.get(ctx, query{Position: r.Position + 1})
		if err != nil || !next.continues(r) {
			return nil, err
		}
		r = next
	}
	w.held = nil
	return held, nil
}
