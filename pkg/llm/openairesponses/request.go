package openairesponses

import (
	"cmp"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

type request struct {
	Model             string      `json:"model,omitempty"`
	Input             []any       `json:"input"`
	Stream            bool        `json:"stream"`
	Store             bool        `json:"store"`
	Include           []string    `json:"include,omitempty"`
	Tools             []any       `json:"tools,omitempty"`
	ToolChoice        any         `json:"tool_choice,omitempty"` // a mode or a namedTool
	ParallelToolCalls *bool       `json:"parallel_tool_calls,omitempty"`
	MaxOutputTokens   int         `json:"max_output_tokens,omitempty"`
	Temperature       *float64    `json:"temperature,omitempty"`
	TopP              *float64    `json:"top_p,omitempty"`
	Text              *textConfig `json:"text,omitempty"`
	Reasoning         *reasoning  `json:"reasoning,omitempty"`
}

type namedTool struct {
	Type string `json:"type"`
	Name string `json:"name"`
}

type tool struct {
	namedTool
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters"`
	Strict      bool            `json:"strict"` // always sent, since this API's default is true
}

type textConfig struct {
	Format format `json:"format"`
}

type format struct {
	Type string `json:"type"`
	llm.Format
}

type reasoning struct {
	Effort  string `json:"effort"`
	Summary string `json:"summary,omitempty"`
}

// systemRole keeps OpenAI's own name from other servers, whose chat templates refuse it or drop the message.
func systemRole(t *wire.Translation) string {
	if wire.HostedBy(t.Base, "openai.com", "openai.azure.com") || t.Facts.DeveloperRole == models.Yes {
		return "developer"
	}
	return "system"
}

func encode(t *wire.Translation) (wire.Call, error) {
	o := t.Options
	t.DropCacheMarks()
	body := &request{
		Model: t.Model, Input: encodeInput(t, systemRole(t)), Stream: true,
		MaxOutputTokens: o.MaxTokens, Temperature: o.Temperature, TopP: o.TopP,
	}
	if modes := t.Facts.Thinking; modes == nil || len(modes) > 0 { // a model that does not think refuses this
		body.Include = []string{"reasoning.encrypted_content"}
	}
	for _, declared := range t.Tools {
		var encoded any = tool{namedTool{"function", declared.Name}, declared.Description, wire.Parameters(declared), declared.Strict}
		if declared.Type != "" {
			encoded = struct{}{}
		}
		body.Tools = append(body.Tools, t.WithNative(encoded, declared.Native))
	}
	if t.TakesToolChoice() {
		body.ToolChoice = wire.ToolChoice(o, func(name string) any { return namedTool{"function", name} })
		body.ParallelToolCalls = o.ParallelToolCalls
	}
	if f := o.Format; f != nil {
		body.Text = &textConfig{format{Type: "json_object"}}
		if rawjson.Present(f.Schema) {
			body.Text.Format = format{"json_schema", llm.Format{Name: cmp.Or(f.Name, "response"), Schema: f.Schema, Strict: f.Strict}}
		}
	}
	switch effort := t.Effort(); effort {
	case "":
	case "none":
		body.Reasoning = &reasoning{Effort: effort}
	default:
		body.Reasoning = &reasoning{Effort: effort, Summary: "auto"}
	}
	return wire.Call{Path: "/responses", Body: body}, nil
}
