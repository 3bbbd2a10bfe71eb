package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
	"github.com/llmbus/llmbus/pkg/llm/gemini"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/replayer"
)

var adapters = map[llm.Dialect]func(llm.Endpoint) (llm.Adapter, error){
	llm.OpenAIChat:      openaichat.New,
	llm.OpenAIResponses: openairesponses.New,
	llm.Anthropic:       anthropic.New,
	llm.Gemini:          gemini.New,
}

// usualRoutes exist, with no configuration file, for whichever key variables are set. The table of models has their defaults.
var usualRoutes = map[string]Route{
	"openai":     {Dialect: llm.OpenAIResponses, APIKeyEnv: "OPENAI_API_KEY"},
	"anthropic":  {Dialect: llm.Anthropic, APIKeyEnv: "ANTHROPIC_API_KEY"},
	"gemini":     {Dialect: llm.Gemini, APIKeyEnv: "GEMINI_API_KEY"},
	"deepseek":   {Dialect: llm.OpenAIChat, APIKeyEnv: "DEEPSEEK_API_KEY", BaseURL: "https://api.deepseek.com/v1"},
	"openrouter": {Dialect: llm.OpenAIChat, APIKeyEnv: "OPENROUTER_API_KEY", BaseURL: "https://openrouter.ai/api/v1"},
}

func fromEnvironment(getenv func(string) string) Config {
	c := Config{Routes: map[string]Route{}}
	for name, route := range usualRoutes {
		if strings.TrimSpace(getenv(route.APIKeyEnv)) != "" {
			route.Model = models.Default(name)
			c.Routes[name] = route
		}
	}
	return c
}

// Build makes the caller's routes, and reads their keys. A
// route whose key variable is not set is kept, and fails its calls by naming the variable.
func (c Config) Build(getenv func(string) string) (caller.Routes, error) {
	routes := caller.Routes{Default: c.defaultRoute(), ByName: map[string]caller.Route{}, Budgets: slices.Clone(c.Budgets)}
	for name, r := range c.Routes {
		policy, err := r.Retry.policy()
		if err != nil {
			return routes, c.errorAt(err, "routes", name, "retry")
		}
		route := caller.Route{
			Dialect: r.dialect(), Model: r.Model, Models: c.Models, Price: r.Price, Policy: policy, Fallback: r.Fallback,
			EmbeddingFallback: r.EmbeddingFallback, Cooldown: r.Cooldown, MaxConcurrent: r.MaxConcurrent, Limits: r.Limits, FirstChunkTimeout: r.FirstChunkTimeout,
		}
		if route.Dialect == replayer.Dialect {
			route.Replay, err = c.loadRecording(name)
		} else {
			err = c.connect(&route, name, getenv)
		}
		if err != nil {
			return routes, err
		}
		routes.ByName[name] = route
	}
	return routes, nil
}

func (c Config) defaultRoute() string {
	if len(c.Routes) == 1 {
		return slices.Collect(maps.Keys(c.Routes))[0]
	}
	return c.DefaultRoute
}

// Describe returns what a caller with this configuration would say of a route, or of its default if name is empty.
func (c Config) Describe(name string) (control.RouteInfo, bool) {
	name = cmp.Or(name, c.defaultRoute())
	r, ok := c.Routes[name]
	return control.RouteInfo{Name: name, Dialect: r.dialect(), Model: r.Model, Fallback: r.Fallback}, ok
}

// MayHoldSecret reports whether a route sends anything that could be a credential.
func MayHoldSecret(r Route) bool {
	return r.APIKeyEnv != "" || r.APIKeyFile != "" || len(r.Headers) > 0 || len(r.MCPTokens) > 0 || strings.ContainsAny(r.BaseURL, "@?") ||
		slices.ContainsFunc(r.Pool, func(m Member) bool { return MayHoldSecret(r.on(m)) })
}

// shown hides a variable's name that looks like the key itself, pasted in the wrong place.
func shown(variable, setting string) string {
	if looksLikeKey(variable) {
		return "named by " + setting
	}
	return variable
}

func looksLikeKey(variable string) bool {
	return len(variable) >= 24 && strings.ContainsAny(variable, "0123456789") && strings.ToUpper(variable) != variable
}

func (r Route) dialect() llm.Dialect {
	return llm.Dialect(strings.ToLower(strings.TrimSpace(string(r.Dialect))))
}

// OneRoute checks and builds a route that comes from no file and needs no key.
func OneRoute(name string, r Route) (caller.Route, error) {
	c := Config{Routes: map[string]Route{name: r}}
	if err := c.Check(); err != nil {
		return caller.Route{}, err
	}
	routes, err := c.Build(func(string) string { return "" })
	return routes.ByName[name], err
}
