package openaichat

import (
	"bytes"

	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// Some servers make every event unique. After this many in a row, only every so many is looked at for a pattern.
const patience = 16

// parser decodes events. Most differ from an earlier one only in their piece of
// text: all that surrounds it is then taken from that one, and not parsed again.
type parser struct {
	fresh, known *parsed
	pattern      pattern // of known

	guess   pattern
	guessed wire.Text
	misses  int
}

type parsed struct {
	event
	choices [1]choice // spares an allocation for each event
}

// pattern is the JSON of an event on both sides of one string's contents.
type pattern struct{ before, after []byte }

// parse returns an event that is valid until the next call.
func (p *parser) parse(data []byte) (*event, error) {
	if text, ok := p.pattern.match(data); ok {
		*p.known.piece(), p.misses = wire.Text(text), 0
		return &p.known.event, nil
	}
	if p.fresh == nil {
		p.fresh = new(parsed)
	}
	e := p.fresh
	*e = parsed{}
	e.Choices = e.choices[:0]
	if err := wire.Decode(data, &e.event); err != nil {
		return nil, err
	}
	if piece := e.piece(); piece != nil {
		p.learn(data, *piece)
	}
	return &e.event, nil
}

// learn trusts a guess once another string in its place has turned out to be the event's piece.
func (p *parser) learn(data []byte, piece wire.Text) {
	if text, ok := p.guess.match(data); ok && string(text) == string(piece) && piece != p.guessed {
		p.pattern, p.known, p.fresh = p.guess, p.fresh, p.known
	} else if p.misses++; p.misses < patience || p.misses%patience == 0 {
		p.guess, p.guessed = around(data, piece), piece
	}
}

// piece returns the text that the event adds, if it adds any.
func (e *parsed) piece() *wire.Text {
	if len(e.Choices) != 1 {
		return nil
	}
	d := &e.Choices[0].Delta
	switch {
	case d.Content.text != "":
		return &d.Content.text
	case d.ReasoningContent != nil && *d.ReasoningContent != "":
		return d.ReasoningContent
	case d.Reasoning != "":
		return &d.Reasoning
	case len(d.ToolCalls) == 1 && d.ToolCalls[0].Function.Arguments != "":
		return &d.ToolCalls[0].Function.Arguments
	default:
		return nil
	}
}

// around returns the pattern of the first string that holds just the text, if that is a member's value.
func around(data []byte, text wire.Text) pattern {
	at := bytes.Index(data, []byte(`"`+text+`"`))
	if at < 0 || !bytes.HasSuffix(bytes.TrimRight(data[:at], " "), []byte(":")) {
		return pattern{}
	}
	return pattern{data[:at+1], data[at+1+len(text):]}
}

// match returns what stands between the two sides, if that is text which needs no unescaping.
func (p pattern) match(data []byte) (text []byte, ok bool) {
	if p.before == nil || len(data) <= len(p.before)+len(p.after) || !bytes.HasPrefix(data, p.before) || !bytes.HasSuffix(data, p.after) {
		return nil, false
	}
	text = data[len(p.before) : len(data)-len(p.after)]
	for _, b := range text {
		if b < ' ' || b == '"' || b == '\\' {
			return nil, false
		}
	}
	return text, true
}
