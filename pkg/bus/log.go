package bus

import (
	"context"
	"io"
	"iter"
	"strings"

	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
)

// Events yields the session's whole log as it stands, just as its file has it: the header,
// what a fork inherited, then the session's own events. A pruned session needs a running recorder.
func (s *Session) Events(ctx context.Context) iter.Seq2[events.Event, error] {
	return sessionlog.Read(ctx, s.client.j, s.id)
}

// Skim is the same as Events.
func (s *Session) Skim(ctx context.Context) iter.Seq2[events.Event, error] { return s.Events(ctx) }

// Export writes the session's session.jsonl as it stands.
func (s *Session) Export(ctx context.Context, w io.Writer) error {
	log, err := sessionlog.Open(ctx, s.client.j, s.id)
	if err != nil {
		return err
	}
	return log.Export(ctx, w)
}

// Tail yields events as they are stored, until ctx ends or there is an error.
// source is a session, which is followed from its start and need not exist yet,
// or a subject filter such as "llmbus.*.retry", which is followed from now on.
func (c *Client) Tail(ctx context.Context, source string) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		live, err := sessionlog.Follow(ctx, c.j, source, 0), events.ValidateID("session", source)
		if strings.Contains(source, ".") {
			live, err = sessionlog.FollowSubject(ctx, c.j, source), c.j.Names().ValidateFilter(source)
		}
		if err != nil {
			yield(events.Event{}, invalid(err))
			return
		}
		for e, err := range live {
			if !yield(e.Event, err) {
				return
			}
		}
	}
}
