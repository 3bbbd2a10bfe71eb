package openairesponses

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

const (
	// itemMember marks a message whose one block is a whole item, and not a part of a message.
	itemMember = "llmbus:item"
	// laterMember says how many items later a client sent a result. The log has each straight after its call's reply.
	laterMember = "llmbus:later"
)

// turn is a message, and the results that answer it.
type turn struct {
	message llm.Message
	reply   []replyItem // in the place of message: the items that make up an assistant's
	results []llm.Message
	end     int // how many items were in place at its end
}

// inputReader gathers a request's items into messages.
type inputReader struct {
	forms   map[string]toolForm
	store   Store
	turns   []*turn             // the first has only the results of an earlier response's calls
	calls   map[string]madeCall // by call id
	inPlace int
}

type madeCall struct {
	turn     *turn
	itemType string
}

func readInput(f *codec.Fields, forms map[string]toolForm, store Store) (messages []llm.Message) {
	if rawjson.Is(f.Rest.Get("input"), '"') {
		return []llm.Message{llm.User(llm.Text(rawjson.String(f.Rest.Take("input"))))}
	}
	r := inputReader{forms: forms, store: store, turns: []*turn{{}}, calls: map[string]madeCall{}}
	f.Each("input", r.read)
	if f.Err != nil {
		return nil
	}
	for _, t := range r.turns {
		if t.reply != nil {
			t.message = replyOf(t.reply)
		}
		if t.message.Content != nil {
			messages = append(messages, t.message)
		}
		messages = append(messages, t.results...)
	}
	return messages
}

func (r *inputReader) read(f *codec.Fields) {
	if itemType := f.Peek("type"); itemType == "item_reference" || itemType == "" && !f.Has("role") && f.Has("id") {
		r.readReference(f)
	} else {
		r.readItem(f)
	}
}

func (r *inputReader) readItem(f *codec.Fields) {
	itemType, role := f.Peek("type"), f.Peek("role")
	switch {
	case itemType == functionCall+"_output", itemType == customCall+"_output":
		r.readResult(f)
	case role == "assistant" || role == "" && isOutputItem(f):
		r.readReplyItem(f)
	case itemType == "" || itemType == messageItem:
		r.begin(&turn{message: readMessage(f)})
	default:
		whole := llm.Message{Role: llm.RoleUser, Content: []llm.Block{{Type: llm.BlockNative, Native: native(f.Raw)}}}
		whole.Native = native([]byte(`{"` + itemMember + `":true}`))
		r.begin(&turn{message: whole})
	}
	if tools := f.Rest.Get("tools"); tools != nil { // an item may declare tools, and a tool may hold a credential
		f.Check("tools", llm.Request{Tools: []llm.Tool{{Type: itemType, Native: native([]byte(`{"tools":` + string(tools) + `}`))}}}.CheckStorable())
	}
}

// isOutputItem reports whether an item with no role is part of a reply, which another provider can do without.
// A client's answer to a tool is not, and nor is a compaction, which stands for the conversation before it.
func isOutputItem(f *codec.Fields) bool {
	itemType := f.Peek("type")
	answers := strings.HasSuffix(itemType, "_output") || strings.HasSuffix(itemType, "_response")
	return itemType != "" && itemType != messageItem && !strings.Contains(itemType, "compaction") && (!answers || f.Peek("execution") == "server")
}

func (r *inputReader) begin(t *turn) {
	r.inPlace++
	t.end, r.turns = r.inPlace, append(r.turns, t)
}

func (r *inputReader) readReference(f *codec.Fields) {
	if r.store == nil {
		f.Check("id", errNoStore)
		return
	}
	item, err := r.store.Item(f.Peek("id"))
	if err == nil {
		found := codec.ReadFields(item)
		r.readItem(found)
		err = found.Err
	}
	f.Check("id", err)
}

func (r *inputReader) readReplyItem(f *codec.Fields) {
	item := readReplyItem(f, r.forms)
	t := r.turns[len(r.turns)-1]
	if t.reply == nil || t.results != nil {
		t = &turn{}
		r.turns = append(r.turns, t)
	}
	r.inPlace++
	t.reply, t.end = append(t.reply, item), r.inPlace
	if item.block.Type == llm.BlockToolCall {
		r.calls[item.block.ID] = madeCall{t, f.Peek("type")}
	}
}

func (r *inputReader) readResult(f *codec.Fields) {
	var id string
	if !f.Take("call_id", &id) {
		f.Check("call_id", errMissing)
	}
	call, known := r.calls[id]
	if !known || f.Peek("type") == call.itemType+"_output" {
		f.Rest.Take("type")
	}
	result := llm.ToolResult(id, readContent(f, "output")...)
	t := cmp.Or(call.turn, r.turns[0])
	if later := r.inPlace - t.end; later > 0 {
		f.Rest.Set(laterMember, strconv.AppendInt(nil, int64(later), 10))
	} else {
		r.inPlace++
		t.end = r.inPlace
	}
	dropOwnID(&f.Rest)
	result.Content[0].Native = native(f.Leftover())
	t.results = append(t.results, result)
}

func readMessage(f *codec.Fields) llm.Message {
	m := llm.Message{Role: llm.RoleSystem, Content: readContent(f, "content")}
	switch role := f.Peek("role"); role {
	case "user":
		m.Role = llm.RoleUser
		f.Rest.Take("role")
	case "system", "developer": // the role stays native, since the encoder would choose one by the model
	default:
		f.Check("role", fmt.Errorf("%.40q is not supported: want system, developer, user or assistant", role))
	}
	if m.Content == nil {
		m.Content = []llm.Block{llm.Text("")}
	}
	typed := f.Rest.Take("type") != nil
	dropOwnID(&f.Rest)
	members := rawjson.Parse(f.Leftover())
	if !typed {
		members.Add("type", []byte("null")) // which removes the encoder's
	}
	m.Native = native(members.JSONOrNil())
	f.Err = cmp.Or(f.Err, m.Validate())
	return m
}

// readContent takes a string or an array of parts. If the encoder would write a string for that array, an empty one stays native.
func readContent(f *codec.Fields, name string) []llm.Block {
	value := f.Rest.Get(name)
	if value == nil {
		f.Check(name, errMissing)
	}
	blocks := f.Content(name, readPart)
	f.Rest.Take(name)
	if rawjson.Is(value, '[') && (len(blocks) == 0 || len(blocks) == 1 && isPlainText(blocks[0])) {
		f.Rest.Set(name, []byte("[]"))
	}
	return blocks
}

func readPart(f *codec.Fields) (b llm.Block) {
	switch kind := f.Peek("type"); {
	case kind == "input_text", kind == outputText, kind == "text":
		b.Type = llm.BlockText
		if kind == "input_text" {
			f.Rest.Take("type")
		}
		if !f.TakeIfSet("text", &b.Text) && !f.Has("text") {
			f.Check("text", errMissing)
		}
	case kind == "input_image" && f.Peek("image_url") != "":
		f.Rest.Take("type")
		f.Take("image_url", &b.URL)
		f.TakeOneOf("detail", &b.Detail, "low", "high")
		b.Type = llm.BlockImage
		b = wire.Inline(b)
	case kind == "input_file":
		if b = readFile(f); b.Type != llm.BlockDocument {
			return b
		}
	case kind == "":
		f.Check("type", errMissing)
	default:
		return llm.Block{Type: llm.BlockNative, Native: native(f.Raw)}
	}
	b.Native = native(f.Leftover())
	return b
}

// readFile returns a native block for a file that has neither its data nor a URL, but only an id at the provider.
func readFile(f *codec.Fields) llm.Block {
	b := wire.Inline(llm.Block{Type: llm.BlockDocument, URL: f.Peek("file_data")})
	switch {
	case b.Data != "":
		f.Rest.Take("file_data")
	case f.Peek("file_url") != "":
		f.Take("file_url", &b.URL)
	default:
		return llm.Block{Type: llm.BlockNative, Native: native(f.Raw)}
	}
	f.Rest.Take("type")
	f.TakeIfSet("filename", &b.Name)
	return b
}
