package bus

import (
	"context"
	"errors"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

type (
	// Summary is a session at a glance. Its State is "idle", "running", "waiting", "succeeded" or "failed".
	Summary = journal.Summary
	// SessionFilter picks sessions. The zero value picks all.
	SessionFilter = journal.SessionFilter
)

// Sessions yields the sessions that pass the filter, pruned ones too, the most
// recently created first. It takes in every event stored before it began, unless
// the recorder is seconds behind. With no recorder, the error is ErrNotRunning.
func (c *Client) Sessions(ctx context.Context, filter SessionFilter) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		err := events.Labels(filter.Labels).Validate()
		if filter.Limit < 0 || filter.SlowerThan < 0 {
			err = errors.New("a filter's limit and duration cannot be negative")
		}
		if err != nil {
			yield(Summary{}, invalid(err))
			return
		}
		request := journal.ListRequest{Filter: filter}
		for archive := journal.AnyArchive; ; {
			page, err := journal.ListSessions.Ask(ctx, c.j, archive, request)
			if err != nil {
				yield(Summary{}, err)
				return
			}
			for _, summary := range page.Sessions {
				if !yield(summary, nil) {
					return
				}
			}
			if page.Next.ID == "" {
				return
			}
			if archive, request.After = page.Archive, page.Next; filter.Limit > 0 {
				request.Filter.Limit -= len(page.Sessions)
			}
		}
	}
}
