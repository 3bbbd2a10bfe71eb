package anthropic

import (
	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// request holds `any` where a value is one of this package's types or, once native members are merged in, its JSON.
type request struct {
	Model         string          `json:"model,omitempty"`
	VertexVersion string          `json:"anthropic_version,omitempty"`
	MaxTokens     int             `json:"max_tokens"`
	System        []any           `json:"system,omitempty"`
	Messages      []any           `json:"messages"`
	Stream        bool            `json:"stream"`
	Tools         []any           `json:"tools,omitempty"`
	ToolChoice    json.RawMessage `json:"tool_choice,omitempty"`
	Temperature   *float64        `json:"temperature,omitempty"`
	TopP          *float64        `json:"top_p,omitempty"`
	StopSequences []string        `json:"stop_sequences,omitempty"`
	Thinking      json.RawMessage `json:"thinking,omitempty"`
	OutputConfig  outputConfig    `json:"output_config,omitzero"`
	OutputFormat  json.RawMessage `json:"output_format,omitempty"`
	Container     string          `json:"container,omitempty"`
}

type tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	InputSchema json.RawMessage `json:"input_schema,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

func encode(t *wire.Translation) (wire.Call, error) {
	history := encodeHistory(t)
	body := &request{
		Model: t.Model, System: history.inputBlocks(t.Instructions()), Messages: history.encoded(), Stream: true, Container: history.container,
	}
	for _, declared := range t.Tools {
		body.Tools = append(body.Tools, encodeTool(t, declared))
	}
	body.setOptions(t, history.inUnsignedTurn)
	if !onVertex(t.Base) {
		return wire.Call{Path: "/v1/messages", Body: body}, nil
	}
	body.Model, body.VertexVersion = "", "vertex-2023-10-16"
	path, err := wire.ModelPath(t.Model, "streamRawPredict")
	return wire.Call{Path: path, Body: body}, err
}

func encodeTool(t *wire.Translation, declared llm.Tool) any {
	if declared.Type != "" {
		return t.Whole(declared.Cache, declared.Native)
	}
	schema := declared.Parameters
	if !t.AsSent {
		schema = inputSchema(t, declared)
	}
	return t.Marked(tool{declared.Name, declared.Description, schema, declared.Strict}, declared.Cache, declared.Native)
}

// inputSchema supplies the type that Anthropic requires and other providers assume.
func inputSchema(t *wire.Translation, declared llm.Tool) json.RawMessage {
	schema := wire.Parameters(declared)
	if rawjson.Member(schema, "type") != nil {
		return schema
	}
	t.Change("tools.parameters", llm.Added, `Anthropic requires a schema's "type"`)
	return rawjson.Overlay(schema, []byte(`{"type":"object"}`))
}
