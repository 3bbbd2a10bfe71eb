package wire

import (
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	openingTag = "<think>"
	closingTag = "</think>"
	whiteSpace = " \t\r\n"
	// longestLead is how much white space may come before the opening tag.
	longestLead = 256
)

// thinkTags takes a leading <think>…</think> out of a reply's first text, and makes a reasoning block of it.
type thinkTags struct {
	reply     *Reply
	raw       strings.Builder // the text as the provider sent it
	held      string          // what may be the start of a tag
	reasoning *Block          // nil until the opening tag
	answering bool            // the rest is plain text
}

// next returns the part of a piece that is the answer.
func (t *thinkTags) next(piece string) string {
	t.raw.WriteString(piece)
	if t.answering {
		return piece
	}
	t.reply.Spend(len(piece))
	text := t.held + piece
	t.held = ""
	if t.reasoning == nil {
		start := strings.TrimLeft(text, whiteSpace)
		rest, opened := strings.CutPrefix(start, openingTag)
		switch {
		case opened:
			t.reasoning, text = t.reply.Open(llm.BlockReasoning), rest
		case strings.HasPrefix(openingTag, start) && len(text) <= longestLead:
			t.held = text
			return ""
		default:
			t.answering = true
			return text
		}
	}
	if !t.reasoning.closed {
		text = t.think(text)
	}
	text = strings.TrimLeft(text, whiteSpace)
	t.answering = text != ""
	return text
}

// think writes reasoning, and returns what follows the closing tag.
func (t *thinkTags) think(text string) string {
	thought, rest, closed := strings.Cut(text, closingTag)
	if i := strings.LastIndexByte(thought, '<'); !closed && i >= 0 && strings.HasPrefix(closingTag, thought[i:]) {
		thought, t.held = thought[:i], thought[i:]
	}
	t.reasoning.write(thought)
	if closed {
		t.reasoning.Close()
	}
	return rest
}

// rest returns the text that was held back for a tag that never came.
func (t *thinkTags) rest() string {
	held := t.held
	t.held = ""
	if t.reasoning == nil {
		return held
	}
	t.reasoning.write(held)
	t.reasoning.Close()
	return ""
}
