package control

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const maxGrepBytes = 1 << 10

// Match is a place where a search found its text.
type Match struct {
	// Call is the index, among the session's own calls, of the one whose input or reply has the text.
	Call int `json:"call"`
	// Text is as the session spells it. Before and After are a few words around it.
	Before string `json:"before"`
	Text   string `json:"text"`
	After  string `json:"after"`
}

// ListPage asks an archive for one page, of a search if the filter has a text to find.
func ListPage(ctx context.Context, j *journal.Journal, archive string, request ListRequest) (ListReply, error) {
	if len(request.Filter.Grep) > maxGrepBytes {
		return ListReply{}, input.Invalid(fmt.Errorf("the text to search for is past the limit of %d bytes", maxGrepBytes))
	}
	if request.Filter.Grep != "" {
		return SearchSessions.Ask(ctx, j, archive, request)
	}
	return ListSessions.Ask(ctx, j, archive, request)
}

func (f SessionFilter) validate() error {
	if f.Limit < 0 || f.SlowerThan < 0 {
		return errors.New("a filter's limit and duration cannot be negative")
	}
	return events.Labels(f.Labels).Validate()
}

// Sessions yields the sessions that pass the filter, newest first, from the pages of one archive.
func Sessions(ctx context.Context, j *journal.Journal, filter SessionFilter) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		if err := filter.validate(); err != nil {
			yield(Summary{}, input.Invalid(err))
			return
		}
		request := ListRequest{Filter: filter}
		for archive := AnyArchive; ; {
			page, err := ListPage(ctx, j, archive, request)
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
