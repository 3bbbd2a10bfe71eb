package openairesponses

import (
	"cmp"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// inputItem is any item but a server tool's, which goes back as it came.
type inputItem struct {
	itemState
	Role      string  `json:"role,omitempty"`
	Status    string  `json:"status,omitempty"`
	Content   any     `json:"content,omitempty"` // a string or parts
	CallID    string  `json:"call_id,omitempty"`
	Name      string  `json:"name,omitempty"`
	Arguments string  `json:"arguments,omitempty"`
	Input     *string `json:"input,omitempty"`
	Output    any     `json:"output,omitempty"` // a string or parts
}

// itemState is what goes back with an item besides its content.
type itemState struct {
	Type      string          `json:"type,omitempty"`
	ID        string          `json:"id,omitempty"`
	Phase     string          `json:"phase,omitempty"`
	Namespace string          `json:"namespace,omitempty"`
	Caller    json.RawMessage `json:"caller,omitempty"`
}

type part struct {
	Type        string          `json:"type"`
	Text        *string         `json:"text,omitempty"`
	Annotations json.RawMessage `json:"annotations,omitempty"`
	ImageURL    string          `json:"image_url,omitempty"`
	Detail      string          `json:"detail,omitempty"`
	FileName    string          `json:"filename,omitempty"`
	FileData    string          `json:"file_data,omitempty"`
	FileURL     string          `json:"file_url,omitempty"`
}

func encodeInput(t *wire.Translation, systemRole string) []any {
	input := make([]any, 0, len(t.Messages)+1)
	if system := t.Instructions(); len(system) > 0 {
		input = append(input, inputItem{Role: systemRole, Content: content(t, system)})
	}
	callTypes := map[string]string{}
	for _, m := range t.Arrange(wire.PlainID) {
		switch {
		case m.Role == llm.RoleAssistant:
			input = appendAssistant(t, input, m, callTypes)
		case m.Role == llm.RoleSystem:
			input = append(input, inputItem{Role: systemRole, Content: content(t, m.Content)})
		case m.Content[0].Type != llm.BlockToolResult:
			input = append(input, inputItem{Role: "user", Content: content(t, m.Content)})
		default:
			for _, result := range m.Content {
				blocks := wire.ResultMedia(result)
				if text := t.MarkedResultText(result); text != "" || blocks == nil {
					blocks = slices.Insert(blocks, 0, llm.Text(text))
				}
				kind := cmp.Or(callTypes[result.ToolCallID], functionCall) + "_output"
				input = append(input, inputItem{itemState: itemState{Type: kind}, CallID: result.ToolCallID, Output: content(t, blocks)})
			}
		}
	}
	return input
}

func content(t *wire.Translation, blocks []llm.Block) any {
	if len(blocks) == 1 && blocks[0].Type == llm.BlockText && blocks[0].Native.Dialect != llm.OpenAIResponses {
		return blocks[0].Text
	}
	parts := make([]any, len(blocks))
	for i, b := range blocks {
		parts[i] = t.WithNative(encodePart(wire.Inline(t.DocumentAsText(b))), b.Native)
	}
	return parts
}

func encodePart(b llm.Block) any {
	switch {
	case b.Type == llm.BlockNative:
		return struct{}{}
	case b.Type == llm.BlockImage:
		return part{Type: "input_image", ImageURL: wire.MediaURL(b), Detail: cmp.Or(b.Detail, "auto")}
	case b.Type == llm.BlockDocument && b.URL != "":
		return part{Type: "input_file", FileURL: b.URL}
	case b.Type == llm.BlockDocument:
		return part{Type: "input_file", FileName: wire.FileName(b), FileData: wire.MediaURL(b)}
	default:
		return part{Type: "input_text", Text: &b.Text}
	}
}

func appendAssistant(t *wire.Translation, input []any, m llm.Message, callTypes map[string]string) []any {
	states, end := wire.Recall(m)
	// An item with an id must come with the items around it, ids and all. A server
	// tool's item needs its id; without one, the message is safer with none.
	withIDs := len(end.Before) > 0 || slices.ContainsFunc(states, func(s wire.State) bool { return len(s.Before) > 0 })
	for i, b := range m.Content {
		input = wire.AppendItems(input, states[i].Before)
		if b.Type == llm.BlockNative {
			input = append(input, t.Whole("", b.Native))
			continue
		}
		if b.Type == llm.BlockReasoning {
			if states[i].Own == nil {
				t.DropReasoning()
			}
			input = appendReasoning(input, states[i].Own, withIDs)
			continue
		}
		item := inputItem{itemState: wire.Read[itemState](states[i].Own)}
		if !withIDs {
			item.ID = ""
		}
		switch {
		case b.Type == llm.BlockToolCall:
			item.Type, item.CallID, item.Name = cmp.Or(item.Type, functionCall), b.ID, b.Name
			if callTypes[b.ID] = item.Type; item.Type == customCall {
				item.Input = &b.Arguments
			} else {
				item.Arguments = cmp.Or(b.Arguments, "{}")
			}
		case b.Text == "":
			continue
		case item.ID == "":
			item.Role, item.Content = "assistant", b.Text
		default:
			item.Role, item.Status = "assistant", "completed"
			item.Content = []part{{Type: "output_text", Text: &b.Text, Annotations: json.RawMessage("[]")}}
		}
		input = append(input, item)
	}
	return wire.AppendItems(input, end.Before)
}

func appendReasoning(input []any, own json.RawMessage, withID bool) []any {
	item := wire.Read[wire.Object](own)
	if item == nil {
		return input
	}
	delete(item, "status")
	if !withID && rawjson.Present(item["encrypted_content"]) {
		delete(item, "id")
	}
	if !rawjson.Present(item["content"]) {
		delete(item, "content")
	}
	if !rawjson.Present(item["summary"]) {
		item["summary"] = json.RawMessage("[]")
	}
	return append(input, item)
}
