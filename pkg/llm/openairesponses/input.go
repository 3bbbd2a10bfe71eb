package openairesponses

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type inputMessage struct {
	Type    string `json:"type"` // llama.cpp and Azure refuse a message without it
	Role    string `json:"role"`
	Content any    `json:"content"` // a string or parts
}

type callOutput struct {
	Type   string `json:"type"`
	CallID string `json:"call_id"`
	Output any    `json:"output"` // a string or parts
}

type part struct {
	Type     string  `json:"type"`
	Text     *string `json:"text,omitempty"`
	ImageURL string  `json:"image_url,omitempty"`
	Detail   string  `json:"detail,omitempty"`
	FileName string  `json:"filename,omitempty"`
	FileData string  `json:"file_data,omitempty"`
	FileURL  string  `json:"file_url,omitempty"`
}

// input is a history on its way into items.
type input struct {
	*wire.Translation
	systemRole string
	forms      map[string]toolForm
	callTypes  map[string]string // by call id
	items      []json.RawMessage
	// late holds the results that their client sent later than the log has them, by how many items are in place by then.
	late    map[int][]json.RawMessage
	inPlace int
}

// encodeInput returns a client's own instructions apart. Any other system prompt is the first item, which every server reads.
func encodeInput(t *wire.Translation, systemRole string) (instructions string, items []json.RawMessage) {
	in := &input{Translation: t, systemRole: systemRole, forms: formsOf(t.Tools), callTypes: map[string]string{}, late: map[int][]json.RawMessage{}}
	for i, m := range codec.SystemMessages(llm.OpenAIResponses, t.Instructions()) {
		if i == 0 && t.AsSent && m.Native == (llm.Native{}) {
			instructions = llm.Request{SystemBlocks: m.Content}.SystemText()
		} else {
			in.addMessage(m.Role, m.Content, m.Native)
		}
	}
	accepts := wire.PlainID
	if t.AsSent {
		accepts = func(m *llm.Message, id string) bool { return !byModel(*m) || wire.PlainID(m, id) }
	}
	for _, m := range t.Arrange(accepts) {
		if m.Role == llm.RoleAssistant {
			in.addReply(m)
			continue
		}
		results, others := wire.Partition(m.Content, llm.BlockToolResult)
		for _, result := range results {
			in.addResult(result)
		}
		if others != nil {
			in.addMessage(m.Role, others, m.Native)
		}
	}
	for _, due := range slices.Sorted(maps.Keys(in.late)) { // the history has been cut short
		in.items = append(in.items, in.late[due]...)
	}
	return instructions, in.items
}

func (in *input) add(item json.RawMessage) {
	in.inPlace++
	in.items = append(append(in.items, item), in.late[in.inPlace]...)
	delete(in.late, in.inPlace)
}

func (in *input) addMessage(role llm.Role, blocks []llm.Block, own llm.Native) {
	members := rawjson.Parse(own.In(llm.OpenAIResponses))
	if members.Get(itemMember) != nil {
		in.add(wholeOf(blocks[0]))
		return
	}
	named := inputMessage{messageItem, string(role), in.content(blocks, members.Take("content"))}
	if role == llm.RoleSystem {
		named.Role = in.systemRole
	}
	in.add(withMembers(named, members))
}

func withMembers(named any, members rawjson.Object) json.RawMessage {
	if len(members) == 0 {
		return rawjson.Marshal(named)
	}
	return rawjson.Merge(rawjson.Marshal(named), members.JSON())
}

func (in *input) addResult(result llm.Block) {
	members := rawjson.Parse(result.Native.In(llm.OpenAIResponses))
	later, _ := strconv.Atoi(string(members.Take(laterMember)))
	blocks := result.Content
	if !in.AsSent || result.IsError {
		_, blocks = wire.Partition(result.Content, llm.BlockText)
		if text := in.MarkedResultText(result); text != "" || blocks == nil {
			blocks = slices.Insert(blocks, 0, llm.Text(text))
		}
	}
	named := callOutput{cmp.Or(in.callTypes[result.ToolCallID], functionCall) + "_output", result.ToolCallID, in.content(blocks, members.Take("output"))}
	if item := withMembers(named, members); later > 0 {
		in.late[in.inPlace+later] = append(in.late[in.inPlace+later], item)
	} else {
		in.add(item)
	}
}

// content returns a string where that says it all, unless the client's spelling was an array.
func (in *input) content(blocks []llm.Block, spelling []byte) any {
	switch {
	case rawjson.Is(spelling, '['):
		blocks = slices.DeleteFunc(slices.Clone(blocks), isEmptyText)
	case len(blocks) == 0:
		return ""
	case len(blocks) == 1 && isPlainText(blocks[0]):
		return blocks[0].Text
	}
	parts := make([]any, len(blocks))
	for i, b := range blocks {
		if b.Type == llm.BlockNative {
			parts[i] = wholeOf(b)
		} else {
			parts[i] = in.WithNative(in.part(b), b.Native)
		}
	}
	return parts
}

func isPlainText(b llm.Block) bool {
	return b.Type == llm.BlockText && !rawjson.Present(b.Native.In(llm.OpenAIResponses))
}

func isEmptyText(b llm.Block) bool { return isPlainText(b) && b.Text == "" }

func (in *input) part(b llm.Block) part {
	if !in.AsSent {
		b = wire.Inline(in.DocumentAsText(b))
		b.Detail, b.Name = cmp.Or(b.Detail, "auto"), wire.FileName(b)
		if b.URL != "" {
			b.Name = ""
		}
	}
	switch {
	case b.Type == llm.BlockImage:
		return part{Type: "input_image", ImageURL: wire.MediaURL(b), Detail: b.Detail}
	case b.Type == llm.BlockDocument && b.URL != "":
		return part{Type: "input_file", FileName: b.Name, FileURL: b.URL}
	case b.Type == llm.BlockDocument && b.Data != "":
		return part{Type: "input_file", FileName: b.Name, FileData: wire.MediaURL(b)}
	default:
		return part{Type: "input_text", Text: &b.Text}
	}
}

// wholeOf returns a native block as it came. This dialect has no cache marks to bring up to date.
func wholeOf(b llm.Block) json.RawMessage { return rawjson.Overlay(b.Native.In(llm.OpenAIResponses)) }
