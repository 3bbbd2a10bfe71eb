package anthropic

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type message struct {
	Role    llm.Role `json:"role"`
	Content []any    `json:"content"`

	native llm.Native
}

// block is any content block that has a neutral form, in a request or a reply.
type block struct {
	Type      string          `json:"type"`
	Text      *string         `json:"text,omitempty"`
	Source    *source         `json:"source,omitempty"`
	Title     string          `json:"title,omitempty"`
	Thinking  *string         `json:"thinking,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
	ToolUseID string          `json:"tool_use_id,omitempty"`
	Content   []any           `json:"content,omitempty"`
	IsError   bool            `json:"is_error,omitempty"`
	blockState
}

// blockState is this dialect's replay state of a block.
type blockState struct {
	Signature *string `json:"signature,omitempty"`
	Data      string  `json:"data,omitempty"` // redacted thinking
	// Unfinished marks a server tool's call that was cut off. It never ran, and would be refused if it came back.
	Unfinished bool `json:"unfinished,omitempty"`

	// Format 1 kept these here, and server tools' blocks in wire.State.Before.
	Citations   []json.RawMessage `json:"citations,omitempty"`
	Caller      json.RawMessage   `json:"caller,omitempty"`
	ToolsetName string            `json:"toolset_name,omitempty"`
}

// messageState names the container whose code is waiting for a message's tool calls.
type messageState struct {
	Container string `json:"container"`
}

type source struct {
	Type      string `json:"type"`
	MediaType string `json:"media_type,omitempty"`
	Data      string `json:"data,omitempty"`
	URL       string `json:"url,omitempty"`
}

type history struct {
	*wire.Translation
	messages  []message
	container string
	// inUnsignedTurn says that the history ends inside a tool loop with no thinking of Anthropic's.
	inUnsignedTurn bool
}

var acceptedID = regexp.MustCompile(`^[\w-]+$`)

func encodeHistory(t *wire.Translation) *history {
	h := &history{Translation: t}
	accepts := wire.PlainID
	if t.AsSent {
		accepts = func(_ *llm.Message, id string) bool { return acceptedID.MatchString(id) }
	}
	var signed, foreign bool
	for _, m := range t.Arrange(accepts) {
		switch {
		case t.AsSent && rawjson.Member(m.Native.In(llm.Anthropic), "content") != nil:
			h.messages = append(h.messages, message{Role: m.Role, native: m.Native}) // it is empty
		case m.Role != llm.RoleAssistant:
			h.addInput(m)
		default:
			thought := h.addAssistant(m)
			inLoop := len(m.ToolCalls()) > 0
			signed = inLoop && (signed || thought)
			// A client's own loop is its own affair, unless another provider had a part in it.
			foreign = inLoop && (foreign || !t.AsSent || m.Source.Model != "" && m.Source.ReplayState == nil || hasReasoning(m) && !thought)
			if _, end := wire.Recall(m); !t.AsSent {
				h.container = wire.Read[messageState](end.Own).Container
			}
		}
	}
	h.inUnsignedTurn = foreign && !signed
	return h
}

func hasReasoning(m llm.Message) bool {
	return slices.ContainsFunc(m.Content, func(b llm.Block) bool { return b.Type == llm.BlockReasoning })
}

// add joins neighbours of one role, since the log holds each tool result as a message. One with native members stands alone.
func (h *history) add(role llm.Role, content []any, native llm.Native) {
	if n := len(h.messages); n > 0 && h.messages[n-1].Role == role && native.Dialect != llm.Anthropic {
		h.messages[n-1].Content = append(h.messages[n-1].Content, content...)
	} else if len(content) > 0 {
		h.messages = append(h.messages, message{role, content, native})
	}
}

func (h *history) encoded() []any {
	encoded := make([]any, len(h.messages))
	for i := range h.messages {
		encoded[i] = h.WithNative(&h.messages[i], h.messages[i].native)
	}
	return encoded
}

func (h *history) addInput(m llm.Message) {
	if m.Role == llm.RoleSystem && !h.AsSent {
		m.Content = []llm.Block{{Type: llm.BlockText, Text: h.Reminder(m), Cache: m.Content[len(m.Content)-1].Cache}}
		m.Role = llm.RoleUser
	}
	content := h.inputBlocks(m.Content)
	if content == nil {
		content = []any{&block{Type: "text", Text: new(h.Blank())}}
	}
	h.add(m.Role, content, m.Native)
}

// joinBlanks empties blank text blocks, which Anthropic refuses, and gives their space and mark to the text before.
func (h *history) joinBlanks(blocks []llm.Block) []llm.Block {
	isBlank := func(b llm.Block) bool { return b.Type == llm.BlockText && strings.TrimSpace(b.Text) == "" }
	if h.AsSent || !slices.ContainsFunc(blocks, isBlank) {
		return blocks
	}
	blocks = slices.Clone(blocks)
	var before *llm.Block
	for i, b := range blocks {
		if !isBlank(b) {
			before = &blocks[i]
			continue
		}
		h.Change("messages", llm.Dropped, "Anthropic refuses a text block that is blank")
		blocks[i] = llm.Block{}
		if before != nil && before.Type == llm.BlockText {
			before.Text += b.Text
			before.Cache = cmp.Or(b.Cache, before.Cache)
		}
	}
	return blocks
}

func (h *history) inputBlocks(blocks []llm.Block) []any {
	var content []any
	for _, b := range h.joinBlanks(blocks) {
		switch b.Type {
		case llm.BlockText:
			content = append(content, h.Marked(&block{Type: "text", Text: new(b.Text)}, b.Cache, b.Native))
		case llm.BlockImage, llm.BlockDocument:
			content = append(content, h.Marked(&block{Type: string(b.Type), Source: h.sourceOf(b), Title: b.Name}, b.Cache, b.Native))
		case llm.BlockToolResult:
			content = append(content, h.toolResult(b))
		case llm.BlockNative:
			content = append(content, h.Whole(b.Cache, b.Native))
		}
	}
	return content
}

func (h *history) sourceOf(b llm.Block) *source {
	if h.AsSent && b.Text != "" {
		return &source{Type: "text", MediaType: b.MediaType, Data: b.Text}
	}
	if !h.AsSent {
		b = wire.Inline(b)
		if text, plain := wire.PlainText(b); plain {
			return &source{Type: "text", MediaType: "text/plain", Data: text}
		}
	}
	if b.URL != "" {
		return &source{Type: "url", URL: b.URL}
	}
	return &source{Type: "base64", MediaType: b.MediaType, Data: b.Data}
}

func (h *history) toolResult(b llm.Block) any {
	if !h.AsSent { // a mark belongs on the result, not inside it
		b.Content = slices.Clone(b.Content)
		for i, inner := range b.Content {
			b.Cache, b.Content[i].Cache = cmp.Or(b.Cache, inner.Cache), ""
		}
	}
	result := &block{Type: "tool_result", ToolUseID: b.ToolCallID, IsError: b.IsError, Content: h.inputBlocks(b.Content)}
	if b.IsError && result.Content == nil && !h.AsSent {
		result.Content = []any{&block{Type: "text", Text: new(h.Blank())}} // an error may not be empty
	}
	return h.Marked(result, b.Cache, b.Native)
}

func (h *history) addAssistant(m llm.Message) (thought bool) {
	var content []any
	states, end := wire.Recall(m)
	endsInThinking, hasCalls := false, len(m.ToolCalls()) > 0
	for i, b := range h.joinBlanks(m.Content) {
		if rest, members, begins := codec.BegunMessage(llm.Anthropic, b.Native); begins {
			h.add(m.Role, content, m.Native)
			content, m.Native, b.Native = nil, members, rest
		}
		content = wire.AppendItems(content, states[i].Before)
		state := wire.Read[blockState](states[i].Own)
		encoded := &block{blockState: state}
		switch {
		case b.Type == "", state.Unfinished:
			continue
		case b.Type == llm.BlockNative:
			content, endsInThinking = append(content, h.Whole(b.Cache, b.Native)), false
			continue
		case b.Type == llm.BlockText:
			encoded.Type, encoded.Text = "text", new(b.Text)
		case b.Type == llm.BlockToolCall:
			encoded.Type, encoded.ID, encoded.Name, encoded.Input = "tool_use", b.ID, b.Name, h.Arguments(b)
		case state.Data != "":
			encoded.Type = "redacted_thinking"
		// Servers that imitate Anthropic sign nothing, yet want a tool loop's thinking back.
		case h.AsSent && states[i].Own != nil, state.Signature != nil && (*state.Signature != "" || hasCalls):
			encoded.Type, encoded.Thinking = "thinking", new(b.Text)
		default:
			h.DropReasoning()
			continue
		}
		content, endsInThinking = append(content, h.Marked(encoded, b.Cache, b.Native)), b.Type == llm.BlockReasoning
		thought = thought || endsInThinking
	}
	content = wire.AppendItems(content, end.Before)
	if endsInThinking && len(end.Before) == 0 && !h.AsSent {
		content = append(content, &block{Type: "text", Text: new(h.Blank())}) // a message may not end in thinking
	}
	h.add(m.Role, content, m.Native)
	return thought
}
