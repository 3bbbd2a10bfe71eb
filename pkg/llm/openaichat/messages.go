package openaichat

import (
	"cmp"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// message is a message of a request, or that of a reply.
type message struct {
	Role       string `json:"role"`
	Content    any    `json:"content"` // a string, parts or null
	Refusal    string `json:"refusal,omitempty"`
	ToolCalls  []any  `json:"tool_calls,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`

	ReasoningContent *string           `json:"reasoning_content,omitempty"`
	Reasoning        *string           `json:"reasoning,omitempty"`
	ReasoningText    *string           `json:"reasoning_text,omitempty"`
	ReasoningOpaque  string            `json:"reasoning_opaque,omitempty"`
	ReasoningDetails []json.RawMessage `json:"reasoning_details,omitempty"`
	ExtraContent     json.RawMessage   `json:"extra_content,omitempty"`

	native llm.Native
}

type part struct {
	Type     string    `json:"type"`
	Text     *string   `json:"text,omitempty"`
	Refusal  *string   `json:"refusal,omitempty"`
	ImageURL *imageURL `json:"image_url,omitempty"`
	File     *file     `json:"file,omitempty"`
	Thinking []part    `json:"thinking,omitempty"`
}

type imageURL struct {
	URL    string `json:"url"`
	Detail string `json:"detail,omitempty"`
}

type file struct {
	Name string `json:"filename,omitempty"`
	Data string `json:"file_data"`
}

// customCall is the type of a call whose input is free text.
const customCall = "custom"

type toolCall struct {
	ID           string          `json:"id"`
	Type         string          `json:"type"`
	Function     *functionCall   `json:"function,omitempty"`
	Custom       *customInput    `json:"custom,omitempty"`
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

type functionCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type customInput struct {
	Name  string `json:"name"`
	Input string `json:"input"`
}

func nativeType(b llm.Block) string {
	return rawjson.StringAt(b.Native.In(llm.OpenAIChat), "type")
}

func newToolCall(b llm.Block, extra json.RawMessage) *toolCall {
	if nativeType(b) == customCall {
		return &toolCall{ID: b.ID, Type: customCall, Custom: &customInput{b.Name, b.Arguments}, ExtraContent: extra}
	}
	return &toolCall{ID: b.ID, Type: "function", Function: &functionCall{b.Name, b.Arguments}, ExtraContent: extra}
}

var unsignedCall = json.RawMessage(`{"google":{"thought_signature":"` + wire.UnsignedCall + `"}}`)

type history struct {
	vendor
	out []message
	err error
}

func (v vendor) messages() ([]any, error) {
	h := &history{vendor: v, out: make([]message, 0, len(v.Messages)+1)}
	h.addSystem()
	for _, m := range v.Arrange(v.acceptsID) {
		if m.Role == llm.RoleAssistant {
			h.addAssistant(m)
			continue
		}
		results, others := wire.Partition(m.Content, llm.BlockToolResult)
		if results == nil {
			h.add(m.Role, others, m.Native)
			continue
		}
		h.addResults(results, m.Native)
		if others != nil {
			h.add(m.Role, others, llm.Native{})
		}
	}
	encoded := make([]any, len(h.out))
	for i := range h.out {
		encoded[i] = v.WithNative(&h.out[i], h.out[i].native)
	}
	return encoded, h.err
}

// addSystem writes the messages that the client did, or else one of plain text if no mark needs a part.
func (h *history) addSystem() {
	blocks := h.Instructions()
	keepsParts := func(b llm.Block) bool { return b.Type == llm.BlockNative || b.Cache != "" && h.cacheMarks }
	if !h.AsSent && len(blocks) > 1 && !slices.ContainsFunc(blocks, keepsParts) {
		h.Change("system", llm.Replaced, "its blocks are joined")
		blocks = []llm.Block{llm.Text(h.SystemText())}
	}
	for _, m := range codec.SystemMessages(llm.OpenAIChat, blocks) {
		h.add(m.Role, m.Content, m.Native)
	}
}

func (h *history) add(role llm.Role, blocks []llm.Block, native llm.Native) {
	if h.mistralTemplate && len(h.out) > 0 && h.out[len(h.out)-1].Role == "tool" {
		h.Change("messages", llm.Added, `Mistral's template needs a reply after a tool's result, which is "Done."`)
		h.out = append(h.out, message{Role: "assistant", Content: "Done."})
	}
	h.out = append(h.out, message{Role: string(role), Content: h.content(blocks), native: native})
}

func (h *history) addResults(results []llm.Block, native llm.Native) {
	for _, result := range results {
		content := result.Content
		if !h.AsSent || result.IsError {
			content = []llm.Block{{Type: llm.BlockText, Text: h.MarkedResultText(result), Cache: result.Cache}}
		}
		next := message{Role: "tool", ToolCallID: result.ToolCallID, native: native}
		if content != nil || !h.AsSent {
			next.Content = h.content(content)
		}
		h.out = append(h.out, next)
	}
	if h.AsSent {
		return
	}
	if media := h.MediaAfterResults(results); media != nil {
		h.add(llm.RoleUser, media, llm.Native{})
	}
}

// content is a plain string where that says it all, since some servers take nothing else.
func (h *history) content(blocks []llm.Block) any {
	parts := make([]any, 0, len(blocks))
	var plain *string
	for _, b := range blocks {
		if !h.AsSent {
			b = h.DocumentAsText(b)
		}
		if b.Type == llm.BlockText && b.Text == "" && !h.AsSent {
			continue
		}
		encoded := h.part(b)
		if named, ok := encoded.(*part); ok {
			plain = named.Text
		}
		parts = append(parts, encoded)
	}
	switch {
	case len(parts) == 0:
		return ""
	case len(parts) == 1 && plain != nil:
		return *plain
	default:
		return parts
	}
}

func (h *history) part(b llm.Block) any {
	named := &part{Type: "text", Text: &b.Text}
	switch {
	case b.Type == llm.BlockNative:
		return h.Whole(b.Cache, b.Native)
	case b.Type == llm.BlockImage:
		named = &part{Type: "image_url", ImageURL: &imageURL{wire.MediaURL(b), b.Detail}}
	case b.Type == llm.BlockDocument && h.AsSent:
		named = &part{Type: "file", File: &file{b.Name, wire.MediaURL(b)}}
	case b.Type == llm.BlockDocument:
		named = &part{Type: "file", File: &file{wire.FileName(b), wire.MediaURL(b)}}
		if wire.Inline(b).URL != "" && !h.openRouter {
			h.err = llm.Unsupported("messages", "the openai-chat dialect takes a document as data, not by its URL")
		}
	case nativeType(b) == "refusal":
		named = &part{Type: "refusal", Refusal: &b.Text}
	}
	return h.marked(named, b.Cache, b.Native)
}

func (h *history) addAssistant(m llm.Message) {
	blockStates, end := wire.Recall(m)
	state := wire.Read[messageState](end.Own)
	next := message{Role: "assistant", native: m.Native}
	var said []llm.Block
	for i, b := range m.Content {
		switch {
		case b.Type == llm.BlockToolCall:
			next.ToolCalls = append(next.ToolCalls, h.toolCall(b, blockStates[i].Own, next.ToolCalls == nil))
		case b.Type == llm.BlockReasoning && end.Own == nil:
			h.DropReasoning()
		case b.Type == llm.BlockReasoning:
		case b.Refusal && h.AsSent && nativeType(b) != "refusal":
			next.Refusal += b.Text
		default:
			said = append(said, b)
		}
	}
	written := h.AsSent && m.Source.Model == "" // by the client, and not restored from the log
	if !written {
		said = joined(said, m)
	}
	// A message with nothing else in it holds one empty block, which stands for no content.
	nothing := len(said) == 0 || len(said) == 1 && said[0].Type == llm.BlockText && said[0].Text == "" && (!written || len(m.Content) == 1)
	switch {
	case !nothing:
		next.Content = h.content(said)
	case written || next.ToolCalls != nil || next.Refusal != "":
	case end.Own == nil:
		return // only another provider's reasoning
	default:
		next.Content = ""
	}
	next.setState(state, m.Reasoning())
	if state.Field == fieldThinkingPart {
		parts := []any{part{Type: "thinking", Thinking: []part{{Type: "text", Text: new(m.Reasoning())}}}}
		if !nothing {
			parts = append(parts, part{Type: "text", Text: new(m.Text())})
		}
		next.Content = parts
	}
	if state.Field == "" && h.needsReasoning {
		h.Change("messages", llm.Added, "the provider needs reasoning_content on every reply, if only an empty one")
		next.ReasoningContent = new("")
	}
	h.out = append(h.out, next)
}

// joined returns a reply's text as one block, with the message's last cache mark, and then its native blocks.
func joined(said []llm.Block, m llm.Message) []llm.Block {
	text := llm.Text(llm.Message{Content: said}.Text())
	for _, b := range m.Content {
		text.Cache = cmp.Or(b.Cache, text.Cache)
	}
	return append([]llm.Block{text}, slices.DeleteFunc(said, func(b llm.Block) bool { return b.Type != llm.BlockNative })...)
}

func (h *history) toolCall(b llm.Block, extra json.RawMessage, first bool) any {
	if !h.AsSent && nativeType(b) != customCall {
		b.Arguments = cmp.Or(b.Arguments, "{}")
	}
	if h.needsSignature && extra == nil && first {
		h.Change("messages", llm.Added, wire.UnsignedCallReason)
		extra = unsignedCall
	}
	return h.WithNative(newToolCall(b, extra), b.Native)
}

// setState puts the reasoning and the private state where their issuer had them.
func (m *message) setState(state messageState, reasoning string) {
	m.ReasoningDetails, m.ReasoningOpaque, m.ExtraContent = state.Details, state.Opaque, state.Extra
	switch state.Field {
	case fieldReasoningContent:
		m.ReasoningContent = &reasoning
	case fieldReasoning:
		m.Reasoning = &reasoning
	case fieldReasoningText:
		m.ReasoningText = &reasoning
	}
}
