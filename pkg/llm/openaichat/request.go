package openaichat

import (
	"cmp"
	"net/url"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type request struct {
	Model               string          `json:"model,omitempty"`
	Messages            []message       `json:"messages"`
	Stream              bool            `json:"stream"`
	StreamOptions       *streamOptions  `json:"stream_options,omitempty"`
	Tools               []tool          `json:"tools,omitempty"`
	ToolChoice          any             `json:"tool_choice,omitempty"` // a mode or a tool
	ParallelToolCalls   *bool           `json:"parallel_tool_calls,omitempty"`
	MaxTokens           int             `json:"max_tokens,omitempty"`
	MaxCompletionTokens int             `json:"max_completion_tokens,omitempty"`
	Temperature         *float64        `json:"temperature,omitempty"`
	TopP                *float64        `json:"top_p,omitempty"`
	Stop                []string        `json:"stop,omitempty"`
	ResponseFormat      *responseFormat `json:"response_format,omitempty"`
	effort
}

type streamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

type tool struct {
	Type         string             `json:"type"`
	Function     function           `json:"function"`
	CacheControl *wire.CacheControl `json:"cache_control,omitempty"`
}

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

type responseFormat struct {
	Type       string      `json:"type"`
	JSONSchema *llm.Format `json:"json_schema,omitempty"`
}

func encode(base *url.URL, req llm.Request) (wire.Call, error) {
	v, o := recognise(base, req.Model), req.Options
	body := &request{
		Model: req.Model, Messages: v.messages(req), Stream: true, effort: v.effort(o),
		Temperature: o.Temperature, TopP: o.TopP, Stop: o.Stop, ResponseFormat: encodeFormat(o.Format),
	}
	if !v.noStreamOptions {
		body.StreamOptions = &streamOptions{IncludeUsage: true}
	}
	if v.completionTokens {
		body.MaxCompletionTokens = o.MaxTokens
	} else {
		body.MaxTokens = o.MaxTokens
	}
	for _, t := range req.Tools {
		body.Tools = append(body.Tools, tool{"function", function{t.Name, t.Description, wire.Parameters(t), t.Strict}, v.cache(t.Cache)})
	}
	if wire.HasTools(req, llm.OpenAIChat) {
		body.ToolChoice = wire.ToolChoice(o, func(name string) any { return tool{Type: "function", Function: function{Name: name}} })
		body.ParallelToolCalls = o.ParallelToolCalls
	}
	return wire.Call{Path: "/chat/completions", Body: body}, nil
}

func encodeFormat(f *llm.Format) *responseFormat {
	switch {
	case f == nil:
		return nil
	case !wire.Present(f.Schema):
		return &responseFormat{Type: "json_object"}
	default:
		return &responseFormat{"json_schema", &llm.Format{Name: cmp.Or(f.Name, "response"), Schema: f.Schema, Strict: f.Strict}}
	}
}
