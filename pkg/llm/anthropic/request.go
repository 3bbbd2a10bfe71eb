package anthropic

import (
	"errors"
	"net/url"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type request struct {
	Model         string       `json:"model,omitempty"`
	VertexVersion string       `json:"anthropic_version,omitempty"`
	MaxTokens     int          `json:"max_tokens"`
	System        []block      `json:"system,omitempty"`
	Messages      []message    `json:"messages"`
	Stream        bool         `json:"stream"`
	Tools         []tool       `json:"tools,omitempty"`
	ToolChoice    *toolChoice  `json:"tool_choice,omitempty"`
	Temperature   *float64     `json:"temperature,omitempty"`
	TopP          *float64     `json:"top_p,omitempty"`
	StopSequences []string     `json:"stop_sequences,omitempty"`
	Thinking      *thinking    `json:"thinking,omitempty"`
	OutputConfig  outputConfig `json:"output_config,omitzero"`
	Container     string       `json:"container,omitempty"`
}

type tool struct {
	Name         string             `json:"name"`
	Description  string             `json:"description,omitempty"`
	InputSchema  json.RawMessage    `json:"input_schema"`
	Strict       bool               `json:"strict,omitempty"`
	CacheControl *wire.CacheControl `json:"cache_control,omitempty"`
}

type toolChoice struct {
	Type            string `json:"type"`
	Name            string `json:"name,omitempty"`
	DisableParallel bool   `json:"disable_parallel_tool_use,omitempty"`
}

type outputConfig struct {
	Effort string        `json:"effort,omitempty"`
	Format *outputFormat `json:"format,omitempty"`
}

type outputFormat struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
}

func encode(base *url.URL, req llm.Request) (wire.Call, error) {
	o, history := req.Options, encodeHistory(req.Messages)
	body := &request{
		Model: req.Model, Messages: history.messages, Stream: true, Container: history.container,
		Temperature: o.Temperature, TopP: o.TopP, StopSequences: o.Stop,
	}
	if strings.TrimSpace(req.System) != "" {
		body.System = []block{{Type: "text", Text: req.System, CacheControl: wire.Cache(o.CacheSystem)}}
	}
	for _, t := range req.Tools {
		body.Tools = append(body.Tools, tool{t.Name, t.Description, inputSchema(t), t.Strict, wire.Cache(t.Cache)})
	}
	if wire.HasTools(req, llm.Anthropic) {
		body.ToolChoice = encodeToolChoice(o)
	}
	if f := o.Format; f != nil {
		if !wire.Present(f.Schema) {
			return wire.Call{}, errors.New("options.format needs a schema: the anthropic dialect cannot ask for just any JSON")
		}
		body.OutputConfig.Format = &outputFormat{"json_schema", f.Schema}
	}
	if err := body.setThinking(o, history.inUnsignedTurn); err != nil {
		return wire.Call{}, err
	}
	if !onVertex(base) {
		return wire.Call{Path: "/v1/messages", Body: body}, nil
	}
	body.Model, body.VertexVersion = "", "vertex-2023-10-16"
	path, err := wire.ModelPath(req.Model, "streamRawPredict")
	return wire.Call{Path: path, Body: body}, err
}

// inputSchema supplies the type that Anthropic requires and other providers assume.
func inputSchema(t llm.Tool) json.RawMessage {
	schema := wire.Parameters(t)
	if wire.Read[struct{ Type json.RawMessage }](schema).Type != nil {
		return schema
	}
	fields := wire.Read[wire.Object](schema)
	fields["type"] = json.RawMessage(`"object"`)
	return wire.Marshal(fields)
}

func encodeToolChoice(o llm.Options) *toolChoice {
	serial := o.ParallelToolCalls != nil && !*o.ParallelToolCalls
	switch choice := o.ToolChoice; {
	case choice == nil && !serial:
		return nil
	case choice == nil, choice.Mode == llm.ToolAuto:
		return &toolChoice{Type: "auto", DisableParallel: serial}
	case choice.Mode == llm.ToolNone:
		return &toolChoice{Type: "none"}
	case choice.Name == "":
		return &toolChoice{Type: "any", DisableParallel: serial}
	default:
		return &toolChoice{Type: "tool", Name: choice.Name, DisableParallel: serial}
	}
}
