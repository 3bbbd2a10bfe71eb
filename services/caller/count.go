package caller

import (
	"cmp"
	"context"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// serveCounts answers gateways that ask for the size of a request, on each route that has a provider.
func (c *caller) serveCounts(ctx context.Context) (stop func(), err error) {
	limiter := memory.NewLimiter(cmp.Or(c.Memory, memory.Target()) / 64) // not that of attempts, which may hold it for minutes
	serving := map[string]func(){}
	unwatch, err := c.Live.Watch(func(routes Routes) error {
		for name, route := range routes.ByName {
			if serving[name] != nil || c.Session != "" || routes.counter(name, route) == nil {
				continue
			}
			done, err := control.ServeCounts(ctx, c.j, name, limiter, liveCounter{c, name})
			if err != nil {
				return err
			}
			serving[name] = done
		}
		for name, done := range serving {
			if _, stays := routes.ByName[name]; !stays {
				done()
				delete(serving, name)
			}
		}
		return nil
	})
	stopServing := func() {
		for _, done := range serving {
			done()
		}
	}
	if err != nil {
		stopServing()
		return nil, err
	}
	return func() {
		unwatch()
		stopServing()
	}, nil
}

// liveCounter counts on the route that has a name at the time, and passes over the members of its pool that are refused.
type liveCounter struct {
	caller *caller
	name   string
}

func (l liveCounter) CountTokens(ctx context.Context, req llm.Request) (llm.TokenCount, *llm.Failure) {
	routes := l.caller.Routes()
	route, choice := routes.ByName[l.name], choice{route: l.name}
	for {
		var member Member
		if len(route.Pool) > 0 {
			member = choice.best(route, routes.cooldowns).Member
			route = route.on(member)
		}
		counter := routes.counter(l.name, route)
		if counter == nil {
			return llm.TokenCount{}, llm.Failf(llm.CodeNoRoute, "route %s no longer counts tokens", l.name)
		}
		count, failure := counter.CountTokens(ctx, req)
		if failure == nil || !isRefusal(*failure) || len(choice.failures)+1 >= len(route.Pool) {
			return count, failure
		}
		choice.failures = append(choice.failures, events.AttemptFailure{Route: l.name, Member: member.Name, Failure: *failure})
	}
}

// counter returns nil for a route that cannot count.
func (rs Routes) counter(name string, route Route) (counter llm.TokenCounter) {
	if adapter, ok := route.Adapter.(llm.TokenCounter); ok {
		counter = routeCounter{name, route, adapter}
	}
	if rs.Cache != nil {
		counter = cachedCounter{rs.Cache, name, counter}
	}
	return counter
}

type cachedCounter struct {
	cache replay.Cache
	route string
	live  llm.TokenCounter
}

func (c cachedCounter) CountTokens(ctx context.Context, req llm.Request) (llm.TokenCount, *llm.Failure) {
	return c.cache.CountTokens(ctx, c.route, req, c.live)
}

// routeCounter counts what a call's first attempt on the route would send.
type routeCounter struct {
	name    string
	route   Route
	adapter llm.TokenCounter
}

func (r routeCounter) CountTokens(ctx context.Context, req llm.Request) (llm.TokenCount, *llm.Failure) {
	if r.route.Unusable != nil {
		return llm.TokenCount{}, r.route.Unusable
	}
	req.Model = cmp.Or(req.Model, r.route.Model)
	req.Messages = codec.Reissue(req.Messages, codec.Untagged(r.route.Dialect, r.name), r.route.Adapter.Issuer())
	return r.adapter.CountTokens(ctx, req)
}
