package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/clients"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// Principal is who makes a request: one of the configured clients, or else the administrator, who sees everything.
type Principal struct{ client clients.Client }

type principalKey struct{}

// PrincipalOf returns who makes the request that has ctx. It panics unless that has passed the guard, as every Mount's but a public one's has.
func PrincipalOf(ctx context.Context) Principal { return ctx.Value(principalKey{}).(Principal) }

// Client returns the client's name, which is empty for the administrator.
func (p Principal) Client() string { return p.client.Name }

// Labels returns those that the configuration puts on each of the client's calls.
func (p Principal) Labels() events.Labels { return p.client.Labels }

// IsAdmin reports whether the principal may see every session.
func (p Principal) IsAdmin() bool { return p.Client() == "" }

// Restrict returns a filter that picks only those of f's sessions which the principal may see.
func (p Principal) Restrict(f bus.SessionFilter) bus.SessionFilter {
	f.Client = cmp.Or(p.Client(), f.Client)
	return f
}

// Sees reports whether the principal may see the session that has a header.
func (p Principal) Sees(h *events.Header) bool { return p.IsAdmin() || p.owns(h) }

func (p Principal) owns(h *events.Header) bool { return h.Client == p.Client() }

// CheckSession returns nil for the administrator, and for a client's own session.
// Its bus.ErrNoSession is the same for another's session as for one that does not exist.
func (p Principal) CheckSession(ctx context.Context, j *journal.Journal, id string) error {
	if p.IsAdmin() {
		return nil
	}
	header, err := headerOf(ctx, j, id)
	if err == nil && (header == nil || !p.Sees(header)) {
		return fmt.Errorf("session %.140s: %w", id, bus.ErrNoSession)
	}
	return err
}

// headerOf returns nil if there is no such session. A pruned one whose file is out of reach counts as the administrator's.
func headerOf(ctx context.Context, j *journal.Journal, id string) (header *events.Header, err error) {
	if events.ValidateID("session", id) != nil {
		return nil, nil //nolint:nilerr,nilnil // no session has such an id
	}
	var pruned bool
	err = j.View(ctx, id, func(s *events.State) { header, pruned = s.Header, s.Pruned })
	if !pruned && !sessionlog.OnlyInFile(err) {
		return header, err
	}
	for e, err := range sessionlog.Read(ctx, j, id) {
		if errors.Is(err, bus.ErrPruned) {
			return &events.Header{}, nil
		}
		header, _ = e.Data.(*events.Header)
		return header, err
	}
	return header, nil
}

// sessionNamed returns the session that a request's name for one stands for. Where another has
// that id, or the gateway could derive it for another, it is a session of the principal's own.
func (g *gateway) sessionNamed(ctx context.Context, p Principal, name string) (string, error) {
	if name == "" || g.clients() == nil {
		return name, nil
	}
	header, err := headerOf(ctx, g.j, name)
	derivable := strings.HasPrefix(name, derivedPrefix) || strings.HasPrefix(name, conversationPrefix)
	if header != nil && !p.owns(header) || header == nil && derivable && !p.IsAdmin() {
		return derivedID("session named", p.qualify(name)), err
	}
	return name, err
}

// mayAppend refuses a session that another began since sessionNamed looked.
func (p Principal) mayAppend(h *events.Header) error {
	if p.owns(h) {
		return nil
	}
	return dialect.Refusal(http.StatusConflict, "the session %s is in use: send the request again, or name another", h.ID)
}

// qualify makes a client's key or name its own. No header can hold the separator.
func (p Principal) qualify(text string) string {
	if p.IsAdmin() || text == "" {
		return text
	}
	return p.Client() + "\x00" + text
}

func (p Principal) mayUse(route string) bool {
	return p.client.Routes == nil || slices.Contains(p.client.Routes, route)
}

// resolveFor is resolve among a principal's routes. Its default is its first, unless it may use the usual one.
func (g *gateway) resolveFor(p Principal, routes control.Presence, d llm.Dialect, name string) (route control.RouteInfo, model string, err error) {
	if !p.mayUse(routes.DefaultRoute) {
		routes.DefaultRoute = p.client.Routes[0]
	}
	if route, model = g.resolve(routes, d, name); !p.mayUse(route.Name) {
		err = dialect.Refusal(http.StatusForbidden, "the model %.200q is on no running route of client %s (routes: %s)", name, p.Client(), strings.Join(p.client.Routes, ", "))
	}
	return route, model, err
}
