package replayer

import (
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
)

// RequestKeys yields each call that a session made itself, as the index of its request in the log,
// with a key that is the same for the requests that one live call would match.
func (m Matching) RequestKeys(log []events.Event) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		f := follower{Matching: m}
		for i, e := range log {
			if f.apply(e) != nil {
				continue
			}
			switch d := e.Data.(type) {
			case *events.Header:
				f.format1 = d.Version == 1
			case *events.Request:
				key := f.current().key()
				if e.Seq >= f.state.Header.SeedLength && !yield(i, string(key[:])+m.strip(d.Model)) {
					return
				}
			}
		}
	}
}
