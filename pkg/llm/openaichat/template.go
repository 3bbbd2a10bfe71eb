package openaichat

import (
	"bytes"

	"github.com/goccy/go-json/jsontext"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// template is the text of the decoded event, with a gap for each string that is new in every event.
// Nearly every event repeats the one before but for those, and comparing costs a tenth of decoding.
type template struct {
	gaps    []gap
	end     []byte
	misses  int // since an event last fitted
	scratch []byte
}

type gap struct {
	before []byte
	field  *wire.Text // nil for padding
}

// fill reports whether an event fits. If so, it has made the decoded event into that one.
func (t *template) fill(event []byte) bool {
	for _, g := range t.gaps {
		rest, ok := bytes.CutPrefix(event, g.before)
		if !ok {
			return false
		}
		quoted := rawjson.LeadingString(rest)
		var err error
		// Half a character is an error too, and so is left to the decoder.
		if t.scratch, err = jsontext.AppendUnquote(t.scratch[:0], quoted); err != nil {
			return false
		}
		if event = rest[len(quoted):]; g.field != nil {
			*g.field = wire.Text(t.scratch)
		}
	}
	if len(t.gaps) == 0 || !bytes.Equal(event, t.end) {
		return false
	}
	t.misses = 0
	return true
}

// forget must be called before the decoded event is overwritten.
func (t *template) forget() { t.gaps, t.misses = t.gaps[:0], t.misses+1 }

// learn takes an event with one choice, whose delta was decoded into d. It tries
// less and less often while nothing fits, as from a server that numbers its events.
func (t *template) learn(event []byte, d *delta) {
	if t.misses > 4 && t.misses&(t.misses-1) != 0 {
		return
	}
	t.end = event
	for name, value := range rawjson.Members(event) {
		if isPadding(name) {
			t.cut(value, nil)
		} else if string(name) == "choices" {
			for choice := range rawjson.Items(value) {
				t.cutDelta(rawjson.Member(choice, "delta"), d)
			}
		}
	}
}

func (t *template) cutDelta(text []byte, d *delta) {
	for name, value := range rawjson.Members(text) {
		switch string(name) {
		case "content":
			t.cut(value, &d.Content.text)
		case string(fieldReasoningContent):
			t.cut(value, d.ReasoningContent)
		case string(fieldReasoning):
			t.cut(value, &d.Reasoning)
		case "tool_calls":
			for call := range rawjson.Items(value) {
				if len(d.ToolCalls) == 1 && d.ToolCalls[0].Custom == nil {
					t.cut(rawjson.Member(rawjson.Member(call, "function"), "arguments"), &d.ToolCalls[0].Function.Arguments)
				}
			}
		}
	}
}

// cut makes a gap of a value, which is a part of t.end, if it is a string.
func (t *template) cut(value []byte, field *wire.Text) {
	if !rawjson.Is(value, '"') {
		return
	}
	at := 0
	for &t.end[at] != &value[0] {
		at++
	}
	t.gaps, t.end = append(t.gaps, gap{t.end[:at], field}), t.end[at+len(value):]
}
