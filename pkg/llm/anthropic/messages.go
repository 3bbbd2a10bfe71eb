package anthropic

import (
	"cmp"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type message struct {
	Role    llm.Role `json:"role"`
	Content []any    `json:"content"` // each a *block, or a server's block as it came
}

type block struct {
	Type      string          `json:"type"`
	Text      string          `json:"text,omitempty"`
	Source    *imageSource    `json:"source,omitempty"`
	Thinking  *string         `json:"thinking,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
	ToolUseID string          `json:"tool_use_id,omitempty"`
	Content   []any           `json:"content,omitempty"`
	IsError   bool            `json:"is_error,omitempty"`
	blockState
	CacheControl *wire.CacheControl `json:"cache_control,omitempty"`
}

// blockState is what goes back with a block besides its content.
type blockState struct {
	Signature   *string           `json:"signature,omitempty"`
	Data        string            `json:"data,omitempty"` // redacted thinking
	Citations   []json.RawMessage `json:"citations,omitempty"`
	Caller      json.RawMessage   `json:"caller,omitempty"`
	ToolsetName string            `json:"toolset_name,omitempty"`
}

// messageState names the container whose code is waiting for a message's tool calls.
type messageState struct {
	Container string `json:"container"`
}

type imageSource struct {
	Type      string `json:"type"`
	MediaType string `json:"media_type,omitempty"`
	Data      string `json:"data,omitempty"`
	URL       string `json:"url,omitempty"`
}

type history struct {
	messages  []message
	container string
	// inUnsignedTurn says that the history ends inside a tool loop with no thinking of Anthropic's.
	inUnsignedTurn bool
}

func encodeHistory(messages []llm.Message) history {
	var h history
	inLoop, signed := false, false
	for _, m := range wire.Arrange(messages, wire.PlainID) {
		if m.Role != llm.RoleAssistant {
			h.add(llm.RoleUser, userContent(m))
			continue
		}
		content, thought := assistantContent(m)
		h.add(llm.RoleAssistant, content)
		inLoop = len(m.ToolCalls()) > 0
		signed = inLoop && (signed || thought)
		_, end := wire.Recall(m)
		h.container = wire.Read[messageState](end.Own).Container
	}
	h.inUnsignedTurn = inLoop && !signed
	return h
}

func (h *history) add(role llm.Role, content []any) {
	if n := len(h.messages); n > 0 && h.messages[n-1].Role == role {
		h.messages[n-1].Content = append(h.messages[n-1].Content, content...)
	} else if len(content) > 0 {
		h.messages = append(h.messages, message{role, content})
	}
}

// appendText leaves out blank blocks, which Anthropic refuses. Their space goes to the text before.
func appendText(content []any, b llm.Block, state blockState) []any {
	if strings.TrimSpace(b.Text) != "" {
		return append(content, &block{Type: "text", Text: b.Text, blockState: state, CacheControl: wire.Cache(b.Cache)})
	}
	if last := lastBlock(content); last.Type == "text" {
		last.Text += b.Text
		last.CacheControl = cmp.Or(wire.Cache(b.Cache), last.CacheControl)
	}
	return content
}

func lastBlock(content []any) *block {
	if len(content) > 0 {
		if last, ok := content[len(content)-1].(*block); ok {
			return last
		}
	}
	return &block{}
}

func userContent(m llm.Message) []any {
	if m.Role == llm.RoleSystem {
		return []any{&block{Type: "text", Text: wire.Reminder(m.Text()), CacheControl: wire.Cache(m.Content[len(m.Content)-1].Cache)}}
	}
	if content := inputBlocks(m.Content); content != nil {
		return content
	}
	return []any{&block{Type: "text", Text: wire.Blank}}
}

func inputBlocks(blocks []llm.Block) []any {
	var content []any
	for _, b := range blocks {
		switch b.Type {
		case llm.BlockImage:
			b = wire.Inline(b)
			source := &imageSource{Type: "url", URL: b.URL}
			if b.URL == "" {
				source = &imageSource{Type: "base64", MediaType: b.MediaType, Data: b.Data}
			}
			content = append(content, &block{Type: "image", Source: source, CacheControl: wire.Cache(b.Cache)})
		case llm.BlockToolResult:
			content = append(content, toolResult(b))
		default:
			content = appendText(content, b, blockState{})
		}
	}
	return content
}

func toolResult(b llm.Block) *block {
	result := &block{Type: "tool_result", ToolUseID: b.ToolCallID, IsError: b.IsError, Content: inputBlocks(b.Content), CacheControl: wire.Cache(b.Cache)}
	// A mark belongs on the result, not inside it.
	for _, inner := range result.Content {
		inner := inner.(*block)
		result.CacheControl, inner.CacheControl = cmp.Or(result.CacheControl, inner.CacheControl), nil
	}
	if b.IsError && result.Content == nil {
		result.Content = []any{&block{Type: "text", Text: wire.Blank}} // an error may not be empty
	}
	return result
}

func assistantContent(m llm.Message) (content []any, thought bool) {
	states, end := wire.Recall(m)
	hasCalls := len(m.ToolCalls()) > 0
	for i, b := range m.Content {
		content = wire.AppendItems(content, states[i].Before)
		state := wire.Read[blockState](states[i].Own)
		switch {
		case b.Type == llm.BlockText:
			content = appendText(content, b, state)
		case b.Type == llm.BlockToolCall:
			content = append(content, &block{
				Type: "tool_use", ID: b.ID, Name: b.Name, Input: wire.ArgumentsObject(b.Arguments),
				blockState: state, CacheControl: wire.Cache(b.Cache),
			})
		case state.Data != "":
			content, thought = append(content, &block{Type: "redacted_thinking", blockState: state}), true
		// Servers that imitate Anthropic sign nothing, yet want a tool loop's thinking back.
		case state.Signature != nil && (*state.Signature != "" || hasCalls):
			content, thought = append(content, &block{Type: "thinking", Thinking: &b.Text, blockState: state}), true
		}
	}
	content = wire.AppendItems(content, end.Before)
	if strings.HasSuffix(lastBlock(content).Type, "thinking") {
		content = append(content, &block{Type: "text", Text: wire.Blank}) // a message may not end in thinking
	}
	return content, thought
}
