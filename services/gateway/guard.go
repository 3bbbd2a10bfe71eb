package gateway

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// guard keeps out clients that lack the token, other OS users where there is none, and pages on other origins.
func (g *gateway) guard(next http.HandlerFunc, public bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		problem := admit(r, g.Token, public)
		if problem == nil {
			next(w, r)
			return
		}
		if problem.Status == http.StatusUnauthorized {
			w.Header().Set("Www-Authenticate", `Bearer realm="llmbus"`)
		}
		g.refuse(w, r, problem)
	}
}

func admit(r *http.Request, token string, public bool) *dialect.Problem {
	followsLink := public && r.Header.Get("Sec-Fetch-Mode") == "navigate"
	switch {
	// A page can point a name of its own at 127.0.0.1, and is then same-origin. It cannot know a token.
	case token == "" && !namesLoopback(r.Host):
		return dialect.Refusal(http.StatusForbidden, "the Host %.200q is not a loopback name: to be reached by another, set LLMBUS_TOKEN", r.Host)
	case fromAnotherOrigin(r) && !followsLink:
		return dialect.Refusal(http.StatusForbidden, "pages on other origins may not use this gateway")
	case token != "" && public:
		return nil
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	remote, _ := netip.ParseAddrPort(r.RemoteAddr) // a Unix socket has none
	switch err := guard.Admit(token, local, net.TCPAddrFromAddrPort(remote), bearer, r.Header.Get("X-Api-Key")); {
	case errors.Is(err, guard.ErrToken):
		return dialect.Refusal(http.StatusUnauthorized, "%v", err)
	case err != nil:
		return dialect.Refusal(http.StatusForbidden, "%v", err)
	default:
		return nil
	}
}

func namesLoopback(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	return guard.IsLoopback(host) || strings.HasSuffix(host, ".localhost")
}

// fromAnotherOrigin is stricter than http.CrossOriginProtection, which lets every GET through.
func fromAnotherOrigin(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin":
		return false // the browser's word holds even where a proxy has rewritten Host
	case "", "none":
		origin := r.Header.Get("Origin")
		_, host, _ := strings.Cut(origin, "://")
		return origin != "" && (host == "" || !strings.EqualFold(host, r.Host))
	default:
		return true
	}
}

// Guarded puts a handler that is served elsewhere behind the gateway's checks of token or user, host and origin.
func Guarded(next http.Handler, token string, logger *slog.Logger) http.Handler {
	g := &gateway{Config: Config{Token: token, SlowClient: DefaultSlowClient}, logger: logger}
	return g.guard(next.ServeHTTP, false)
}
