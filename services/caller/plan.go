package caller

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/images"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/retry"
)

// Route is a place that calls can be sent to.
type Route struct {
	Dialect llm.Dialect
	Model   string        // used when a request names none, and always as a fallback
	Models  models.Table  // what each model accepts and costs; nil is the built-in table
	Price   *models.Price // of every model, in the place of the table's; see Models.PriceOf
	Adapter llm.Adapter
	Replay  replay.Source // in the place of an Adapter, on a replay route
	// Unusable, if set, is how every attempt fails, with no provider request: a key is missing, say.
	Unusable *llm.Failure
	// Pool, if it has members, gives each attempt its Adapter and Unusable.
	Pool []Member

	Policy   retry.Policy
	Fallback []string
	// EmbeddingFallback takes the place of Fallback in a call for vectors, since those of two models do not mix.
	EmbeddingFallback []string
	Cooldown          time.Duration
	MaxConcurrent     int
	Limits            books.Limits
	FirstChunkTimeout time.Duration // 0 for none
}

// Routes is a caller's routing table.
type Routes struct {
	Default   string
	ByName    map[string]Route
	Budgets   []books.Budget
	removed   map[string]removedRoute
	cooldowns *cooldowns // of the members of pools; nil outside a caller
	// Cache, if set, is asked first for every call, whatever route that names.
	Cache replay.Cache
}

// Plan is the next attempt of a call.
type Plan struct {
	Attempt events.Attempt // without its owner
	Request llm.Request
	Route   Route

	choice   choice // of the member, if the route has a pool
	prepared *llm.Prepared
	live     *replay.Call // what to ask the route's replay source, if it has one
	uncached *Plan        // for a call that the cache does not have
}

// Plan says where the queued call goes next and what it sends, rebuilt from the log.
func (rs Routes) Plan(s *events.State) Plan {
	call := s.Call
	rs = rs.forCallAt(time.UnixMilli(call.Timing.RequestedAt))
	first := cmp.Or(call.Request.Route, rs.Default)
	if rs.Cache != nil && (call.Attempt == nil || call.Attempt.Replayed) {
		return rs.planCached(s, first)
	}
	if rs.ByName[first].Replay != nil || call.Attempt != nil && call.Attempt.Replayed {
		return planReplay(s, first, rs.ByName[first])
	}
	name := cmp.Or(call.Route, first)
	route, ok := rs.ByName[name]
	if !ok || route.Replay != nil { // a call that began live does not turn into a replay
		route = Route{Policy: retry.Normal(), Unusable: rs.Unknown(name)}
	}
	p := Plan{Route: route, Request: s.ProviderRequest()}
	embeds := p.Request.Options.Embed != nil
	if call.FellBack && !embeds || p.Request.Model == "" {
		p.Request.Model = cmp.Or(route.Model, p.Request.Model)
	}
	chain := rs.ByName[first].Fallback
	if embeds {
		chain = rs.ByName[first].EmbeddingFallback
	}
	if call.Attempt != nil {
		chain = call.Attempt.Fallback // this caller may lack the call's first route, or have another default
	}
	p.Attempt = events.Attempt{
		AttemptRef: events.AttemptRef{CallRef: call.Request.CallRef, Attempt: call.LastAttempt().Attempt + 1, Route: name, Model: p.Request.Model},
		Policy:     route.Policy, Fallback: chain[slices.Index(chain, name)+1:],
	}
	if len(route.Pool) > 0 {
		p.choice = choiceFor(s, name)
		member := p.choice.best(route, rs.cooldowns).Member
		route = route.on(member)
		p.Route, p.Attempt.Member = route, member.Name
	}
	if route.Adapter != nil {
		// State that a client sent untagged goes only to the route that the client named.
		p.Request.Messages = codec.Reissue(p.Request.Messages, codec.Untagged(route.Dialect, name), route.Adapter.Issuer())
		p.Request.Messages, p.Attempt.Changes.StrippedReplayState = llm.StripForeignState(p.Request.Messages, route.Adapter.Issuer())
	}
	if call.DropImages {
		p.Request.Messages, p.Attempt.Changes.DroppedImages = images.Drop(p.Request.Messages)
	}
	return p
}

// prepare has the adapter translate the request, so that the attempt can say what that changes.
func (p *Plan) prepare() {
	if preparer, ok := p.Route.Adapter.(llm.Preparer); ok && p.Route.Unusable == nil {
		p.prepared = new(preparer.Prepare(p.Request))
		p.Attempt.Changes.Request = p.prepared.Changes
	}
}

// Unknown returns the failure of a call to a route that is not in the table. An empty name is the default.
func (rs Routes) Unknown(name string) *llm.Failure {
	known := strings.Join(slices.Sorted(maps.Keys(rs.ByName)), ", ")
	switch {
	case known == "":
		return llm.Failf(llm.CodeNoRoute, "no route is configured: give a configuration file, or set a key variable such as OPENAI_API_KEY")
	case name == "":
		return llm.Failf(llm.CodeNoRoute, "the call names no route, and there is no defaultRoute (routes: %s)", known)
	default:
		return llm.Failf(llm.CodeNoRoute, "unknown route %.140q (routes: %s)", name, known)
	}
}

// skipCooling returns the events that send a new call past a route that is cooling down.
func (p Plan) skipCooling(s *events.State, left time.Duration) []events.Data {
	a := p.Attempt
	why := llm.Failf(llm.CodeRateLimit, "route %s was throttled or overloaded, and cools down for another %s", a.Route, left.Round(time.Millisecond))
	skip := s.NewRetry(a.Route, a.Policy, retry.Cooldown, *why)
	skip.Fallback = a.Fallback[0]
	return []events.Data{skip, skip.Started()}
}

// Abandon returns the finish of an attempt whose caller is gone. What follows is for the retrier to say.
func Abandon(s *events.State) []events.Data {
	if s.Phase() != events.Streaming {
		return nil
	}
	return []events.Data{s.Call.NewRun(llm.FailedChunk(llm.Failf(llm.CodeTransport, "the caller that made this attempt was lost")))}
}
