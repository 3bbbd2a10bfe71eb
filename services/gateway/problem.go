package gateway

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// problemOf words any error for a client.
func problemOf(err error) dialect.Problem {
	if p, ok := errors.AsType[*dialect.Problem](err); ok {
		return *p
	}
	p := dialect.ProblemOf(*bus.FailureOf(err))
	switch {
	case errors.Is(err, bus.ErrTooLarge):
		p.Status = http.StatusRequestEntityTooLarge
	case errors.Is(err, bus.ErrIDReused):
		p.Status = http.StatusUnprocessableEntity
	case errors.Is(err, bus.ErrPruned):
		p.Status = http.StatusGone
	case errors.Is(err, bus.ErrNoSession), errors.Is(err, bus.ErrNoCall), errors.Is(err, bus.ErrNoToolCall):
		p.Status = http.StatusNotFound
	}
	return p
}

// dialectOf guesses which SDK made a request.
func dialectOf(r *http.Request) dialect.Dialect {
	anthropic := strings.HasSuffix(r.URL.Path, "/messages") || r.Header.Get("Anthropic-Version") != ""
	if anthropic && !strings.HasSuffix(r.URL.Path, "/chat/completions") {
		return dialect.Anthropic{}
	}
	return dialect.OpenAI{}
}

// refuse reports an error to a request that has had no reply.
func (g *gateway) refuse(w http.ResponseWriter, r *http.Request, err error) {
	g.respond(w).fail(dialectOf(r), err)
}

// fail ends a response with an error: a status if there is still time for one, or else an event.
func (r *response) fail(d dialect.Dialect, err error) {
	p := problemOf(err)
	if r.close() {
		events := r.buffer()
		*events = d.AppendError(*events, p)
		_ = r.flush() // a client that has gone cannot be told
		return
	}
	r.discard()
	r.setHeader(d.RequestIDHeader(), p.Failure.RequestID)
	h := r.w.Header()
	h.Set("X-Should-Retry", "false") // the route's policy has had its say, and an SDK's retries would multiply it
	if ms := p.Failure.ProviderRetryAfterMs; ms > 0 {
		h.Set("Retry-After", strconv.FormatInt((ms+999)/1000, 10))
		h.Set("Retry-After-Ms", strconv.FormatInt(ms, 10))
	}
	r.json(d.Error(p))
}
