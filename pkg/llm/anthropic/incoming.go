package anthropic

import (
	"errors"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// incoming is a content block on its way in. One that is not text, thinking or
// a call for the client is the server's own, and becomes replay state.
type incoming struct {
	reply   *wire.Reply
	kind    string
	stopped bool

	block     *wire.Block // nil for the server's own
	state     blockState
	signature strings.Builder
	input     json.RawMessage // a call's arguments, if its start had them whole

	fields wire.Object // the server's own block, and the strings that its deltas build
	grown  map[string]*growing
}

type growing struct {
	text   strings.Builder
	joiner wire.Joiner
}

type blockStart struct {
	Text     wire.Text       `json:"text"`
	Thinking wire.Text       `json:"thinking"`
	ID       string          `json:"id"`
	Name     string          `json:"name"`
	Input    json.RawMessage `json:"input"`
	blockState
}

type typed struct {
	Type string `json:"type"`
}

var visibleKinds = map[string]llm.BlockType{
	"text": llm.BlockText, "thinking": llm.BlockReasoning, "redacted_thinking": llm.BlockReasoning, "tool_use": llm.BlockToolCall,
}

func newIncoming(reply *wire.Reply, raw json.RawMessage) (*incoming, error) {
	b := &incoming{reply: reply, kind: wire.Read[typed](raw).Type}
	if b.kind == "" {
		return nil, errors.New("a content block has no type")
	}
	kind, visible := visibleKinds[b.kind]
	if !visible {
		reply.Spend(len(raw))
		b.fields, b.grown = wire.Read[wire.Object](raw), map[string]*growing{}
		return b, nil
	}
	var start blockStart
	if err := json.Unmarshal(raw, &start); err != nil {
		return nil, err
	}
	b.block, b.state, b.input = reply.Open(kind), start.blockState, start.Input
	if caller := wire.Read[typed](start.Caller).Type; caller == "" || caller == "direct" {
		b.state.Caller = nil
	}
	switch kind {
	case llm.BlockToolCall:
		b.block.Identify(start.ID, start.Name)
	case llm.BlockReasoning:
		b.block.Start()
	}
	b.block.Append(start.Text + start.Thinking)
	return b, nil
}

func (b *incoming) takes(deltaType string) bool {
	switch deltaType {
	case "text_delta":
		return b.kind == "text"
	case "thinking_delta", "signature_delta":
		return b.kind == "thinking"
	default:
		return true
	}
}

func (b *incoming) extend(d *delta, event []byte) {
	switch {
	case b.stopped:
	case b.block == nil:
		b.extendServerBlock(event)
	case d.Type == "text_delta":
		b.block.Append(d.Text)
	case d.Type == "thinking_delta":
		b.block.Append(d.Thinking)
	case d.Type == "input_json_delta" && b.kind == "tool_use":
		b.block.Append(d.PartialJSON)
	case d.Type == "signature_delta":
		b.reply.Spend(len(d.Signature))
		b.signature.WriteString(d.Signature)
	case wire.Present(d.Citation):
		b.reply.Spend(len(d.Citation))
		b.state.Citations = append(b.state.Citations, d.Citation)
	}
}

// extendServerBlock adds each string of a delta to the block's field of that name.
func (b *incoming) extendServerBlock(event []byte) {
	b.reply.Spend(len(event))
	for name, value := range wire.Read[struct{ Delta wire.Object }](event).Delta {
		if name == "type" || !strings.HasPrefix(string(value), `"`) {
			continue
		}
		if b.grown[name] == nil {
			b.grown[name] = &growing{joiner: b.reply.NewJoiner()}
		}
		g := b.grown[name]
		g.text.WriteString(g.joiner.Next(wire.Read[wire.Text](value)))
	}
}

func (b *incoming) stop() {
	if b.stopped {
		return
	}
	b.stopped = true
	if b.block == nil {
		b.hide()
		return
	}
	if b.block.Text() == "" && wire.Present(b.input) {
		b.block.Append(wire.Text(b.input))
	}
	if b.kind == "thinking" && (b.signature.Len() > 0 || b.state.Signature == nil) {
		b.state.Signature = new(b.signature.String())
	}
	if own := wire.Marshal(b.state); wire.Present(own) {
		b.block.SetState(own)
	}
	b.block.Close()
}

func (b *incoming) hide() {
	for name, g := range b.grown {
		switch text := g.text.String() + g.joiner.Rest(); {
		case name != "partial_json":
			b.fields[name] = wire.Marshal(text)
		case text == "":
		case !rawjson.DeeperThan([]byte(text), llm.MaxNesting-1) && json.Valid([]byte(text)):
			b.fields["input"] = json.RawMessage(text)
		default:
			return // cut off: a call that never ran would be refused if it came back
		}
	}
	b.reply.Hide(wire.Marshal(b.fields))
}
