package timeline

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/keyvalue"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway"
)

const sessionsPerPage = 50

type sessionPage struct {
	Sessions []bus.Summary `json:"sessions"`
	More     bool          `json:"more"`
}

// list answers with one page. It begins after a given session, so it costs the same however deep it lies.
func (s server) list(w *reply, r *http.Request) error {
	request, err := listRequest(r)
	if err != nil {
		return err
	}
	request.Filter = gateway.PrincipalOf(r.Context()).Restrict(request.Filter)
	found, err := control.ListSessions.Ask(r.Context(), s.j, control.AnyArchive, request)
	if err != nil {
		return err
	}
	shown := found.Sessions[:min(len(found.Sessions), sessionsPerPage)]
	return w.send(sessionPage{append([]bus.Summary{}, shown...), len(shown) < len(found.Sessions) || found.Next.ID != ""})
}

func listRequest(r *http.Request) (request control.ListRequest, err error) {
	query := r.URL.Query()
	slowerMs, errSlower := number(r, "slowerMs", 0)
	withinMs, errWithin := number(r, "withinMs", 0)
	createdAt, errAfter := number(r, "afterCreatedAt", 0)
	if err := errors.Join(errSlower, errWithin, errAfter); err != nil {
		return request, err
	}
	request.After = control.Cursor{CreatedAt: createdAt, ID: query.Get("afterId")}
	request.Filter = bus.SessionFilter{
		Failed: query.Has("failed"), Retried: query.Has("retried"), Route: strings.TrimSpace(query.Get("route")),
		SlowerThan: time.UnixMilli(slowerMs).Sub(time.UnixMilli(0)), Limit: sessionsPerPage + 1,
	}
	if withinMs > 0 {
		request.Filter.Since = time.UnixMilli(max(time.Now().UnixMilli()-withinMs, 0))
	}
	if request.Filter.Labels, err = keyvalue.ParseLabels(query["label"]); err != nil {
		return request, fmt.Errorf("%w: %w", errBadQuery, err)
	}
	return request, nil
}
