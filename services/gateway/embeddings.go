package gateway

import (
	"bytes"
	"net/http"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// embedding is a call for vectors that is stored.
type embedding struct {
	*submitted
	keyed, base64 bool
}

// embeddings serves POST /v1/embeddings.
func (g *gateway) embeddings(w http.ResponseWriter, r *http.Request) {
	d, out := dialect.OpenAI{}, g.respond(w)
	defer out.reserved.Release()
	call, err := g.acceptEmbedding(w, r)
	if err != nil {
		out.fail(d, err)
		return
	}
	defer g.j.Forget(call.Session().ID())
	w.Header().Set(headerSession, call.Session().ID())
	w.Header().Set(headerCall, call.Ref().CallID)
	outcome, err := call.Wait(journal.WithReservation(r.Context(), &out.reserved))
	if err != nil {
		if outcome.Failure == nil && !call.keyed {
			g.cancel(r.Context(), call.Call, false)
		}
		out.fail(d, err)
		return
	}
	answer := answerOf(outcome)
	out.setHeader(d.RequestIDHeader(), answer.Response.RequestID)
	out.json(http.StatusOK, dialect.EmbeddingsReply(answer, outcome.Model, call.base64))
}

// acceptEmbedding stores the call in a session of its own. A session that the client
// names is only its parent, since a tool may ask for vectors in the middle of that conversation.
func (g *gateway) acceptEmbedding(w http.ResponseWriter, r *http.Request) (call embedding, err error) {
	reserved := memory.Reservation{Limiter: g.requests}
	defer reserved.Release()
	in, err := g.newRequest(r)
	if err != nil {
		return call, err
	}
	if err := events.ValidateID("session", in.session); err != nil && in.session != "" {
		return call, dialect.BadRequest(err)
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	body, err := g.readBody(w, r, buffer, &reserved)
	if err != nil {
		return call, err
	}
	asked, err := dialect.ParseEmbeddings(bytes.TrimPrefix(body, byteOrderMark))
	if err != nil {
		return call, dialect.BadRequest(err)
	}
	routes, err := g.routes(r.Context())
	if err != nil {
		return call, err
	}
	route, model, err := g.resolveFor(in.who, routes, dialect.OpenAI{}.Name(), asked.Model)
	if err != nil {
		return call, err
	}
	in.Request.Request = asked.Request
	in.route, in.Model = route.Name, model

	call.keyed, call.base64 = in.key != "", asked.Base64
	var session string
	if call.keyed {
		session = derivedID("embedding for "+in.session, in.key)
	} else {
		session = g.j.NewSession()
	}
	terms := control.Terms{Open: func(h *events.Header) { h.ParentSession = in.session }}
	call.submitted, err = g.sendIn(session, &submission{httpRequest: in, request: in.busRequest()}, terms)
	return call, keyRefusal(err)
}
