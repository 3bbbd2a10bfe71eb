package anthropic

import (
	"cmp"
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

var stopReasons = map[llm.FinishKind]string{
	llm.FinishStop: "end_turn", llm.FinishToolCalls: "tool_use", llm.FinishMaxTokens: "max_tokens", llm.FinishPaused: "pause_turn",
}

type replyHead struct {
	ID      string            `json:"id"`
	Type    string            `json:"type"`
	Role    llm.Role          `json:"role"`
	Model   string            `json:"model"`
	Content []json.RawMessage `json:"content"`
	stop
	Usage json.RawMessage `json:"usage"`
}

type stop struct {
	StopReason   *string `json:"stop_reason"`
	StopSequence *string `json:"stop_sequence"`
}

type replyUsage struct {
	InputTokens      int `json:"input_tokens"`
	OutputTokens     int `json:"output_tokens"`
	CacheReadTokens  int `json:"cache_read_input_tokens"`
	CacheWriteTokens int `json:"cache_creation_input_tokens"`
}

// Reply implements codec.Codec.
func (Codec) Reply(h codec.Head, a codec.Answer) []byte {
	f := &framer{head: h}
	content := []json.RawMessage{}
	for _, p := range a.Parts() {
		if !f.Shows(p) {
			continue
		}
		content = append(content, f.whole(p))
		if tag := f.issuerTag(p); tag != nil {
			content = append(content, tag)
		}
	}
	delta, beside := closing(a)
	beside.Set("usage", usageOf(a))
	return rawjson.Overlay(f.opening(a, content), delta, beside.JSON())
}

// NewStream implements codec.Codec.
func (Codec) NewStream(h codec.Head) *codec.Stream { return codec.NewStream(&framer{head: h}) }

// usageOf gives zeros for unknown counts, since the dialect requires numbers.
func usageOf(a codec.Answer) []byte {
	if own := a.Response.Usage.In(llm.Anthropic); own != nil {
		return own
	}
	u := cmp.Or(a.Usage, &llm.Usage{})
	return rawjson.Marshal(replyUsage{u.InputTokens, u.OutputTokens, u.CacheReadTokens, u.CacheWriteTokens})
}

// closing returns the delta of message_delta, and the event's members beside that and its usage.
func closing(a codec.Answer) (delta []byte, beside rawjson.Object) {
	beside = rawjson.Parse(a.Response.Native.In(llm.Anthropic))
	opening, own := beside.Take("message"), beside.Take("delta")
	if own == nil { // the reply came whole in message_start
		var details rawjson.Object
		details.Set("stop_details", rawjson.Member(opening, "stop_details"))
		own = details.JSON()
	}
	ended := stop{StopReason: new(stopReasons[a.Finish])}
	if a.Response.Native.Dialect == llm.Anthropic && a.Response.StopReason != "" {
		ended.StopReason = &a.Response.StopReason
	}
	if a.Response.StopSequence != "" {
		ended.StopSequence = &a.Response.StopSequence
	}
	return rawjson.Overlay(own, rawjson.Marshal(ended)), beside
}

// framer implements codec.Framer.
type framer struct {
	head   codec.Head
	index  int    // of the open block, or else of the next
	before []byte // the text of a delta of the open block
	tagged bool   // a block has named the reply's issuer
}

func (f *framer) opening(a codec.Answer, content []json.RawMessage) []byte {
	r := a.Response
	id := "msg_" + f.head.CallID
	if r.Native.Dialect == llm.Anthropic {
		id = cmp.Or(r.ID, id)
	}
	named := replyHead{ID: id, Type: "message", Role: llm.RoleAssistant, Model: cmp.Or(r.Model, f.head.Model), Content: content, Usage: usageOf(a)}
	return rawjson.Overlay(rawjson.Marshal(named), rawjson.Member(r.Native.In(llm.Anthropic), "message"))
}

// stateOf returns a thinking block's state as the client may have it: the provider's own bytes
// from the route that it named, and otherwise a token that no other issuer will be sent.
func (f *framer) stateOf(p codec.Part) blockState {
	own := wire.Read[wire.State](p.State).Own
	if own == nil {
		return blockState{Signature: new(codec.Placeholder)} // clients drop thinking that has no signature
	}
	var state blockState
	if codec.IssuedIn(p.Issuer, llm.Anthropic) {
		state = wire.Read[blockState](own)
		if !f.head.Elsewhere {
			return state
		}
	}
	if state.Data != "" {
		return blockState{Data: codec.Wrap(p.Issuer, own)}
	}
	return blockState{Signature: new(codec.Wrap(p.Issuer, own))}
}

// noState is what the token of a block that only names an issuer wraps.
const noState = "null"

// issuerTag returns the block that must follow one of a fallback's server tools or citations, unless thinking
// has named their issuer. Redacted thinking is the one thing that every SDK sends back untouched, and none shows.
func (f *framer) issuerTag(p codec.Part) []byte {
	f.tagged = f.tagged || p.Type == llm.BlockReasoning && wire.Read[wire.State](p.State).Own != nil
	if f.tagged || !f.head.Elsewhere || p.Issuer == "" || !codec.HoldsEncrypted(p.Block) {
		return nil
	}
	f.tagged = true
	return rawjson.Marshal(block{Type: "redacted_thinking", blockState: blockState{Data: codec.Wrap(p.Issuer, []byte(noState))}})
}

func (f *framer) Shows(p codec.Part) bool {
	return wire.Shows(llm.Anthropic, p) || p.Type == llm.BlockText && p.Native.Dialect == llm.Anthropic
}

// whole returns a block as an unstreamed reply has it.
func (f *framer) whole(p codec.Part) []byte {
	named := block{Type: "text", Text: &p.Text}
	switch p.Type {
	case llm.BlockNative:
		return p.Native.In(llm.Anthropic)
	case llm.BlockToolCall:
		named = block{Type: "tool_use", ID: p.ID, Name: p.Name}
		named.Input, _ = codec.ArgumentsObject(p.Arguments)
	case llm.BlockReasoning:
		named = block{Type: "thinking", Thinking: &p.Text, blockState: f.stateOf(p)}
		if named.Data != "" {
			named.Type, named.Thinking = "redacted_thinking", nil
		}
	}
	if native := p.Native.In(llm.Anthropic); native != nil {
		return rawjson.Overlay(rawjson.Marshal(named), native)
	}
	return rawjson.Marshal(named)
}

func (f *framer) blockEvent(dst []byte, name, rest string) []byte {
	return append(strconv.AppendInt(append(codec.AppendEventStart(dst, name), `,"index":`...), int64(f.index), 10), rest...)
}

func (f *framer) Begin(dst []byte, a codec.Answer) []byte {
	dst = append(codec.AppendEventStart(dst, "message_start"), `,"message":`...)
	return append(append(dst, f.opening(a, []json.RawMessage{})...), codec.EventEnd...)
}

var deltaOpenings = map[llm.BlockType]string{
	llm.BlockText:      `,"delta":{"type":"text_delta","text":`,
	llm.BlockReasoning: `,"delta":{"type":"thinking_delta","thinking":`,
	llm.BlockToolCall:  `,"delta":{"type":"input_json_delta","partial_json":`,
	llm.BlockNative:    `,"delta":{"type":"input_json_delta","partial_json":`,
}

// Open sends as deltas what Anthropic does, also of a block that is whole: many clients look nowhere else.
func (f *framer) Open(dst []byte, p codec.Part) []byte {
	f.before = f.blockEvent(f.before[:0], "content_block_delta", deltaOpenings[p.Type])
	p.Text, p.Arguments = "", ""
	start := rawjson.Parse(f.whole(p))
	input, citations := start.Get("input"), start.Get("citations")
	streamsInput, streamsCitations := p.Whole && rawjson.Present(input), p.Whole && p.Type == llm.BlockText && rawjson.Is(citations, '[')
	switch {
	case p.Type == llm.BlockReasoning && start.Get("signature") != nil:
		start.Set("signature", []byte(`""`))
	case streamsInput:
		start.Set("input", []byte("{}"))
	case streamsCitations:
		start.Set("citations", []byte("[]"))
	}
	dst = f.appendStart(dst, start.JSON())
	if streamsInput {
		for piece := range codec.Pieces(string(input)) {
			dst = f.Delta(dst, piece)
		}
	}
	if streamsCitations {
		for citation := range rawjson.Items(citations) {
			dst = f.appendDelta(dst, `{"type":"citations_delta","citation":`+string(citation)+`}`)
		}
	}
	return dst
}

func (f *framer) Delta(dst []byte, text string) []byte {
	return append(rawjson.AppendString(append(dst, f.before...), text), "}"+codec.EventEnd...)
}

func (f *framer) appendDelta(dst []byte, delta string) []byte {
	return append(append(f.blockEvent(dst, "content_block_delta", `,"delta":`), delta...), codec.EventEnd...)
}

func (f *framer) NativeDelta(dst []byte, delta llm.Native) []byte {
	if delta.Dialect != llm.Anthropic {
		return dst
	}
	return f.appendDelta(dst, string(delta.JSON))
}

func (f *framer) Close(dst []byte, p codec.Part) []byte {
	if p.Type == llm.BlockReasoning {
		if signature := f.stateOf(p).Signature; signature != nil {
			dst = f.appendDelta(dst, `{"type":"signature_delta","signature":`+string(rawjson.Quote(*signature))+`}`)
		}
	}
	dst = f.appendStop(dst)
	if tag := f.issuerTag(p); tag != nil {
		dst = f.appendStop(f.appendStart(dst, tag))
	}
	return dst
}

func (f *framer) appendStart(dst, block []byte) []byte {
	return append(append(f.blockEvent(dst, "content_block_start", `,"content_block":`), block...), codec.EventEnd...)
}

func (f *framer) appendStop(dst []byte) []byte {
	dst = f.blockEvent(dst, "content_block_stop", codec.EventEnd)
	f.index++
	return dst
}

func (f *framer) NativeEvent(dst []byte, event llm.Native) []byte {
	name := rawjson.StringAt(event.In(llm.Anthropic), "type")
	if !codec.EventName.MatchString(name) {
		return dst
	}
	return append(dst, "event: "+name+"\ndata: "+string(event.JSON)+"\n\n"...)
}

func (*framer) End(dst []byte, a codec.Answer, _ bool) []byte {
	delta, beside := closing(a)
	event := rawjson.Parse([]byte(`{"type":"message_delta"}`))
	event.Add("delta", delta)
	event.Add("usage", usageOf(a))
	event = append(event, beside...)
	dst = append(append(append(dst, "event: message_delta\ndata: "...), event.JSON()...), "\n\n"...)
	return append(codec.AppendEventStart(dst, "message_stop"), codec.EventEnd...)
}
