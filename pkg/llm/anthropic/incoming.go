package anthropic

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// incoming is a content block on its way in.
type incoming struct {
	reply   *wire.Reply
	kind    string
	block   *wire.Block
	stopped bool
	native  rawjson.Object // the members that have no neutral form

	state     blockState
	signature strings.Builder
	input     json.RawMessage // a call's arguments, if its start had them whole
	citations [][]byte

	// A native block's deltas build its members: strings grow, and other values replace.
	grown    map[string]*growing
	replaced [][]byte
}

type growing struct {
	deltaType string
	text      strings.Builder
	joiner    wire.Joiner
}

type typed struct {
	Type string `json:"type"`
}

var namedKinds = map[string]llm.BlockType{
	"text": llm.BlockText, "thinking": llm.BlockReasoning, "redacted_thinking": llm.BlockReasoning, "tool_use": llm.BlockToolCall,
}

func newIncoming(reply *wire.Reply, raw []byte) (*incoming, error) {
	f := codec.ReadFields(raw)
	b := &incoming{reply: reply, kind: f.Peek("type")}
	if b.kind == "" {
		return nil, errors.New("a content block has no type")
	}
	kind, named := namedKinds[b.kind]
	if !named {
		b.block, b.native, b.grown = reply.Open(llm.BlockNative), f.Rest, map[string]*growing{}
		b.block.SetNative(raw)
		b.block.Start()
		return b, nil
	}
	var id, name string
	var text wire.Text
	f.Rest.Take("type")
	switch kind {
	case llm.BlockText:
		f.Take("text", &text)
	case llm.BlockReasoning:
		f.Take("thinking", &text)
		f.Take("signature", &b.state.Signature)
		f.Take("data", &b.state.Data)
	default:
		f.Take("id", &id)
		f.Take("name", &name)
		f.Take("input", &b.input)
	}
	if f.Err != nil {
		return nil, f.Err
	}
	b.block, b.native = reply.Open(kind), f.Rest
	if len(b.native) > 0 {
		b.block.SetNative(b.native.JSON())
	}
	switch kind {
	case llm.BlockToolCall:
		b.block.Identify(id, name)
	case llm.BlockReasoning:
		b.block.Start()
	}
	b.block.Append(text)
	return b, nil
}

func (b *incoming) takes(deltaType string) bool {
	switch deltaType {
	case "text_delta":
		return b.kind == "text" || b.grown != nil && !b.stopped
	case "thinking_delta", "signature_delta":
		return b.kind == "thinking" || b.grown != nil && !b.stopped
	default:
		return true
	}
}

func (b *incoming) extend(d *delta, event []byte) {
	switch {
	case b.stopped:
	case b.grown != nil:
		b.extendNative(d.Type, rawjson.Member(event, "delta"))
	case d.Type == "text_delta":
		b.block.Append(d.Text)
	case d.Type == "thinking_delta":
		b.block.Append(d.Thinking)
	case d.Type == "input_json_delta" && b.kind == "tool_use":
		b.block.Append(d.PartialJSON)
	case d.Type == "signature_delta":
		b.reply.Spend(len(d.Signature))
		b.signature.WriteString(d.Signature)
	case d.Type != "":
		raw := rawjson.Member(event, "delta")
		if citation := rawjson.Member(raw, "citation"); rawjson.Present(citation) {
			b.citations = append(b.citations, citation)
		}
		b.block.Pass(raw)
	}
}

// extendNative passes a delta on, with its strings as the joiners give them.
func (b *incoming) extendNative(deltaType string, raw []byte) {
	var passed, others rawjson.Object
	for name, value := range rawjson.Members(raw) {
		switch name := string(name); {
		case name == "type":
		case rawjson.Is(value, '"'):
			g := b.grown[name]
			if g == nil {
				g = &growing{deltaType: deltaType, joiner: b.reply.NewJoiner()}
				b.grown[name] = g
			}
			text := g.joiner.Next(wire.Read[wire.Text](value))
			g.text.WriteString(text)
			value = rawjson.Quote(text)
		default:
			others.Add(name, value)
		}
		passed.Add(string(name), value)
	}
	if others != nil {
		b.replaced = append(b.replaced, others.JSON())
	}
	b.block.Pass(passed.JSON())
}

func (b *incoming) stop() {
	if b.stopped {
		return
	}
	b.stopped = true
	if b.grown != nil {
		b.finishNative()
	}
	if b.citations != nil {
		b.native.Set("citations", rawjson.Merge(b.native.Get("citations"), rawjson.Array(b.citations...)))
		b.block.SetNative(b.native.JSON())
	}
	if b.block.Text() == "" && rawjson.Present(b.input) {
		b.block.Append(wire.Text(b.input))
	}
	if b.kind == "thinking" && (b.signature.Len() > 0 || b.state.Signature == nil) {
		b.state.Signature = new(b.signature.String())
	}
	if own := rawjson.Marshal(b.state); rawjson.Present(own) {
		b.block.SetState(own)
	}
	b.block.Close()
}

func (b *incoming) finishNative() {
	var built rawjson.Object
	for _, name := range slices.Sorted(maps.Keys(b.grown)) {
		g := b.grown[name]
		if rest := g.joiner.Rest(); rest != "" {
			g.text.WriteString(rest)
			b.block.Pass(rawjson.Marshal(map[string]string{"type": g.deltaType, name: rest}))
		}
		switch text := g.text.String(); {
		case name != "partial_json":
			built.Add(name, rawjson.Quote(text))
		case text == "":
		case !rawjson.DeeperThan([]byte(text), llm.MaxNesting-1) && json.Valid([]byte(text)):
			built.Add("input", []byte(text))
		default:
			b.state.Unfinished = true
		}
	}
	b.block.SetNative(rawjson.Overlay(slices.Concat([][]byte{b.native.JSON()}, b.replaced, [][]byte{built.JSON()})...))
}
