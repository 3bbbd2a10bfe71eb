package openaichat

import (
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type callDelta struct {
	Index        *int            `json:"index"`
	ID           wire.Text       `json:"id"`
	Function     functionDelta   `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content"` // Gemini's thought signature
	Custom       *struct {
		Name  string    `json:"name"`
		Input wire.Text `json:"input"`
	} `json:"custom"`

	native []byte
}

type functionDelta struct {
	Name      string    `json:"name"`
	Arguments wire.Text `json:"arguments"`
}

// calls sorts tool-call fragments into calls. Neither index nor id can be
// trusted alone: servers leave out either, reuse an index for the next call,
// and change the id in the middle of one.
type calls struct {
	reply   *wire.Reply
	last    *call
	byIndex map[int]*call
	byID    map[wire.Text]*call
}

type call struct {
	*wire.Block
	index *int
	id    wire.Text
	scan  scan
}

func (cs *calls) read(d *callDelta) {
	c := cs.find(d)
	if c == nil || c.isFollowedBy(d) {
		if d.ID == "" && d.Function == (functionDelta{}) {
			return
		}
		c = &call{Block: cs.reply.Open(llm.BlockToolCall), index: d.Index}
	}
	cs.remember(c, d)

	name := d.Function.Name
	if name != "" && !strings.HasPrefix(name, c.Name()) {
		if name = c.Name() + name; c.Text() != "" {
			name = "" // a name may come in pieces, but only ahead of the arguments
		}
	}
	if d.native != nil && c.Name() == "" {
		c.SetNative(d.native)
	}
	c.Identify(string(d.ID), name)
	// Some servers close a call by sending it once more, whole.
	if string(d.Function.Arguments) != c.Text() || !c.complete() {
		c.Append(d.Function.Arguments)
	}
	if rawjson.Present(d.ExtraContent) {
		c.SetState(d.ExtraContent)
	}
}

func (cs *calls) find(d *callDelta) *call {
	known := cs.byID[d.ID]
	switch {
	case known != nil && (d.Index == nil || known.index == nil || *known.index == *d.Index):
		return known
	case d.Index == nil:
		return cs.last
	}
	if c := cs.byIndex[*d.Index]; c != nil {
		return c
	}
	// Bare arguments under a new index can only continue the unfinished call before them.
	if d.Function.Name == "" && (d.ID == "" || known != nil) && cs.last != nil && cs.last.Name() != "" && !cs.last.complete() {
		return cs.last
	}
	return nil
}

func (cs *calls) remember(c *call, d *callDelta) {
	if cs.last == nil {
		cs.byIndex, cs.byID = map[int]*call{}, map[wire.Text]*call{}
	}
	cs.last = c
	if d.Index != nil && (c.index == nil || *c.index == *d.Index) {
		c.index = d.Index
		cs.byIndex[*d.Index] = c
	}
	if d.ID != "" && c.id == "" {
		c.id = d.ID
		cs.byID[d.ID] = c
	}
}

// isFollowedBy reports whether a fragment that points at c starts the next call instead.
func (c *call) isFollowedBy(d *callDelta) bool {
	name, arguments := d.Function.Name, string(d.Function.Arguments)
	otherName := name != "" && c.Name() != "" && name != c.Name()
	opensObject := strings.HasPrefix(strings.TrimSpace(arguments), "{")
	switch {
	case d.ID != "" && c.id != "" && d.ID != c.id:
		return otherName || ((name != "" || opensObject) && c.complete())
	case name == "" || !c.complete():
		return false
	default:
		return otherName || (opensObject && (d.ID == "" || arguments != c.Text()))
	}
}

// complete reports whether the arguments have closed their outermost bracket.
func (c *call) complete() bool { return c.scan.closed(c.Text()) }

// scan follows the nesting of a growing JSON text, reading each byte once.
type scan struct {
	offset, depth            int
	opened, quoted, escaping bool
}

func (s *scan) closed(text string) bool {
	for ; s.offset < len(text); s.offset++ {
		switch b := text[s.offset]; {
		case s.escaping:
			s.escaping = false
		case b == '"':
			s.quoted = !s.quoted
		case s.quoted:
			s.escaping = b == '\\'
		case b == '{' || b == '[':
			s.depth++
			s.opened = true
		case b == '}' || b == ']':
			s.depth--
		}
	}
	return s.opened && s.depth <= 0
}
