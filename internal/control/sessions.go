package control

import (
	"context"
	"errors"
	"iter"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// Sessions yields the sessions that pass the filter, newest first, from the pages of one archive.
func Sessions(ctx context.Context, j *journal.Journal, filter SessionFilter) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		err := events.Labels(filter.Labels).Validate()
		if filter.Limit < 0 || filter.SlowerThan < 0 {
			err = errors.New("a filter's limit and duration cannot be negative")
		}
		if err != nil {
			yield(Summary{}, input.Invalid(err))
			return
		}
		request := ListRequest{Filter: filter}
		for archive := AnyArchive; ; {
			page, err := ListSessions.Ask(ctx, j, archive, request)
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
			archive, request.After = page.Archive, page.Next
			if filter.Limit > 0 {
				request.Filter.Limit -= len(page.Sessions)
			}
		}
	}
}
