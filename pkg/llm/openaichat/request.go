package openaichat

import (
	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// request holds `any` where a value is one of this package's types or, once native members are merged in, its JSON.
type request struct {
	Model             string         `json:"model,omitempty"`
	Messages          []any          `json:"messages"`
	Stream            bool           `json:"stream"`
	StreamOptions     *streamOptions `json:"stream_options,omitempty"`
	Tools             []any          `json:"tools,omitempty"`
	ParallelToolCalls *bool          `json:"parallel_tool_calls,omitempty"`
	Temperature       *float64       `json:"temperature,omitempty"`
	TopP              *float64       `json:"top_p,omitempty"`
	spelled
	effort
}

type streamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

type tool struct {
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

func encode(t *wire.Translation) (wire.Call, error) {
	v, o := recognise(t), t.Options
	if !v.cacheMarks {
		t.DropCacheMarks()
	}
	messages, err := v.messages()
	if err != nil {
		return wire.Call{}, err
	}
	body := &request{
		Model: t.Model, Messages: messages, Stream: true, Temperature: o.Temperature, TopP: o.TopP, spelled: v.spell(), effort: v.effort(),
	}
	if !v.noStreamOptions {
		body.StreamOptions = &streamOptions{IncludeUsage: true}
	}
	for _, declared := range t.Tools {
		body.Tools = append(body.Tools, v.tool(declared))
	}
	if t.HasTools() {
		body.ParallelToolCalls = o.ParallelToolCalls
	}
	return wire.Call{Path: "/chat/completions", Body: body}, nil
}

func (v vendor) tool(declared llm.Tool) any {
	if declared.Type != "" {
		return v.Whole(declared.Cache, declared.Native)
	}
	parameters := declared.Parameters
	if !v.AsSent {
		parameters = wire.Parameters(declared)
	}
	return v.marked(tool{"function", function{declared.Name, declared.Description, parameters, declared.Strict}}, declared.Cache, declared.Native)
}
