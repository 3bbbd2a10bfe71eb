package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/clients"
	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// guard is the one check before every handler. It keeps out requests that lack a token, other OS
// users where there is none, pages on other origins, and clients from all that is not their own.
func (g *gateway) guard(m Mount) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		needsToken := g.Token != "" || g.clients() != nil
		if problem := checkOrigin(r, needsToken, m.Public); problem != nil {
			g.refuse(w, r, problem)
			return
		}
		if needsToken && m.Public {
			m.Handler.ServeHTTP(w, r)
			return
		}
		who, err := g.authenticate(r)
		if err == nil {
			err = g.authorize(r, who, m.Clients)
		}
		if err != nil {
			if problemOf(err).Status == http.StatusUnauthorized {
				w.Header().Set("Www-Authenticate", `Bearer realm="llmbus"`)
			}
			g.refuse(w, r, err)
			return
		}
		ctx := context.WithValue(r.Context(), principalKey{}, who)
		if m.Clients == OwnSession && !who.IsAdmin() {
			var stop func()
			ctx, stop = g.untilRevoked(ctx, r)
			defer stop()
		}
		m.Handler.ServeHTTP(w, r.WithContext(ctx))
	}
}

func (g *gateway) clients() *clients.Table {
	if g.Clients == nil {
		return nil
	}
	return g.Clients.Load()
}

func checkOrigin(r *http.Request, needsToken, public bool) *dialect.Problem {
	followsLink := public && r.Header.Get("Sec-Fetch-Mode") == "navigate"
	switch {
	// A page can point a name of its own at 127.0.0.1, and is then same-origin. It cannot know a token.
	case !needsToken && !namesLoopback(r.Host):
		return dialect.Refusal(http.StatusForbidden, "the Host %.200q is not a loopback name: to be reached by another, set LLMBUS_TOKEN", r.Host)
	case fromAnotherOrigin(r) && !followsLink:
		return dialect.Refusal(http.StatusForbidden, "pages on other origins may not use this gateway")
	default:
		return nil
	}
}

func (g *gateway) authenticate(r *http.Request) (Principal, error) {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	offered := []string{bearer, r.Header.Get("X-Api-Key")}
	if table := g.clients(); table != nil {
		// The OS user does not count here, or a revoked token would become the administrator's.
		if g.Token != "" && guard.Admit(g.Token, nil, nil, offered...) == nil {
			return Principal{}, nil
		}
		for _, token := range offered {
			if client := table.Find(token, g.logger); client != nil {
				return Principal{*client}, nil
			}
		}
		return Principal{}, dialect.Refusal(http.StatusUnauthorized, "send a client's token as the API key, or the gateway's own LLMBUS_TOKEN")
	}
	ownUser, _ := r.Context().Value(ownUserKey{}).(*atomic.Bool)
	if ownUser != nil && ownUser.Load() {
		return Principal{}, nil
	}
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	remote, _ := netip.ParseAddrPort(r.RemoteAddr) // a Unix socket has none
	switch err := guard.Admit(g.Token, local, net.TCPAddrFromAddrPort(remote), offered...); {
	case errors.Is(err, guard.ErrToken):
		return Principal{}, dialect.Refusal(http.StatusUnauthorized, "%v", err)
	case err != nil:
		return Principal{}, dialect.Refusal(http.StatusForbidden, "%v", err)
	default:
		if ownUser != nil && g.Token == "" {
			ownUser.Store(true)
		}
		return Principal{}, nil
	}
}

// ownUserKey holds whether a connection has been admitted for its OS user, which cannot change. Asking the kernel takes four system calls.
type ownUserKey struct{}

func withOwnUser(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, ownUserKey{}, new(atomic.Bool))
}

func (g *gateway) authorize(r *http.Request, who Principal, access Access) error {
	switch {
	case who.IsAdmin(), access == Restricted:
		return nil
	case access == OwnSession:
		return who.CheckSession(r.Context(), g.j, r.PathValue("id"))
	default:
		return dialect.Refusal(http.StatusForbidden, "%.200q needs the gateway's own LLMBUS_TOKEN, not a client's", r.URL.Path)
	}
}

// untilRevoked returns a context that also ends once the request's token is no longer its client's, since a feed has no end of its own.
func (g *gateway) untilRevoked(ctx context.Context, r *http.Request) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopChecking := backoff.Every(ctx, time.Second, func(context.Context) {
		if who, _ := g.authenticate(r); who.Client() != PrincipalOf(ctx).Client() {
			cancel()
		}
	})
	return ctx, func() {
		cancel()
		stopChecking()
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
	return g.guard(Mount{Handler: next})
}
