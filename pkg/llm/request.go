package llm

import (
	"context"
	"encoding/json"
	"iter"
	"strings"
)

// Limits that hold for every call.
const (
	MaxRequestBytes = 32 << 20 // one request, images included
	MaxEventBytes   = 16 << 20 // one event from a provider
	MaxReplyBytes   = 64 << 20 // one reply's chunks, as they are stored
	MaxNesting      = 500      // arrays and objects inside one another, in any JSON that is taken in
)

// Adapter translates between llmbus and one provider endpoint.
type Adapter interface {
	// Stream makes a single attempt: it sends at most one request and never
	// retries. Its last chunk, and only that one, is a finish. A reply that is
	// empty or cut short finishes with a Failure, and so does a ctx that ends.
	// Leaving the loop hangs up.
	Stream(ctx context.Context, req Request) iter.Seq[Chunk]

	// Issuer names this instance (dialect, base URL and key variable) without
	// revealing it. Replay state goes back only to the same issuer.
	Issuer() string
}

// Request is everything that one attempt sends. It never holds a URL or a credential.
type Request struct {
	Model  string `json:"model"`
	System string `json:"system,omitempty"`
	// SystemBlocks follow System. They are for a system prompt in parts, each with its own cache mark.
	SystemBlocks []Block   `json:"systemBlocks,omitempty"`
	Messages     []Message `json:"messages"`
	Tools        []Tool    `json:"tools,omitempty"`
	Options      Options   `json:"options,omitzero"`
}

// Instructions returns the whole system prompt as blocks: System with Options.CacheSystem, then SystemBlocks.
func (r Request) Instructions() []Block {
	if r.System == "" {
		return r.SystemBlocks
	}
	return append([]Block{{Type: BlockText, Text: r.System, Cache: r.Options.CacheSystem}}, r.SystemBlocks...)
}

// SystemText returns the whole system prompt as one text, with a blank line between its blocks.
func (r Request) SystemText() string {
	var texts []string
	for _, b := range r.Instructions() {
		texts = append(texts, b.Text)
	}
	return strings.Join(texts, "\n\n")
}

// Tool describes a function that the model may ask the client to run.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"` // a JSON Schema
	Strict      bool            `json:"strict,omitempty"`
	Cache       CacheMark       `json:"cache,omitempty"`
	// Type is set for a tool that the provider defines, such as "web_search_20250305". Native is then its whole definition.
	Type   string `json:"type,omitempty"`
	Native Native `json:"native,omitzero"`
}

// Options tune one call. The zero value leaves everything to the provider.
type Options struct {
	MaxTokens         int         `json:"maxTokens,omitempty"`
	Temperature       *float64    `json:"temperature,omitempty"`
	TopP              *float64    `json:"topP,omitempty"`
	Stop              []string    `json:"stop,omitempty"`
	ToolChoice        *ToolChoice `json:"toolChoice,omitempty"`
	ParallelToolCalls *bool       `json:"parallelToolCalls,omitempty"`
	Format            *Format     `json:"format,omitempty"`
	// ReasoningEffort is "none", "minimal", "low", "medium", "high", "xhigh" or "max".
	ReasoningEffort string `json:"reasoningEffort,omitempty"`
	// ReasoningBudget is the most tokens to think for, where a provider counts them.
	ReasoningBudget int       `json:"reasoningBudget,omitempty"`
	CacheSystem     CacheMark `json:"cacheSystem,omitempty"`
	// Embed makes it a call for vectors.
	Embed *EmbedOptions `json:"embed,omitempty"`
	// Extra holds, by dialect, a JSON object that is merged into that dialect's request body.
	Extra map[Dialect]json.RawMessage `json:"extra,omitempty"`
	// Betas holds, by dialect, the features to ask for in the anthropic-beta or OpenAI-Beta header.
	Betas map[Dialect][]string `json:"betas,omitempty"`
	// Native says that a client wrote the request in that dialect, whose routes then get it as it is.
	// It holds the client's spelling of the options above, which is sent for as long as they still agree with it.
	Native Native `json:"native,omitzero"`
}

// ToolChoice says whether the model may, must or must not call a tool.
type ToolChoice struct {
	Mode ToolMode `json:"mode"`
	Name string   `json:"name,omitempty"` // with ToolRequired: this tool and no other
}

// ToolMode is the kind of a ToolChoice.
type ToolMode string

// The tool modes.
const (
	ToolAuto     ToolMode = "auto"
	ToolNone     ToolMode = "none"
	ToolRequired ToolMode = "required"
)

// Format asks for a reply in JSON: any object, or one that satisfies Schema.
type Format struct {
	Name   string          `json:"name,omitempty"`
	Schema json.RawMessage `json:"schema,omitempty"`
	Strict bool            `json:"strict,omitempty"`
}

// Dialect names a provider's wire format.
type Dialect string

// The dialects.
const (
	OpenAIChat      Dialect = "openai-chat"
	OpenAIResponses Dialect = "openai-responses"
	Anthropic       Dialect = "anthropic"
	Gemini          Dialect = "gemini"
)
