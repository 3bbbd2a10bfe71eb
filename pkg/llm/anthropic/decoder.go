package anthropic

import (
	"bytes"
	"cmp"
	"errors"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// event has what nearly all events need. The rest is read from the few that have it.
type event struct {
	Type  string          `json:"type"`
	Index int             `json:"index"`
	Delta delta           `json:"delta"`
	Error json.RawMessage `json:"error"`
}

type delta struct {
	Type        string    `json:"type"`
	Text        wire.Text `json:"text"`
	Thinking    wire.Text `json:"thinking"`
	PartialJSON wire.Text `json:"partial_json"`
	Signature   string    `json:"signature"`
}

// ending is what message_start and message_delta may both say.
type ending struct {
	StopReason   string `json:"stop_reason"`
	StopSequence string `json:"stop_sequence"`
	StopDetails  struct {
		Explanation string `json:"explanation"`
	} `json:"stop_details"`
	Container struct {
		ID string `json:"id"`
	} `json:"container"`
}

type decoder struct {
	reply   *wire.Reply
	blocks  []*incoming
	byIndex map[int]*incoming

	// A reply's llm.Response.Native is {"message": opening, "delta": closing} and the members of beside.
	opening, closing, beside []byte
	usage                    usage
	rawUsage                 []byte

	container  string
	codeCalled bool // code in the container made a tool call, and waits for its result
}

func newDecoder(reply *wire.Reply) wire.Decoder {
	return &decoder{reply: reply, byIndex: map[int]*incoming{}}
}

func (d *decoder) Event(data []byte) error {
	data = bytes.Clone(data)
	var e event
	if err := wire.Decode(data, &e); err != nil {
		// An event that is not known may give these names any shape.
		e = event{Type: wire.Read[typed](data).Type}
		if e.Type == "" || strings.HasPrefix(e.Type, "content_block_") || e.Type == "message_delta" {
			return err
		}
	}
	if e.Type == "error" || rawjson.Present(e.Error) {
		return wire.ErrReported
	}
	switch e.Type {
	case "content_block_delta":
		return d.extend(e.Index, &e.Delta, data)
	case "content_block_start":
		return d.start(e.Index, rawjson.Member(data, "content_block"))
	case "content_block_stop":
		if b := d.byIndex[e.Index]; b != nil {
			b.stop()
		}
	case "message_start":
		return d.readStart(rawjson.Member(data, "message"))
	case "message_delta":
		return d.readDelta(rawjson.Parse(data))
	case "message_stop":
		d.reply.End()
	case "", "ping":
	default:
		d.reply.Pass(data)
	}
	return nil
}

func (d *decoder) readStart(raw []byte) error {
	if !rawjson.Is(raw, '{') {
		return errors.New("message_start has no message")
	}
	message := rawjson.Parse(raw)
	id := rawjson.String(message.Take("id"))
	if len(d.blocks) > 0 && id != d.reply.Response.ID {
		return wire.ErrRestarted
	}
	d.reply.Response.ID, d.reply.Response.Model = id, rawjson.String(message.Take("model"))
	content := message.Take("content")
	d.opening = message.Without("type", "role").JSON()
	// A reply that only resumes the server's code comes whole in its first event.
	index := 0
	for block := range rawjson.Items(content) {
		if err := d.start(index, block); err != nil {
			return err
		}
		index++
	}
	return d.readEnding(raw, message.Get("usage"))
}

func (d *decoder) readDelta(e rawjson.Object) error {
	e.Take("type")
	delta, usage := e.Take("delta"), e.Take("usage")
	d.closing, d.beside = rawjson.Overlay(d.closing, delta), rawjson.Overlay(d.beside, e.JSON())
	d.reply.Spend(len(d.closing) + len(d.beside))
	return d.readEnding(delta, usage)
}

func (d *decoder) readEnding(raw, rawUsage []byte) error {
	var e ending
	var u usage
	if err := cmp.Or(decodeIfPresent(raw, &e), decodeIfPresent(rawUsage, &u)); err != nil {
		return err
	}
	d.reply.Stop(e.StopReason, e.StopDetails.Explanation)
	d.reply.Response.StopSequence = cmp.Or(e.StopSequence, d.reply.Response.StopSequence)
	d.container = cmp.Or(e.Container.ID, d.container)
	if rawjson.Is(rawUsage, '{') {
		d.usage.revise(&u)
		d.rawUsage = rawjson.Overlay(d.rawUsage, rawUsage)
		d.reply.Spend(len(d.rawUsage))
		d.reply.SetUsage(d.usage.counts(), d.rawUsage)
	}
	return nil
}

func decodeIfPresent(raw []byte, into any) error {
	if raw == nil {
		return nil
	}
	return json.Unmarshal(raw, into)
}

func (d *decoder) start(index int, raw []byte) error {
	if earlier := d.byIndex[index]; earlier != nil {
		earlier.stop()
	}
	b, err := newIncoming(d.reply, raw)
	if err != nil {
		return err
	}
	d.byIndex[index], d.blocks = b, append(d.blocks, b)
	caller := wire.Read[typed](b.native.Get("caller")).Type
	d.codeCalled = d.codeCalled || b.kind == "tool_use" && caller != "" && caller != "direct"
	if b.kind == "fallback" { // the provider's own: another model wrote the rest
		d.reply.Identify("", wire.Read[wire.Text](rawjson.Member(b.native.Get("to"), "model")))
	}
	return nil
}

var impliedStarts = map[string]string{"text_delta": `{"type":"text"}`, "thinking_delta": `{"type":"thinking"}`, "signature_delta": `{"type":"thinking"}`}

func (d *decoder) extend(index int, delta *delta, data []byte) error {
	b := d.byIndex[index]
	// Some proxies never start a block, or send thinking and text under one index.
	if b == nil || !b.takes(delta.Type) {
		if err := d.start(index, []byte(impliedStarts[delta.Type])); err != nil {
			return errors.New("a delta belongs to no block")
		}
		b = d.byIndex[index]
	}
	b.extend(delta, data)
	return nil
}

func (d *decoder) Flush() {
	for _, b := range d.blocks {
		b.stop()
	}
	if d.codeCalled {
		d.reply.State = rawjson.Marshal(messageState{d.container})
	}
}

func (d *decoder) Describe() []byte {
	if d.opening == nil && d.closing == nil {
		return nil
	}
	described := rawjson.Parse(d.beside)
	described.Set("message", d.opening)
	described.Set("delta", d.closing)
	return described.JSON()
}
