package openaichat

import (
	"cmp"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type message struct {
	Role       string     `json:"role"`
	Content    any        `json:"content"` // a string, parts or null
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`

	ReasoningContent *string           `json:"reasoning_content,omitempty"`
	Reasoning        string            `json:"reasoning,omitempty"`
	ReasoningText    string            `json:"reasoning_text,omitempty"`
	ReasoningOpaque  string            `json:"reasoning_opaque,omitempty"`
	ReasoningDetails []json.RawMessage `json:"reasoning_details,omitempty"`
	ExtraContent     json.RawMessage   `json:"extra_content,omitempty"`
}

type part struct {
	Type         string             `json:"type"`
	Text         string             `json:"text,omitempty"`
	ImageURL     *imageURL          `json:"image_url,omitempty"`
	Thinking     []part             `json:"thinking,omitempty"`
	CacheControl *wire.CacheControl `json:"cache_control,omitempty"`
}

type imageURL struct {
	URL    string `json:"url"`
	Detail string `json:"detail,omitempty"`
}

type toolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

var unsignedCall = json.RawMessage(`{"google":{"thought_signature":"` + wire.UnsignedCall + `"}}`)

func (v vendor) messages(req llm.Request) []message {
	out := make([]message, 0, len(req.Messages)+1)
	add := func(role llm.Role, blocks ...llm.Block) {
		if v.mistralTemplate && len(out) > 0 && out[len(out)-1].Role == "tool" {
			out = append(out, message{Role: "assistant", Content: "Done."})
		}
		out = append(out, message{Role: string(role), Content: v.content(blocks...)})
	}
	if req.System != "" {
		add(llm.RoleSystem, llm.Block{Type: llm.BlockText, Text: req.System, Cache: req.Options.CacheSystem})
	}
	for _, m := range wire.Arrange(req.Messages, v.acceptsID) {
		switch {
		case m.Role == llm.RoleAssistant:
			out = v.appendAssistant(out, m)
		case m.Content[0].Type != llm.BlockToolResult:
			add(m.Role, m.Content...)
		default:
			for _, result := range m.Content {
				text := llm.Block{Type: llm.BlockText, Text: wire.MarkedResultText(result), Cache: result.Cache}
				out = append(out, message{Role: "tool", ToolCallID: result.ToolCallID, Content: v.content(text)})
			}
			if images := wire.ImagesAfterResults(m.Content); images != nil {
				add(llm.RoleUser, images...)
			}
		}
	}
	return out
}

// content is a plain string where that says it all, since some servers take nothing else.
func (v vendor) content(blocks ...llm.Block) any {
	parts := make([]part, 0, len(blocks))
	for _, b := range blocks {
		if b.Type == llm.BlockImage {
			parts = append(parts, part{Type: "image_url", ImageURL: &imageURL{wire.ImageURL(b), b.Detail}, CacheControl: v.cache(b.Cache)})
		} else if b.Text != "" {
			parts = append(parts, part{Type: "text", Text: b.Text, CacheControl: v.cache(b.Cache)})
		}
	}
	switch {
	case len(parts) == 0:
		return ""
	case len(parts) == 1 && parts[0].Type == "text" && parts[0].CacheControl == nil:
		return parts[0].Text
	default:
		return parts
	}
}

func (v vendor) appendAssistant(out []message, m llm.Message) []message {
	blockStates, end := wire.Recall(m)
	state := wire.Read[messageState](end.Own)
	next := message{Role: "assistant", ReasoningDetails: state.Details, ReasoningOpaque: state.Opaque, ExtraContent: state.Extra}
	text := llm.Text(m.Text())
	for i, b := range m.Content {
		text.Cache = cmp.Or(b.Cache, text.Cache)
		if b.Type != llm.BlockToolCall {
			continue
		}
		call := toolCall{ID: b.ID, Type: "function", ExtraContent: blockStates[i].Own}
		call.Function.Name, call.Function.Arguments = b.Name, cmp.Or(b.Arguments, "{}")
		if v.needsSignature && call.ExtraContent == nil && next.ToolCalls == nil {
			call.ExtraContent = unsignedCall
		}
		next.ToolCalls = append(next.ToolCalls, call)
	}
	if text.Text == "" && next.ToolCalls == nil && end.Own == nil {
		return out // only another provider's reasoning
	}
	if text.Text != "" || next.ToolCalls == nil {
		next.Content = v.content(text)
	}
	switch reasoning := m.Reasoning(); state.Field {
	case fieldReasoningContent:
		next.ReasoningContent = &reasoning
	case fieldReasoning:
		next.Reasoning = reasoning
	case fieldReasoningText:
		next.ReasoningText = reasoning
	case fieldThinkingPart:
		parts := []part{{Type: "thinking", Thinking: []part{{Type: "text", Text: reasoning}}}}
		if text.Text != "" {
			parts = append(parts, part{Type: "text", Text: text.Text})
		}
		next.Content = parts
	default:
		if v.needsReasoning {
			next.ReasoningContent = new("")
		}
	}
	return append(out, next)
}
