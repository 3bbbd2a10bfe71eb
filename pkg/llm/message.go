package llm

import (
	"encoding/base64"
	"strings"
)

// Role says who a message is from. Tool results travel in user messages.
type Role string

// The roles. RoleSystem is for instructions in the middle of a conversation;
// the opening ones go in Request.System.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleSystem    Role = "system"
)

// Message is one entry of a conversation.
type Message struct {
	Role    Role    `json:"role"`
	Content []Block `json:"content"`
	Source  Source  `json:"source,omitzero"`
	ID      string  `json:"id,omitempty"`
	Native  Native  `json:"native,omitzero"`
}

// Source says where a message came from.
type Source struct {
	Kind        string       `json:"kind,omitempty"`     // "user", "tool" or "model"
	CallID      string       `json:"callId,omitempty"`   // the tool call that a result answers
	Provider    string       `json:"provider,omitempty"` // the route that answered
	Model       string       `json:"model,omitempty"`
	ReplayState *ReplayState `json:"replayState,omitempty"`
}

// BlockType says which of a Block's fields are in use.
type BlockType string

// The block types.
const (
	BlockText       BlockType = "text"
	BlockReasoning  BlockType = "reasoning"
	BlockImage      BlockType = "image"
	BlockDocument   BlockType = "document"
	BlockToolCall   BlockType = "tool-call"
	BlockToolResult BlockType = "tool-result"
	// BlockEmbedding answers a call with Options.Embed. Its Data is little-endian float32s; see Block.Vector.
	BlockEmbedding BlockType = "embedding"
	// BlockNative is a block that only its own dialect knows, such as a server tool's call or result.
	BlockNative BlockType = "native"
)

// CacheMark asks the provider to cache the prompt up to the marked place, for that long.
type CacheMark string

// The cache lifetimes.
const (
	Cache5m CacheMark = "5m"
	Cache1h CacheMark = "1h"
)

// Block is one piece of a message's content.
type Block struct {
	Type BlockType `json:"type"`

	// Text and reasoning.
	Text    string `json:"text,omitempty"`
	Refusal bool   `json:"refusal,omitempty"` // the text is the model's refusal to answer

	// An image is either MediaType and Data (base64), or a URL that the provider fetches.
	// So is a document, or else it is Text. It may have a Name.
	MediaType string `json:"mediaType,omitempty"`
	Data      string `json:"data,omitempty"`
	URL       string `json:"url,omitempty"`
	Detail    string `json:"detail,omitempty"` // "low" or "high", where the provider lets one choose

	// A tool call. Arguments is the model's own text, which may not be valid JSON.
	ID        string `json:"id,omitempty"`
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments,omitempty"`

	// A tool result.
	ToolCallID string  `json:"toolCallId,omitempty"`
	Content    []Block `json:"content,omitempty"`
	IsError    bool    `json:"isError,omitempty"`

	Cache CacheMark `json:"cache,omitempty"`
	// Native is the rest of the block, such as its citations, or all of a native block.
	Native Native `json:"native,omitzero"`
}

// MarshalJSON writes the fields that a block's type requires even when they are empty.
func (b Block) MarshalJSON() ([]byte, error) {
	return b.appendJSON(make([]byte, 0, 64+(len(b.Text)+len(b.Arguments))*9/8))
}

func (b *Block) appendJSON(dst []byte) ([]byte, error) {
	switch b.Type {
	case BlockText, BlockReasoning:
		dst = appendField(appendField(dst, `{"type":`, string(b.Type)), `,"text":`, b.Text)
	case BlockToolCall:
		dst = appendField(appendField(dst, `{"type":`, string(b.Type)), `,"id":`, b.ID)
		dst = appendField(appendField(dst, `,"name":`, b.Name), `,"arguments":`, b.Arguments)
	default:
		type fields Block
		return appendValue(dst, "", fields(*b))
	}
	if b.Refusal {
		dst = append(dst, `,"refusal":true`...)
	}
	if b.Cache != "" {
		dst = appendField(dst, `,"cache":`, string(b.Cache))
	}
	var err error
	if b.Native != (Native{}) {
		dst, err = appendValue(dst, `,"native":`, b.Native)
	}
	return append(dst, '}'), err
}

// Text returns a text block.
func Text(text string) Block { return Block{Type: BlockText, Text: text} }

// Image returns an image block, such as Image("image/png", bytes).
func Image(mediaType string, data []byte) Block {
	return Block{Type: BlockImage, MediaType: mediaType, Data: base64.StdEncoding.EncodeToString(data)}
}

// Document returns a document block, such as Document("application/pdf", bytes).
func Document(mediaType string, data []byte) Block {
	return Block{Type: BlockDocument, MediaType: mediaType, Data: base64.StdEncoding.EncodeToString(data)}
}

// User returns a user message.
func User(content ...Block) Message { return Message{Role: RoleUser, Content: content} }

// ToolResult returns the message that answers one tool call.
func ToolResult(callID string, content ...Block) Message {
	return User(Block{Type: BlockToolResult, ToolCallID: callID, Content: content})
}

// ToolError returns the message that tells the model that one tool call failed.
func ToolError(callID, text string) Message {
	return User(Block{Type: BlockToolResult, ToolCallID: callID, Content: []Block{Text(text)}, IsError: true})
}

// Text joins the message's text blocks.
func (m Message) Text() string { return m.join(BlockText) }

// Reasoning joins the message's reasoning blocks.
func (m Message) Reasoning() string { return m.join(BlockReasoning) }

// ToolCalls returns the calls that the message asks the client to run.
func (m Message) ToolCalls() []Block {
	var calls []Block
	for _, b := range m.Content {
		if b.Type == BlockToolCall {
			calls = append(calls, b)
		}
	}
	return calls
}

func (m Message) join(kind BlockType) string {
	var parts []string
	for _, b := range m.Content {
		if b.Type == kind {
			parts = append(parts, b.Text)
		}
	}
	return strings.Join(parts, "")
}
