package openairesponses

import (
	"errors"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// The types of item that are blocks. Any other is the server's own, and becomes replay state.
const (
	messageItem   = "message"
	reasoningItem = "reasoning"
	functionCall  = "function_call"
	customCall    = "custom_tool_call"
)

var blockKinds = map[string]llm.BlockType{
	messageItem: llm.BlockText, reasoningItem: llm.BlockReasoning, functionCall: llm.BlockToolCall, customCall: llm.BlockToolCall,
}

type itemFields struct {
	itemState
	CallID    string     `json:"call_id"`
	Name      string     `json:"name"`
	Arguments wire.Text  `json:"arguments"`
	Input     wire.Text  `json:"input"`
	Encrypted string     `json:"encrypted_content"`
	Summary   []textPart `json:"summary"`
	Content   []textPart `json:"content"`

	raw json.RawMessage
}

type textPart struct {
	Text        wire.Text       `json:"text"`
	Refusal     wire.Text       `json:"refusal"`
	Annotations json.RawMessage `json:"annotations"`
}

func parseItem(raw json.RawMessage) (*itemFields, error) {
	fields := &itemFields{itemState: wire.Read[itemState](raw), raw: raw}
	if fields.Type == "" {
		return nil, errors.New("an output item has no type")
	}
	if _, visible := blockKinds[fields.Type]; !visible {
		return fields, nil
	}
	return fields, json.Unmarshal(raw, fields)
}

func (f *itemFields) text() wire.Text {
	parts := f.Content
	if len(parts) == 0 {
		parts = f.Summary
	}
	var text strings.Builder
	for _, p := range parts {
		text.WriteString(string(p.Text + p.Refusal))
	}
	return wire.Text(text.String()) + f.Arguments + f.Input
}

// item is an output item on its way in.
type item struct {
	reply     *wire.Reply
	kind      string
	block     *wire.Block // nil for the server's own
	opening   *itemFields // as it was announced, if it was
	callID    string
	done      bool
	encrypted bool
}

func newItem(reply *wire.Reply, f *itemFields) *item {
	it := &item{reply: reply, kind: f.Type}
	// xAI lists the searches that it runs itself as calls, and only their ids tell.
	if blockKind, visible := blockKinds[f.Type]; visible && !strings.HasPrefix(f.CallID, "xs_call") {
		it.block = reply.Open(blockKind)
	}
	return it
}

func (it *item) announce(f *itemFields) {
	it.reply.Spend(len(f.raw))
	it.opening = f
	if it.block != nil && blockKinds[it.kind] == llm.BlockToolCall {
		it.block.Identify(f.CallID, f.Name)
	}
}

// complete adds whatever of the whole text the deltas have not brought.
func (it *item) complete(whole wire.Text) {
	if it.block == nil {
		return
	}
	if rest, ok := strings.CutPrefix(string(whole), it.block.Text()); ok {
		it.block.Append(wire.Text(rest))
	}
}

// describe gives a message's block its citations, and says whether it is a refusal.
func (it *item) describe(parts []textPart) {
	var annotations [][]byte
	for _, p := range parts {
		annotations = slices.AppendSeq(annotations, rawjson.Items(p.Annotations))
		if p.Refusal != "" {
			it.block.MarkRefusal()
		}
	}
	if annotations != nil {
		it.block.SetNative(slices.Concat([]byte(`{"annotations":`), rawjson.Array(annotations...), []byte("}")))
	}
}

// finish takes the item as it finally stands. It may be told twice.
func (it *item) finish(f *itemFields) {
	// A summary alone is for people: the provider could not resume from it.
	if it.kind == reasoningItem && !it.encrypted && (f.Encrypted != "" || (len(f.Content) > 0 && !it.done)) {
		it.encrypted = f.Encrypted != ""
		it.block.SetState(f.raw)
	}
	if it.done {
		return
	}
	it.done, it.callID = true, f.CallID
	if it.kind == messageItem && it.block != nil {
		it.describe(f.Content)
	}
	it.complete(f.text())
	switch {
	case it.block == nil:
		it.reply.Hide(f.raw)
		return
	case it.kind == reasoningItem:
		it.block.Start()
	case it.kind == messageItem:
		it.block.SetState(rawjson.Marshal(f.itemState))
	default:
		it.block.Identify(f.CallID, f.Name)
		it.block.SetState(rawjson.Marshal(f.itemState))
	}
	it.block.Close()
}
