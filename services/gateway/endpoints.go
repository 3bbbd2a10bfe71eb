package gateway

import (
	"net/http"

	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// Mount is a handler on the HTTP server, and who may use it.
type Mount struct {
	Pattern string // as http.ServeMux takes it, such as "GET /metrics" or "GET /{$}"
	Handler http.Handler
	// Public is for static assets that hold no data: they need no token, since a browser sends none when it navigates.
	Public bool
	// Clients says what a configured client may do here. By default it is refused.
	Clients Access
}

// Access is how far an endpoint is open to a configured client.
type Access int

const (
	// AdminOnly refuses every client.
	AdminOnly Access = iota
	// OwnSession admits a client if the pattern's {id} is one of its sessions. Any other is not found.
	OwnSession
	// Restricted admits every client. The handler keeps to what [PrincipalOf] may see.
	Restricted
)

// endpoints returns all that the server has besides /healthz.
func (g *gateway) endpoints() []Mount {
	all := []Mount{{Pattern: "GET /v1/sessions/{id}/events", Handler: http.HandlerFunc(g.sessionEvents), Clients: OwnSession}}
	// OpenAI's SDKs want /v1 in the base URL and Anthropic's add it. Either mistake is common, and harmless.
	for _, root := range []string{"/v1", "", "/v1/v1"} {
		// These make calls only through newRequest and sendIn, and read only through readResponses.
		restricted := func(method, path string, h http.HandlerFunc) {
			all = append(all, Mount{Pattern: method + " " + root + path, Handler: h, Clients: Restricted})
		}
		restricted("POST", "/chat/completions", g.calls(dialect.OpenAI{}))
		restricted("POST", "/messages", g.calls(dialect.Anthropic{}))
		restricted("POST", "/messages/count_tokens", g.countTokens)
		restricted("POST", "/embeddings", g.embeddings)
		restricted("GET", "/models", g.models)
		restricted("GET", "/models/{id...}", g.models)
		restricted("POST", "/responses", g.createResponse)
		restricted("GET", "/responses", g.refuseWebSocket)
		restricted("POST", "/responses/compact", g.refuseCompaction)
		restricted("GET", "/responses/{id}", g.aboutResponse(g.getResponse))
		restricted("GET", "/responses/{id}/input_items", g.aboutResponse(g.listInputItems))
		restricted("POST", "/responses/{id}/cancel", g.aboutResponse(g.cancelResponse))
	}
	for _, m := range g.Mounts {
		handler := m.Handler
		m.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(boundedWriter{w, g.respond(w)}, r) })
		all = append(all, m)
	}
	return all
}

func (g *gateway) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", g.Health)
	unknown := func(w http.ResponseWriter, r *http.Request) { g.refuse(w, r, unknownEndpoint(mux, w, r)) }
	for _, m := range append(g.endpoints(), Mount{Pattern: "/", Handler: http.HandlerFunc(unknown), Clients: Restricted}) {
		mux.Handle(m.Pattern, g.guard(m))
	}
	return mux
}

// unknownEndpoint tells a wrong method from a wrong path, which a mux with a catch-all does not.
func unknownEndpoint(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) error {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
			w.Header().Set("Allow", method)
			return dialect.Refusal(http.StatusMethodNotAllowed, "%.200q takes %s", r.URL.Path, method)
		}
	}
	return dialect.Refusal(http.StatusNotFound, "there is no endpoint %.200q: calls go to /v1/responses, /v1/chat/completions or /v1/messages", r.URL.Path)
}
