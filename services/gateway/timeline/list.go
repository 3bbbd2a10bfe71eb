package timeline

import (
	"context"
	"net/http"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

const sessionsPerPage = 50

type sessionPage struct {
	Sessions []bus.Summary `json:"sessions"`
	// Next is where more may follow. A search may have one after a page with no sessions.
	Next control.Cursor `json:"next,omitzero"`
	// Command makes a first call. It is set if there are no sessions.
	Command string `json:"command,omitempty"`
}

// list answers with one page. It begins after a given session, so it costs the same however deep it lies.
func (s server) list(w *reply, r *http.Request) error {
	request, err := listRequest(queryOf(r))
	if err != nil {
		return err
	}
	principal := gateway.PrincipalOf(r.Context())
	request.Filter = principal.Restrict(request.Filter)
	found, err := control.ListPage(r.Context(), s.j, control.AnyArchive, request)
	if err != nil {
		return err
	}
	page := sessionPage{Sessions: append([]bus.Summary{}, found.Sessions...), Next: found.Next}
	if len(page.Sessions) > sessionsPerPage {
		last := page.Sessions[sessionsPerPage-1]
		page.Sessions, page.Next = page.Sessions[:sessionsPerPage], control.Cursor{CreatedAt: last.CreatedAt, ID: last.ID}
	}
	if len(page.Sessions) == 0 && principal.IsAdmin() {
		page.Command = s.firstCall
	}
	for i, summary := range page.Sessions {
		// The list has the word that the session's own page has.
		if summary.State == control.SessionFailed {
			page.Sessions[i].State = control.SessionState(stateAfter(&llm.Failure{Code: summary.Failure}))
		}
	}
	return w.send(page)
}

func (s server) summaries(ctx context.Context, filter bus.SessionFilter) (all []bus.Summary, err error) {
	for summary, err := range s.client.Sessions(ctx, filter) {
		if err != nil {
			return nil, err
		}
		all = append(all, summary)
	}
	return all, nil
}

func listRequest(q *query) (control.ListRequest, error) {
	filter := bus.SessionFilter{
		Failed: q.Has("failed"), Retried: q.Has("retried"), Route: q.text("route"), Code: llm.Code(q.text("code")), Grep: q.text("grep"),
		Labels: q.labels(), SlowerThan: time.Duration(q.number("slowerMs", 0)) * time.Millisecond, Limit: sessionsPerPage + 1,
	}
	since := q.number("since", 0)
	if withinMs := q.number("withinMs", 0); withinMs > 0 {
		since = max(since, time.Now().UnixMilli()-withinMs)
	}
	if since > 0 {
		filter.Since = time.UnixMilli(since)
	}
	if until := q.number("until", 0); until > 0 {
		filter.Until = time.UnixMilli(until)
	}
	after := control.Cursor{CreatedAt: q.number("afterCreatedAt", 0), ID: q.Get("afterId")}
	return control.ListRequest{Filter: filter, After: after}, q.err
}
