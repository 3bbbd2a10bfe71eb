package journal

import "github.com/llmbus/llmbus/pkg/events"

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
	n := len(w.held)
	continues := n > 0 && w.held[n-1].Unfinished() && r.Header.Get(headerPrevious) == adjacent && r.Position == w.held[n-1].Position+1
	if !continues {
		clear(w.held)
		w.held = w.held[:0]
	}
	w.held = append(w.held, r)
	if r.Unfinished() {
		return nil
	}
	return w.held
}
