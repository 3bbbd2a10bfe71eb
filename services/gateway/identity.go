package gateway

import (
	"net/http"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

// clientSessionLabel holds the id that a client has for its own session. That
// cannot name a session of the log, since the client's side calls share it.
const clientSessionLabel = "client-session"

// clientSessionHeaders are Claude Code's, and Codex's in both its spellings.
var clientSessionHeaders = []string{"X-Claude-Code-Session-Id", "Session_id", "Session-Id"}

// withClientSession adds the client's own session id to labels. The client did not ask for that, so it is never a reason to refuse.
func withClientSession(labels events.Labels, h http.Header) events.Labels {
	for _, name := range clientSessionHeaders {
		if id := h.Get(name); id != "" {
			if more := (events.Labels{clientSessionLabel: id}).With(labels); more.Validate() == nil {
				return more
			}
		}
	}
	return labels
}

// credentialOf returns what tells one client from another, whichever header its SDK sends it in. It goes only into hashes.
// For a configured client that is its name, so that its conversations outlast its token.
func credentialOf(r *http.Request) string {
	if p := PrincipalOf(r.Context()); !p.IsAdmin() {
		return p.qualify("credential")
	}
	h := r.Header
	authorization := h.Get("Authorization")
	if _, token, hasScheme := strings.Cut(authorization, " "); hasScheme {
		authorization = token
	}
	given := slices.DeleteFunc([]string{authorization, h.Get("X-Api-Key"), h.Get("Api-Key")}, func(key string) bool { return key == "" })
	return strings.TrimSpace(strings.Join(slices.Compact(given), "\n"))
}
