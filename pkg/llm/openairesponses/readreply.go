package openairesponses

import (
	"cmp"
	"errors"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// issuerMember is added to an item that was found by reference, whose issuer the log knows.
const issuerMember = "llmbus:issuer"

var untagged = codec.Untagged(llm.OpenAIResponses, "")

// replyItem is an item of an earlier reply, as its client sent it back.
type replyItem struct {
	block  llm.Block
	issuer string // of own, or of a native block
	own    []byte
	// spelling is the block's Native for as long as it has no state.
	spelling rawjson.Object
	freeform bool
}

func readReplyItem(f *codec.Fields, forms map[string]toolForm) replyItem {
	members := rawjson.Parse(f.Raw)
	it := replyItem{issuer: cmp.Or(rawjson.String(members.Take(issuerMember)), untagged)}
	ours := dropOwnID(&members)
	raw := members.JSON()
	switch kindOf(cmp.Or(f.Peek("type"), messageItem), f.Peek("call_id")) {
	case llm.BlockReasoning:
		it.block, it.own = llm.Block{Type: llm.BlockReasoning, Text: reasoningOf(raw)}, rawjson.Compact(raw)
		if issuer, own, wrapped := codec.Unwrap(f.Peek("encrypted_content")); wrapped || ours {
			it.issuer, it.own = issuer, own
		}
	case llm.BlockText:
		if content := f.Rest.Get("content"); !rawjson.Is(content, '"') && !rawjson.Is(content, '[') {
			f.Check("content", errors.New("want a string or an array"))
		}
		it.readMessage(raw, ours)
	case llm.BlockToolCall:
		it.readCall(f, raw, forms)
	default:
		it.block = llm.Block{Type: llm.BlockNative, Native: native(raw)}
	}
	return it
}

// readMessage gives the item state only if it has more than its text, so that another provider's reply comes back as it is stored.
func (it *replyItem) readMessage(raw []byte, ours bool) {
	var skeleton rawjson.Object
	it.block, skeleton = splitMessage(raw)
	if ours && it.block.Native == (llm.Native{}) {
		skeleton.Take("content")
	}
	content := skeleton.Get("content")
	plainPart := `[{"type":"` + outputText + `","` + lengthPrefix + `text":` + string(rawjson.Marshal(len(it.block.Text))) + `}]`
	plain := !rawjson.Present(content) || it.block.Text != "" && rawjson.Equal(content, []byte(plainPart))
	if !plain || hasOtherMembers(skeleton, "type", "role", "content") {
		it.own = rawjson.Compact(skeleton.JSON())
	}
	if skeleton.Get("type") == nil {
		it.spelling.Add("type", []byte("null"))
		if it.own != nil {
			it.own = rawjson.Overlay(it.own, it.spelling.JSON())
		}
	}
	if rawjson.Is(content, '[') {
		it.spelling.Add("content", []byte("[]"))
	}
}

func (it *replyItem) readCall(f *codec.Fields, raw []byte, forms map[string]toolForm) {
	itemType := f.Peek("type")
	it.block.Type, it.freeform = llm.BlockToolCall, itemType == customCall
	f.Take("call_id", &it.block.ID)
	f.Take("name", &it.block.Name)
	f.Take(argumentsMember[itemType], &it.block.Arguments)
	f.Err = cmp.Or(f.Err, llm.Message{Role: llm.RoleAssistant, Content: []llm.Block{it.block}}.Validate())
	if skeleton := callSkeleton(raw); hasOtherMembers(skeleton, "type") {
		it.own = rawjson.Compact(skeleton.JSON())
	}
	if itemType != forms[it.block.Name].callType() {
		it.spelling.Add("type", rawjson.Quote(itemType))
	}
}

func hasOtherMembers(o rawjson.Object, known ...string) bool {
	for name, value := range rawjson.Members(o.JSON()) {
		if string(value) != "null" && !slices.Contains(known, string(name)) {
			return true
		}
	}
	return false
}

// replyOf makes one message of a reply's items. A message has one issuer, and one that is known outranks the client's word.
func replyOf(items []replyItem) llm.Message {
	m := llm.Message{Role: llm.RoleAssistant}
	var issuer string
	for _, it := range items {
		if (it.own != nil || it.block.Type == llm.BlockNative) && (issuer == "" || issuer == untagged) {
			issuer = it.issuer
		}
	}
	states := make([]json.RawMessage, len(items))
	for i, it := range items {
		switch {
		case it.own != nil && (it.issuer == issuer || it.issuer == untagged && codec.IssuedIn(issuer, llm.OpenAIResponses)):
			states[i] = it.own
		case it.block.Type != llm.BlockNative:
			it.block.Native = native(it.spelling.JSONOrNil())
			if it.freeform {
				it.block.Arguments = llm.FreeformArguments(it.block.Arguments)
			}
		}
		m.Content = append(m.Content, it.block)
	}
	if issuer != "" {
		m.Source.ReplayState = wire.Carried(issuer, states, nil)
	}
	if issuer != "" && issuer != untagged {
		m.Source.Kind = "model"
	}
	return m
}
