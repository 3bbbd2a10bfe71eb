package redact

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

// placeholder stands where something was removed and the log needs a value.
const placeholder = "removed"

// maxRounds bounds how often the rules are applied. One replacement can make a new match, as deleting ab does in aabb.
const maxRounds = 8

// replace applies the rules until they change nothing, and moves the offsets with the text.
func (p *pass) replace(text string, offsets []int) string {
	for range maxRounds {
		before := text
		for i, r := range p.rules {
			if edits := slices.DeleteFunc(r.edits(text, 0), func(e edit) bool { return e.done }); len(edits) > 0 {
				text = apply(text, edits, offsets)
				p.replaced[i] += len(edits)
			}
		}
		if text == before {
			break
		}
	}
	return text
}

func (p *pass) text(text string) string {
	p.pieces([]*string{&text})
	return text
}

// pieces redacts a text that came in pieces. A replacement goes whole into the piece in which its match began.
func (p *pass) pieces(pieces []*string) {
	var joined strings.Builder
	ends := make([]int, len(pieces))
	for i, piece := range pieces {
		joined.WriteString(*piece)
		ends[i] = joined.Len()
	}
	if joined.Len() == 0 {
		return
	}
	text := p.replace(joined.String(), ends)
	if text == "" { // a reply with no content is no answer, and many fields must not be empty
		text = placeholder
		for i := slices.IndexFunc(pieces, func(piece *string) bool { return *piece != "" }); i < len(ends); i++ {
			ends[i] = len(text)
		}
	}
	start := 0
	for i, piece := range pieces {
		*piece, start = text[start:ends[i]], ends[i]
	}
}

// json redacts any JSON value, and keeps it valid.
func (p *pass) json(value []byte) []byte {
	if len(value) == 0 {
		return value
	}
	array := p.replace("["+string(value)+"]", nil)
	return []byte(array[1 : len(array)-1])
}

// joinedText redacts a reply's text as its reader sees it: a provider that cites its sources splits a sentence over blocks.
// pieces returns those of block i.
func (p *pass) joinedText(types []llm.BlockType, pieces func(i int) []*string) {
	var joined []*string
	blocks := 0
	for i, t := range append(slices.Clip(types), "") {
		switch t {
		case llm.BlockText:
			joined, blocks = append(joined, pieces(i)...), blocks+1
		case llm.BlockToolCall: // a reply that was cut off has these in its chunks, but not in its message
		default:
			if blocks > 1 {
				p.pieces(joined)
			}
			joined, blocks = nil, 0
		}
	}
}

const aliasPrefix = "redacted-"

var isAlias = regexp.MustCompile(`^` + aliasPrefix + `\d+$`).MatchString

func (p *pass) needsAlias(id string) bool { return !isAlias(id) && p.text(id) != id }

// id returns an alias for an id that a rule matches. The rule's text would make it invalid, or the same as another.
func (p *pass) id(id string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	alias, known := p.aliases[id]
	if known {
		return alias
	}
	if !p.needsAlias(id) {
		return id
	}
	p.aliases[id] = aliasPrefix + strconv.Itoa(len(p.aliases)+1)
	return p.aliases[id]
}

// toolCallID is id for what replay compares: the alias counts the conversation's tool calls, so a live request gets the same.
func (p *pass) toolCallID(id string) string {
	if _, known := p.toolCalls[id]; !known && id != "" {
		p.toolCalls[id] = id
		if p.needsAlias(id) {
			p.toolCalls[id] = aliasPrefix + strconv.Itoa(len(p.toolCalls))
		}
	}
	return p.toolCalls[id]
}
