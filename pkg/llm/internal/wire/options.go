package wire

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/adapt"
)

// Effort returns the effort asked for, or else the budget's.
func (t *Translation) Effort() string {
	o := t.Options
	if o.ReasoningEffort != "" || o.ReasoningBudget == 0 {
		return o.ReasoningEffort
	}
	effort := adapt.Effort(o.ReasoningBudget)
	t.Change("options.reasoningBudget", llm.Replaced, "the model takes an effort, so it is "+effort)
	return effort
}

// Parameters returns a tool's schema, which providers require even of a tool that takes nothing.
func Parameters(tool llm.Tool) json.RawMessage {
	if rawjson.Present(tool.Parameters) {
		return tool.Parameters
	}
	return json.RawMessage(`{"type":"object","properties":{}}`)
}

// OpenAIBetaHeader is the BetaHeader of both OpenAI dialects.
const OpenAIBetaHeader = "OpenAI-Beta"

// OpenAIRoot is the Root of both OpenAI dialects.
func OpenAIRoot(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(path, "/chat/completions"), "/responses")
}

// OpenAIHeaders is the Headers of both OpenAI dialects. Azure reads a key from
// a header of its own, and an Entra token, which is a JWT, from the usual one.
func OpenAIHeaders(h http.Header, base *url.URL, key string) {
	if key == "" {
		return
	}
	h.Set("Authorization", "Bearer "+key)
	azure := HostedBy(base, "azure.com", "azure.us", "azure.cn", "azure-api.net") ||
		base.Query().Has("api-version") || strings.HasPrefix(base.Path, "/openai/deployments/")
	if azure && !strings.HasPrefix(key, "eyJ") {
		h.Set("Api-Key", key)
	}
}

// HasTools reports whether the request offers any tool, or must be taken to.
func (t *Translation) HasTools() bool {
	return t.AsSent || len(t.Tools) > 0 || rawjson.Present(rawjson.Member(t.Options.Extra[t.Dialect], "tools"))
}

// TakesToolChoice reports whether to say how tools may be called. Providers refuse that when there are none.
func (t *Translation) TakesToolChoice() bool {
	if t.HasTools() {
		return true
	}
	if t.Options.ToolChoice != nil || t.Options.ParallelToolCalls != nil {
		t.Change("options.toolChoice", llm.Dropped, "there are no tools")
	}
	return false
}

// ForbidsParallelCalls reports whether a reply may have only one tool call.
func ForbidsParallelCalls(o llm.Options) bool {
	return o.ParallelToolCalls != nil && !*o.ParallelToolCalls
}

// UnsignedCall is the thought signature that Google prescribes for a call that Gemini did not make.
const UnsignedCall = "skip_thought_signature_validator"

// UnsignedCallReason is the reason of the llm.Change that adds it.
const UnsignedCallReason = "Gemini needs a placeholder signature on a tool call that it did not make"

var modelName = regexp.MustCompile(`^\w[\w.@-]*$`)

// ModelPath returns the path of a method on a model, in Google's style. A
// request names the model, so it must not be able to reach any other path.
func ModelPath(model, method string) (string, error) {
	collection := "/models/"
	name, tuned := strings.CutPrefix(strings.TrimPrefix(model, "models/"), "tunedModels/")
	if tuned {
		collection = "/tunedModels/"
	}
	if !modelName.MatchString(name) {
		return "", fmt.Errorf("model %q is not a name that can go in a URL: want letters, digits and . _ - @", model)
	}
	return collection + name + ":" + method, nil
}

// ToolChoice returns tool_choice for either OpenAI dialect: nothing, a mode, or one tool in the dialect's own form.
func ToolChoice(o llm.Options, named func(name string) any) any {
	switch choice := o.ToolChoice; {
	case choice == nil:
		return nil
	case choice.Name != "":
		return named(choice.Name)
	default:
		return choice.Mode
	}
}
