package bus

import (
	"context"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
)

// Events yields the session's whole log as it stands, just as its file has it:
// the header, what a fork inherited, then the session's own events.
func (s *Session) Events(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		for e, err := range s.client.j.Events(ctx, s.id) {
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
