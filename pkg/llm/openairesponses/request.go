package openairesponses

import (
	"bytes"
	"cmp"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

type request struct {
	Model             string            `json:"model,omitempty"`
	Instructions      string            `json:"instructions,omitempty"`
	Input             []json.RawMessage `json:"input"`
	Stream            bool              `json:"stream"`
	Store             bool              `json:"store"`
	Include           []string          `json:"include,omitempty"`
	Tools             []json.RawMessage `json:"tools,omitempty"`
	ToolChoice        any               `json:"tool_choice,omitempty"` // a mode or a namedTool
	ParallelToolCalls *bool             `json:"parallel_tool_calls,omitempty"`
	MaxOutputTokens   int               `json:"max_output_tokens,omitempty"`
	Temperature       *float64          `json:"temperature,omitempty"`
	TopP              *float64          `json:"top_p,omitempty"`
	Text              *textConfig       `json:"text,omitempty"`
	Reasoning         *reasoning        `json:"reasoning,omitempty"`
}

type namedTool struct {
	Type string `json:"type"`
	Name string `json:"name"`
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
	t.DropCacheMarks()
	return wire.Call{Path: "/responses", Body: requestOf(t, systemRole(t))}, nil
}

func requestOf(t *wire.Translation, systemRole string) *request {
	o := t.Options
	body := &request{Model: t.Model, Stream: true, MaxOutputTokens: o.MaxTokens, Temperature: o.Temperature, TopP: o.TopP, Tools: encodeTools(t)}
	body.Instructions, body.Input = encodeInput(t, systemRole)
	thinks := t.Facts.Thinking == nil || len(t.Facts.Thinking) > 0 // a model that does not refuses to be asked for its reasoning
	if thinks && !bytes.Contains(rawjson.Member(o.Extra[t.Dialect], "include"), []byte(encryptedReasoning)) {
		body.Include = []string{encryptedReasoning}
	}
	if t.TakesToolChoice() {
		body.ToolChoice = wire.ToolChoice(o, func(name string) any { return namedTool{formsOf(t.Tools)[name].toolType(), name} })
		body.ParallelToolCalls = o.ParallelToolCalls
	}
	body.Text = encodeFormat(o.Format, t.AsSent)
	if effort := t.Effort(); effort != "" {
		body.Reasoning = &reasoning{Effort: effort}
		if effort != "none" && !t.AsSent {
			body.Reasoning.Summary = "auto"
		}
	}
	return body
}

// encryptedReasoning is asked for since the provider stores nothing.
const encryptedReasoning = "reasoning.encrypted_content"

func encodeFormat(f *llm.Format, asSent bool) *textConfig {
	switch {
	case f == nil:
		return nil
	case !rawjson.Present(f.Schema):
		return &textConfig{format{Type: "json_object"}}
	case asSent:
		return &textConfig{format{"json_schema", *f}}
	default:
		return &textConfig{format{"json_schema", llm.Format{Name: cmp.Or(f.Name, "response"), Schema: f.Schema, Strict: f.Strict}}}
	}
}
