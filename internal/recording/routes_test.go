package recording

import (
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

func TestABareModelGoesToTheRouteOfItsDialect(t *testing.T) {
	chat, responses, claude := caller.Route{Dialect: llm.OpenAIChat}, caller.Route{Dialect: llm.OpenAIResponses}, caller.Route{Dialect: llm.Anthropic}
	guarded := caller.Route{Dialect: llm.OpenAIChat, Fallback: []string{"backup"}}
	type table = map[string]caller.Route
	for want, routes := range map[string]caller.Routes{
		"z":           {Default: "z", ByName: table{"a": chat, "z": chat}},
		"openai-chat": {Default: "openai", ByName: table{"deepseek": chat, "openai": responses, "openai-chat": chat}},
		"primary":     {ByName: table{"backup": chat, "primary": guarded}},
		"openai":      {Default: "claude", ByName: table{"claude": claude, "openai": responses}},
		"":            {Default: "claude", ByName: table{"claude": claude}},
	} {
		if got := routeFor(llm.OpenAIChat, routes); got != want {
			t.Errorf("route = %q, want %q", got, want)
		}
	}
}
