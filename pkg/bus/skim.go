package bus

import (
	"context"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
)

// Skim is Events for a reader that needs the Position of the last event only,
// and does not mind how chunks are grouped into runs. It takes the log from a
// recorder's file where it can, which is quicker and leaves the server alone.
func (s *Session) Skim(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		file := s.openCurrent(ctx)
		if file == nil {
			s.Events(ctx)(yield)
			return
		}
		for e, err := range events.ReadFile(file) {
			if err == nil && e.NextSeq() == file.end.Next {
				e.Position = file.end.Last
			}
			if !yield(e, err) {
				return
			}
		}
	}
}
