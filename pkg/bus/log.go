package bus

import (
	"context"
	"io"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
)

// exportBuffer is how many bytes of lines Export gathers for one write.
const exportBuffer = 64 << 10

// Events yields the session's whole log as it stands, just as its file has it:
// the header, what a fork inherited, then the session's own events. A pruned
// session's come from a recorder, with one event for each chunk.
func (s *Session) Events(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		begun := false
		for e, err := range s.client.j.Events(ctx, s.id) {
			if !begun && leftStream(err) {
				s.archivedEvents(ctx, err)(yield)
				return
			}
			begun = true
			header, ok := e.Data.(*events.Header)
			if !ok {
				if !yield(e, err) {
					return
				}
				continue
			}
			inherited := header.Inherited()
			header.Seed = nil
			if !yield(e, nil) {
				return
			}
			for e, err := range inherited {
				if !yield(e, err) || err != nil {
					return
				}
			}
		}
	}
}

// Export writes the session's session.jsonl as it stands. The bytes are the same
// whether they come from a recorder's file or, if none is up to date, from the stream.
func (s *Session) Export(ctx context.Context, w io.Writer) error {
	if file := s.openCurrent(ctx); file != nil {
		_, err := io.Copy(w, file)
		return err
	}
	return s.exportStored(ctx, w)
}

// exportStored reads the stream or, once the session is pruned, its file.
func (s *Session) exportStored(ctx context.Context, w io.Writer) error {
	var lines []byte
	begun := false
	for e, err := range s.client.j.Events(ctx, s.id) {
		if !begun && leftStream(err) {
			file, err := s.openArchived(ctx, err)
			if err == nil {
				_, err = io.Copy(w, file)
			}
			return err
		}
		if begun = true; err == nil {
			lines, err = events.AppendLines(lines, e)
		}
		if err == nil && len(lines) >= exportBuffer {
			_, err = w.Write(lines)
			lines = lines[:0]
		}
		if err != nil {
			return err
		}
	}
	_, err := w.Write(lines)
	return err
}
