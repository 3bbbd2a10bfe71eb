package gemini

import (
	"cmp"
	"path"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type content struct {
	Role  string `json:"role"`
	Parts []any  `json:"parts"` // each a part, or a server's part as it came
}

type part struct {
	Text             string    `json:"text,omitempty"`
	Thought          bool      `json:"thought,omitempty"`
	InlineData       *media    `json:"inlineData,omitempty"`
	FileData         *media    `json:"fileData,omitempty"`
	FunctionCall     *function `json:"functionCall,omitempty"`
	FunctionResponse *function `json:"functionResponse,omitempty"`
	ThoughtSignature string    `json:"thoughtSignature,omitempty"`
}

type media struct {
	MIMEType string `json:"mimeType"`
	Data     string `json:"data,omitempty"`
	FileURI  string `json:"fileUri,omitempty"`
}

type function struct {
	ID       string          `json:"id,omitempty"`
	Name     string          `json:"name"`
	Args     json.RawMessage `json:"args,omitempty"`
	Response *outcome        `json:"response,omitempty"`
}

type outcome struct {
	Output *string `json:"output,omitempty"`
	Error  *string `json:"error,omitempty"`
}

type history struct {
	*wire.Translation
	signAll bool // the model refuses a step whose first call has no signature
	noIDs   bool // Vertex pairs calls and results by their order
}

func (h history) encode() ([]content, error) {
	var contents []content
	apart := false // a turn of function responses must hold nothing else
	add := func(role string, parts []any, alone bool) {
		if n := len(contents); n > 0 && contents[n-1].Role == role && !apart {
			contents[n-1].Parts = append(contents[n-1].Parts, parts...)
		} else if len(parts) > 0 {
			contents, apart = append(contents, content{role, parts}), alone
		}
	}
	for _, m := range h.Arrange(func(*llm.Message, string) bool { return true }) {
		switch {
		case m.Role == llm.RoleAssistant:
			add("model", h.modelParts(m), false)
		case m.Role == llm.RoleSystem:
			add("user", []any{part{Text: h.Reminder(m)}}, false)
		case m.Content[0].Type != llm.BlockToolResult:
			add("user", h.userParts(m.Content), false)
		default:
			responses, err := h.responses(m.Content)
			if err != nil {
				return nil, err
			}
			add("user", responses, true)
			if media := h.MediaAfterResults(m.Content); media != nil {
				add("user", h.userParts(media), false)
			}
		}
	}
	return contents, nil
}

func (h history) id(id string) string {
	if h.noIDs || strings.HasPrefix(id, wire.MadeUpPrefix) {
		return ""
	}
	return id
}

func (h history) responses(results []llm.Block) ([]any, error) {
	parts := make([]any, len(results))
	for i, b := range results {
		if b.Name == "" {
			return nil, llm.Unsupported("messages", "the tool result for %q answers no call, and the gemini dialect needs the call's name", b.ToolCallID)
		}
		response := &outcome{Output: new(wire.ResultText(b))}
		if b.IsError {
			response = &outcome{Error: response.Output}
		}
		parts[i] = part{FunctionResponse: &function{ID: h.id(b.ToolCallID), Name: b.Name, Response: response}}
	}
	return parts, nil
}

func (h history) userParts(blocks []llm.Block) []any {
	var parts []any
	for _, b := range blocks {
		var named part
		switch b = wire.Inline(h.DocumentAsText(b)); {
		case b.Type == llm.BlockNative:
		case b.Type == llm.BlockText && b.Text == "":
			continue
		case b.Type == llm.BlockText:
			named.Text = b.Text
		case b.URL == "":
			named.InlineData = &media{MIMEType: b.MediaType, Data: b.Data}
		case b.Type == llm.BlockDocument:
			named.FileData = &media{MIMEType: cmp.Or(b.MediaType, "application/pdf"), FileURI: b.URL}
		default:
			named.FileData = &media{MIMEType: cmp.Or(b.MediaType, guessMediaType(b.URL)), FileURI: b.URL}
		}
		parts = append(parts, h.WithNative(named, b.Native))
	}
	if parts == nil {
		return []any{part{Text: h.Blank()}}
	}
	return parts
}

// guessMediaType does not ask the system's table, so that every caller sends the same bytes.
func guessMediaType(address string) string {
	address, _, _ = strings.Cut(address, "?")
	switch extension := strings.ToLower(path.Ext(address)); extension {
	case ".png", ".webp", ".gif", ".heic", ".heif":
		return "image/" + extension[1:]
	default:
		return "image/jpeg"
	}
}

func (h history) modelParts(m llm.Message) []any {
	var parts []any
	states, end := wire.Recall(m)
	firstCall := true
	for i, b := range m.Content {
		parts = wire.AppendItems(parts, states[i].Before)
		signature := wire.Read[string](states[i].Own)
		switch {
		case b.Type == llm.BlockToolCall:
			if firstCall && h.signAll && signature == "" {
				h.Change("messages", llm.Added, wire.UnsignedCallReason)
				signature = wire.UnsignedCall
			}
			firstCall = false
			call := &function{ID: h.id(b.ID), Name: b.Name, Args: h.Arguments(b)}
			parts = append(parts, part{FunctionCall: call, ThoughtSignature: signature})
		case b.Text != "" && (b.Type == llm.BlockText || signature != ""):
			parts = append(parts, part{Text: b.Text, Thought: b.Type == llm.BlockReasoning, ThoughtSignature: signature})
		case b.Type == llm.BlockNative:
			parts = append(parts, h.Whole("", b.Native))
		case b.Type == llm.BlockReasoning && m.Source.ReplayState == nil:
			h.DropReasoning()
		}
	}
	return wire.AppendItems(parts, end.Before)
}
