package caller

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Member is one key or deployment of a route's pool.
type Member struct {
	Name     string
	Weight   int    // 0 for one that only stands in for the others
	BaseURL  string // members that share it are down together
	Adapter  llm.Adapter
	Unusable *llm.Failure
}

// choice is what a call's choice of a member goes by.
type choice struct {
	route    string
	session  string
	last     string                  // the member that gave the session's last answer on the route
	issuer   string                  // of the request's latest private state
	failures []events.AttemptFailure // of the call
}

func choiceFor(s *events.State, route string) choice {
	c := choice{route: route, session: s.Header.ID, failures: slices.Clip(s.Call.Failures)}
	if s.LastAnswer.Route == route {
		c.last = s.LastAnswer.Member
	}
	for _, m := range slices.Backward(s.History()) {
		if state := m.Source.ReplayState; state != nil {
			c.issuer = state.Issuer
			break
		}
	}
	return c
}

// candidate is a member with what speaks against it, in falling order of importance.
type candidate struct {
	Member
	refused bool          // it has no key, or its key was refused in this call
	held    time.Duration // by its provider's Retry-After
	failed  int           // attempts of this call
	cooling bool
	foreign bool    // it does not hold the session's prompt cache or private state
	draw    float64 // the same on every caller
}

// best returns the member of the route's pool that should take the next attempt. cooldowns may be nil.
func (c choice) best(route Route, cooldowns *cooldowns) candidate {
	candidates := make([]candidate, len(route.Pool))
	for i, m := range route.Pool {
		own := m.Name == c.last || c.last == "" && m.Adapter.Issuer() == c.issuer
		next := candidate{Member: m, refused: m.Unusable != nil, foreign: !own || m.Weight == 0, draw: draw(c.session, m)}
		if t := (target{c.route, m.Name}); cooldowns != nil {
			next.held, next.cooling = cooldowns.held(t), cooldowns.left(route, t) > 0
		}
		for _, f := range c.failures {
			sameURL := func(other Member) bool { return other.Name == f.Member && other.BaseURL == m.BaseURL }
			if f.Route == c.route && (f.Member == m.Name || isOutage(f.Failure) && slices.ContainsFunc(route.Pool, sameURL)) {
				next.failed++
				next.refused = next.refused || isRefusal(f.Failure)
			}
		}
		candidates[i] = next
	}
	return slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(
			falseFirst(a.refused, b.refused), cmp.Compare(a.held, b.held), cmp.Compare(a.failed, b.failed),
			falseFirst(a.cooling, b.cooling), falseFirst(a.foreign, b.foreign), cmp.Compare(a.draw, b.draw),
		)
	})
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

// draw is weighted rendezvous hashing. A member has the lowest draw for its weight's share
// of sessions, and adding or removing one moves no session between the others.
func draw(session string, m Member) float64 {
	sum := sha256.Sum256([]byte(session + "\n" + m.Name))
	uniform := (float64(binary.BigEndian.Uint64(sum[:])>>12) + 0.5) / (1 << 52)
	return -math.Log(uniform) / float64(m.Weight)
}

// on returns the route as one member serves it.
func (r Route) on(m Member) Route {
	r.Adapter, r.Unusable = m.Adapter, m.Unusable
	return r
}

// MissingKeys returns why the route, or members of its pool, can take no calls.
func (r Route) MissingKeys() (reasons []string) {
	for _, m := range r.members() {
		if m.Unusable != nil {
			reasons = append(reasons, m.Unusable.Message)
		}
	}
	return reasons
}

// members returns the pool, or the route itself as a member with no name.
func (r Route) members() []Member {
	if len(r.Pool) == 0 {
		return []Member{{Adapter: r.Adapter, Unusable: r.Unusable}}
	}
	return r.Pool
}

// isRefusal reports whether a member will fail the same request again. A 404 is a model that its key or deployment lacks.
func isRefusal(f llm.Failure) bool {
	return f.Code == llm.CodeAuth || f.Code == llm.CodeQuota || f.Code == llm.CodeMissingCredential || f.Status == http.StatusNotFound
}

// isOutage reports whether a failure is the server's, whatever the key.
func isOutage(f llm.Failure) bool {
	return f.Code == llm.CodeServer || f.Code == llm.CodeTransport || f.Code == llm.CodeTimeout
}

// passOver returns the failure of an attempt that gave no content, marked if another key or deployment should take the call at once.
// Each mark uses up a member or a reload, so a call cannot go round in circles.
func (c *caller) passOver(plan Plan, f llm.Failure) llm.Failure {
	if f.Code == llm.CodeAuth && c.Routes().replaced(plan) {
		f.MoveTo = llm.OtherKey
	}
	if len(plan.Route.Pool) == 0 || f.MoveTo == llm.OtherKey || !isRefusal(f) && !isOutage(f) && f.Code != llm.CodeRateLimit {
		return f
	}
	after := plan.choice
	after.failures = append(after.failures, events.AttemptFailure{Route: after.route, Member: plan.Attempt.Member, Failure: f})
	switch next := after.best(plan.Route, c.cooldowns); {
	case next.refused:
	case isRefusal(f), next.failed == 0 && next.held == 0:
		f.MoveTo = llm.OtherKey
		if f.Status != http.StatusNotFound && f.Status != http.StatusForbidden { // which one wrong model name would bring on every member
			c.cooldowns.share(c.storing, plan.target().cooldownKey(), plan.Route.Cooldown)
		}
	case next.Name != plan.Attempt.Member: // the call need wait only for the first member that is free again
		f.ProviderRetryAfterMs = min(f.ProviderRetryAfterMs, next.held.Milliseconds())
	}
	return f
}

// replaced reports whether a reload has come since a plan was made, and may have brought another key.
func (rs Routes) replaced(plan Plan) bool {
	route, ok := rs.ByName[plan.Attempt.Route]
	return ok && !slices.ContainsFunc(route.members(), func(m Member) bool { return m.Adapter == plan.Route.Adapter })
}
