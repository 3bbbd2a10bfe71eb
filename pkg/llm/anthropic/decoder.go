package anthropic

import (
	"cmp"
	"errors"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type event struct {
	Type         string          `json:"type"`
	Index        int             `json:"index"`
	Delta        delta           `json:"delta"`
	ContentBlock json.RawMessage `json:"content_block"`
	Usage        *usage          `json:"usage"`
	Error        json.RawMessage `json:"error"`
	Message      *struct {
		ID      string            `json:"id"`
		Content []json.RawMessage `json:"content"`
		Usage   *usage            `json:"usage"`
		ending
	} `json:"message"`
}

type delta struct {
	Type        string          `json:"type"`
	Text        wire.Text       `json:"text"`
	Thinking    wire.Text       `json:"thinking"`
	PartialJSON wire.Text       `json:"partial_json"`
	Signature   string          `json:"signature"`
	Citation    json.RawMessage `json:"citation"`
	ending
}

type ending struct {
	StopReason  string `json:"stop_reason"`
	StopDetails struct {
		Explanation string `json:"explanation"`
	} `json:"stop_details"`
	Container struct {
		ID string `json:"id"`
	} `json:"container"`
}

type decoder struct {
	reply      *wire.Reply
	messageID  string
	blocks     []*incoming
	byIndex    map[int]*incoming
	usage      usage
	container  string
	codeCalled bool // code in the container made a tool call, and waits for its result
}

func newDecoder(reply *wire.Reply) wire.Decoder {
	return &decoder{reply: reply, byIndex: map[int]*incoming{}}
}

func (d *decoder) Event(data []byte) error {
	var e event
	if err := wire.Decode(data, &e); err != nil {
		return err
	}
	if e.Type == "error" || wire.Present(e.Error) {
		return wire.ErrReported
	}
	switch e.Type {
	case "message_start":
		if e.Message == nil {
			return errors.New("message_start has no message")
		}
		if len(d.blocks) > 0 && e.Message.ID != d.messageID {
			return wire.ErrRestarted
		}
		d.messageID = e.Message.ID
		// A reply that only resumes the server's code comes whole in its first event.
		for i, raw := range e.Message.Content {
			if err := d.start(i, raw); err != nil {
				return err
			}
		}
		d.readEnding(e.Message.ending, e.Message.Usage)
	case "content_block_start":
		return d.start(e.Index, e.ContentBlock)
	case "content_block_delta":
		return d.extend(e.Index, &e.Delta, data)
	case "content_block_stop":
		if b := d.byIndex[e.Index]; b != nil {
			b.stop()
		}
	case "message_delta":
		d.readEnding(e.Delta.ending, e.Usage)
	case "message_stop":
		d.reply.End()
	}
	return nil
}

func (d *decoder) start(index int, raw json.RawMessage) error {
	b, err := newIncoming(d.reply, raw)
	if err != nil {
		return err
	}
	if earlier := d.byIndex[index]; earlier != nil {
		earlier.stop()
	}
	d.byIndex[index], d.blocks = b, append(d.blocks, b)
	d.codeCalled = d.codeCalled || b.state.Caller != nil
	return nil
}

var impliedStarts = map[string]string{"text_delta": `{"type":"text"}`, "thinking_delta": `{"type":"thinking"}`, "signature_delta": `{"type":"thinking"}`}

func (d *decoder) extend(index int, delta *delta, data []byte) error {
	b := d.byIndex[index]
	// Some proxies never start a block, or send thinking and text under one index.
	if b == nil || !b.takes(delta.Type) {
		if err := d.start(index, json.RawMessage(impliedStarts[delta.Type])); err != nil {
			return errors.New("a delta belongs to no block")
		}
		b = d.byIndex[index]
	}
	b.extend(delta, data)
	return nil
}

func (d *decoder) readEnding(e ending, u *usage) {
	d.reply.Stop(e.StopReason, e.StopDetails.Explanation)
	d.container = cmp.Or(e.Container.ID, d.container)
	if u != nil {
		d.usage.revise(u)
		d.reply.SetUsage(d.usage.counts())
	}
}

func (d *decoder) Flush() {
	for _, b := range d.blocks {
		b.stop()
	}
	if d.codeCalled {
		d.reply.State = wire.Marshal(messageState{d.container})
	}
}
