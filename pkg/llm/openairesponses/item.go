package openairesponses

import (
	"errors"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type itemFields struct {
	itemHead
	Name      string     `json:"name"`
	Arguments wire.Text  `json:"arguments"`
	Input     wire.Text  `json:"input"`
	Encrypted string     `json:"encrypted_content"`
	Summary   []textPart `json:"summary"`
	Content   []textPart `json:"content"`

	raw json.RawMessage
}

// itemHead is what any item may be asked for.
type itemHead struct {
	Type   string `json:"type"`
	ID     string `json:"id"`
	CallID string `json:"call_id"`
}

type textPart struct {
	Text    wire.Text `json:"text"`
	Refusal wire.Text `json:"refusal"`
}

func parseItem(raw json.RawMessage) (*itemFields, error) {
	fields := &itemFields{itemHead: itemHead{rawjson.StringAt(raw, "type"), rawjson.StringAt(raw, "id"), rawjson.StringAt(raw, "call_id")}, raw: raw}
	if fields.Type == "" {
		return nil, errors.New("an output item has no type")
	}
	if kindOf(fields.Type, fields.CallID) == llm.BlockNative {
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
	block     *wire.Block
	itemType  string
	kind      llm.BlockType
	opening   *itemFields // as it was announced, if it was
	part      partKey     // that the latest delta was for
	callID    string
	done      bool
	encrypted bool
}

// partKey tells the parts of an item apart.
type partKey struct {
	partType string
	index    int
}

func newItem(reply *wire.Reply, f *itemFields) *item {
	kind := kindOf(f.Type, f.CallID)
	return &item{block: reply.Open(kind), itemType: f.Type, kind: kind}
}

// announce has the block start with the item as it opens, whose id a live client needs before the item is done.
func (it *item) announce(f *itemFields) {
	it.opening = f
	it.block.SetNative(f.raw)
	switch it.kind {
	case llm.BlockToolCall:
		it.block.Identify(f.CallID, f.Name)
	case llm.BlockNative:
		it.block.Start()
	}
}

// extend adds a delta. A native delta marks the start of each part, other than a first one of the usual type.
func (it *item) extend(part partKey, text wire.Text) {
	if it.done || text == "" {
		return
	}
	if part.partType == refusalPart {
		it.block.MarkRefusal()
	}
	if part != it.part && (it.part != partKey{} || part.partType == reasoningText) {
		it.block.Pass([]byte(`{"type":"` + partAdded + `","part":{"type":"` + part.partType + `"}}`))
	}
	it.part = part
	it.block.Append(text)
}

// complete adds whatever of the whole text the deltas have not brought.
func (it *item) complete(whole wire.Text) {
	if rest, ok := strings.CutPrefix(string(whole), it.block.Text()); ok && it.kind != llm.BlockNative {
		it.block.Append(wire.Text(rest))
	}
}

// finish takes the item as it finally stands. It may be told twice, and the second time only its state can change.
func (it *item) finish(f *itemFields) {
	var rest llm.Native
	switch it.kind {
	case llm.BlockNative:
		rest = native(f.raw)
	case llm.BlockReasoning:
		// Each copy is encrypted afresh and any will do, so the one that a live client has seen stays.
		if !it.encrypted && (!it.done || f.Encrypted != "" || reasoningOf(f.raw) == it.block.Text()) {
			it.encrypted = f.Encrypted != ""
			it.block.SetState(rawjson.Compact(f.raw))
		}
	case llm.BlockText:
		b, skeleton := splitMessage(f.raw)
		if b.Refusal && !it.done {
			it.block.MarkRefusal()
		}
		if !it.done || b.Text == it.block.Text() {
			it.block.SetState(rawjson.Compact(skeleton.JSON()))
		}
		rest = b.Native
	default:
		it.block.SetState(rawjson.Compact(callSkeleton(f.raw).JSON()))
	}
	if it.done {
		return
	}
	it.done, it.callID = true, f.CallID
	if it.opening == nil && it.kind != llm.BlockNative {
		it.block.SetNative(rawjson.Parse(f.raw).Only(tidyMembers...).JSON()) // in the place of its announcement
	}
	it.complete(f.text())
	switch it.kind {
	case llm.BlockToolCall:
		it.block.Identify(f.CallID, f.Name)
	case llm.BlockReasoning:
		it.block.Start()
	}
	it.block.SetNative([]byte(rest.JSON))
	if it.kind == llm.BlockNative {
		it.block.Start()
	}
	it.block.Close()
}
