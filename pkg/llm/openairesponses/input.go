package openairesponses

import (
	"cmp"
	"slices"

	"github.com/goccy/go-json"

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
}

func encodeInput(req llm.Request, systemRole string) []any {
	input := make([]any, 0, len(req.Messages)+1)
	if req.System != "" {
		input = append(input, inputItem{Role: systemRole, Content: req.System})
	}
	callTypes := map[string]string{}
	for _, m := range wire.Arrange(req.Messages, wire.PlainID) {
		switch {
		case m.Role == llm.RoleAssistant:
			input = appendAssistant(input, m, callTypes)
		case m.Role == llm.RoleSystem:
			input = append(input, inputItem{Role: systemRole, Content: content(m.Content)})
		case m.Content[0].Type != llm.BlockToolResult:
			input = append(input, inputItem{Role: "user", Content: content(m.Content)})
		default:
			for _, result := range m.Content {
				blocks := wire.ResultImages(result)
				if text := wire.MarkedResultText(result); text != "" || blocks == nil {
					blocks = slices.Insert(blocks, 0, llm.Text(text))
				}
				kind := cmp.Or(callTypes[result.ToolCallID], functionCall) + "_output"
				input = append(input, inputItem{itemState: itemState{Type: kind}, CallID: result.ToolCallID, Output: content(blocks)})
			}
		}
	}
	return input
}

func content(blocks []llm.Block) any {
	if len(blocks) == 1 && blocks[0].Type == llm.BlockText {
		return blocks[0].Text
	}
	parts := make([]part, len(blocks))
	for i, b := range blocks {
		parts[i] = part{Type: "input_text", Text: &blocks[i].Text}
		if b.Type == llm.BlockImage {
			parts[i] = part{Type: "input_image", ImageURL: wire.ImageURL(b), Detail: cmp.Or(b.Detail, "auto")}
		}
	}
	return parts
}

func appendAssistant(input []any, m llm.Message, callTypes map[string]string) []any {
	states, end := wire.Recall(m)
	// An item with an id must come with the items around it, ids and all. A server
	// tool's item needs its id; without one, the message is safer with none.
	withIDs := len(end.Before) > 0 || slices.ContainsFunc(states, func(s wire.State) bool { return len(s.Before) > 0 })
	for i, b := range m.Content {
		input = wire.AppendItems(input, states[i].Before)
		if b.Type == llm.BlockReasoning {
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
	if !withID && wire.Present(item["encrypted_content"]) {
		delete(item, "id")
	}
	if !wire.Present(item["content"]) {
		delete(item, "content")
	}
	if !wire.Present(item["summary"]) {
		item["summary"] = json.RawMessage("[]")
	}
	return append(input, item)
}
