package recording

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/replayer"
)

// namedRoutes counts the recorded requests that named each route, by their client's dialect.
type namedRoutes map[string]map[llm.Dialect]int

func (n namedRoutes) add(route string, o llm.Options) {
	if route == "" {
		return
	}
	if n[route] == nil {
		n[route] = map[llm.Dialect]int{}
	}
	n[route][o.Native.Dialect]++
}

// Install puts the recording before the pipeline's routes. To replay, it makes routes of the given
// names, of which the first is the default. It adds any that the recorded requests named.
func (r *Recording) Install(p *host.Pipeline, names ...string) error {
	routes := &p.Caller.Routes
	if r.Mode == Replay {
		if len(names) == 0 {
			names = []string{claimRoute}
		}
		*routes = caller.Routes{Default: names[0], ByName: map[string]caller.Route{}}
		for _, name := range names {
			routes.ByName[name] = caller.Route{Dialect: replayer.Dialect}
		}
		p.Retrier.SkipWaits = r.Matching.Speed == 0
	}
	routes.Cache = r
	if r.Mode == All {
		return checkRecordable(*routes)
	}
	// A route is needed only for what is missing, so one whose key is not set still has its recorded calls.
	configured := caller.Routes{ByName: maps.Clone(routes.ByName)}
	for name := range r.named {
		if _, ok := routes.ByName[name]; !ok {
			routes.ByName[name] = caller.Route{Dialect: replayer.Dialect, Policy: retry.Normal(), Unusable: configured.Unknown(name)}
		}
	}
	return nil
}

// checkRecordable fails early if the default route cannot answer.
func checkRecordable(routes caller.Routes) error {
	switch route, ok := routes.ByName[routes.Default]; {
	case !ok && (routes.Default != "" || len(routes.ByName) == 0):
		return fmt.Errorf("cannot record: %w", routes.Unknown(routes.Default))
	case route.Unusable != nil:
		return fmt.Errorf("cannot record: %w", route.Unusable)
	}
	return nil
}

// clientDialects lists, for each dialect that a client may speak, the dialects of its vendor's routes, best first.
var clientDialects = map[llm.Dialect][]llm.Dialect{
	llm.OpenAIChat:      {llm.OpenAIChat, llm.OpenAIResponses},
	llm.OpenAIResponses: {llm.OpenAIResponses, llm.OpenAIChat},
	llm.Anthropic:       {llm.Anthropic},
}

// DialectRoutes says where a bare model name goes, by its client's dialect.
func (r *Recording) DialectRoutes(routes caller.Routes) map[llm.Dialect]string {
	chosen := map[llm.Dialect]string{}
	for client := range clientDialects {
		chosen[client] = cmp.Or(routeFor(client, routes), r.named.busiest(client))
	}
	return chosen
}

// routeFor prefers the default route, then one that has the dialect's name, then one that is no fallback.
func routeFor(client llm.Dialect, routes caller.Routes) string {
	var fallbacks []string
	for _, route := range routes.ByName {
		fallbacks = append(fallbacks, route.Fallback...)
	}
	all := slices.Sorted(maps.Keys(routes.ByName))
	primary := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(fallbacks, name) })
	for _, dialect := range clientDialects[client] {
		for _, name := range slices.Concat([]string{routes.Default, string(dialect)}, primary, all) {
			if routes.ByName[name].Dialect == dialect {
				return name
			}
		}
	}
	return ""
}

// busiest returns the route that a dialect's clients used most. Routes are not compared, but the
// gateway gives a client the provider's own signatures only from the route that it named.
func (n namedRoutes) busiest(client llm.Dialect) (route string) {
	for _, name := range slices.Sorted(maps.Keys(n)) {
		if n[name][client] > n[route][client] {
			route = name
		}
	}
	return route
}
