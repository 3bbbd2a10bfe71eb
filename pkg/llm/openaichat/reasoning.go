package openaichat

import (
	"cmp"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// field says where a server put its reasoning, and so where it wants it back.
type field string

const (
	fieldReasoningContent field = "reasoning_content" // DeepSeek, xAI, Qwen, llama.cpp
	fieldReasoning        field = "reasoning"         // OpenRouter, Groq, Ollama, vLLM
	fieldReasoningText    field = "reasoning_text"    // Copilot
	fieldThinkingPart     field = "thinking"          // Mistral
)

// messageState is this dialect's replay state. The reasoning text itself stays in the message.
type messageState struct {
	Field   field             `json:"field,omitempty"`
	Details []json.RawMessage `json:"details,omitempty"`
	Opaque  string            `json:"opaque,omitempty"`
	Extra   json.RawMessage   `json:"extra,omitempty"`
}

// reasoning gathers a reply's reasoning, which servers often send in two fields at once.
type reasoning struct {
	reply   *wire.Reply
	block   *wire.Block
	state   messageState
	details []*detail
	spoken  bool // reasoning has come in a field of its own, so the details only repeat it
}

// detail is one entry of OpenRouter's reasoning_details, put together from its fragments.
type detail struct {
	detailKey
	fields wire.Object
	text   strings.Builder
	joiner wire.Joiner
	signed bool
}

type detailKey struct {
	Type  string    `json:"type"`
	Index wire.Text `json:"index"`
}

var detailTextField = map[string]string{"reasoning.text": "text", "reasoning.summary": "summary"}

func (r *reasoning) read(d *delta) error {
	switch {
	case d.ReasoningContent != nil && *d.ReasoningContent != "":
		r.write(fieldReasoningContent, *d.ReasoningContent)
	case d.Reasoning != "":
		r.write(fieldReasoning, d.Reasoning)
	case d.ReasoningText != "":
		r.write(fieldReasoningText, d.ReasoningText)
	case d.ReasoningContent != nil:
		r.state.Field = cmp.Or(r.state.Field, fieldReasoningContent)
	}
	if d.ReasoningOpaque != "" {
		r.state.Opaque = d.ReasoningOpaque
	}
	if rawjson.Present(d.ExtraContent) {
		r.state.Extra = d.ExtraContent
	}
	for _, raw := range d.ReasoningDetails {
		if err := r.readDetail(raw); err != nil {
			return err
		}
	}
	return nil
}

func (r *reasoning) write(from field, text wire.Text) {
	if text == "" {
		return
	}
	r.state.Field, r.spoken = from, true
	b := r.reply.Flowing(llm.BlockReasoning, false)
	if b != r.block && (from == fieldReasoning || from == fieldReasoningText) {
		b.SetNative([]byte(`{"field":"` + from + `"}`)) // so that a client finds it where its server puts it
	}
	r.block = b
	b.Append(text)
}

func (r *reasoning) readDetail(raw json.RawMessage) error {
	var fields wire.Object
	if err := json.Unmarshal(raw, &fields); err != nil {
		return err
	}
	key := wire.Read[detailKey](raw)
	textField, streamed := detailTextField[key.Type]
	text := wire.Read[wire.Text](fields[textField])

	var d *detail
	if n := len(r.details); n > 0 {
		d = r.details[n-1]
	}
	// A signature closes its text, and encrypted entries come whole.
	signature := fields["signature"]
	if d == nil || !streamed || d.detailKey != key || (d.signed && (text != "" || differs(signature, d.fields["signature"]))) {
		d = &detail{detailKey: key, fields: wire.Object{}, joiner: r.reply.NewJoiner()}
		r.details = append(r.details, d)
		r.reply.Spend(len(raw))
	}
	for name, value := range fields {
		if name != textField && !rawjson.Present(d.fields[name]) {
			r.reply.Spend(len(name) + len(value))
			d.fields[name] = value
		}
	}
	d.signed = d.signed || rawjson.Present(signature)
	r.reply.Spend(len(text))
	d.text.WriteString(d.joiner.Next(text))
	if !r.spoken {
		r.reply.Write(llm.BlockReasoning, text)
	}
	return nil
}

func differs(signature, earlier json.RawMessage) bool {
	return rawjson.Present(signature) && string(signature) != string(earlier)
}

func (r *reasoning) flush() {
	for _, d := range r.details {
		if name, streamed := detailTextField[d.Type]; streamed {
			d.fields[name] = rawjson.Marshal(d.text.String() + d.joiner.Rest())
		}
		r.state.Details = append(r.state.Details, rawjson.Marshal(d.fields))
	}
	if own := rawjson.Marshal(r.state); rawjson.Present(own) {
		r.reply.State = own
	}
}
