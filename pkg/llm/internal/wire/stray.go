package wire

import (
	"bytes"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

// stray gathers the lines of a body that belong to no event, which the SSE
// standard has a parser skip. llama.cpp reports an error in a field named
// "error" and then sends [DONE], and Gemini as bare JSON.
type stray struct {
	text     []byte
	line     int  // where the current line starts in text
	skipping bool // the current line is an event's, or a comment
}

var eventLines = [][]byte{[]byte("data:"), []byte("event:"), []byte(":"), []byte("id:"), []byte("retry:")}

func belongsToEvent(line []byte) bool {
	return slices.ContainsFunc(eventLines, func(start []byte) bool { return bytes.HasPrefix(line, start) })
}

// watch reads the next bytes of the body, and returns how many it took. It stops short of a stray line that
// others precede, so that an event which ends the reply is acted on first, however the bytes were split.
func (s *stray) watch(p []byte) (taken int) {
	for piece := range bytes.Lines(p) {
		atStart := len(s.text) == s.line
		switch {
		case s.skipping, len(s.text) >= maxErrorBytes:
		case atStart && (piece[0] == '\n' || belongsToEvent(piece)):
			s.skipping = true
		case atStart && taken > 0:
			return taken
		default:
			if s.text = append(s.text, piece...); belongsToEvent(s.text[s.line:]) {
				s.text, s.skipping = s.text[:s.line], true
			}
		}
		if taken += len(piece); piece[len(piece)-1] == '\n' {
			s.line, s.skipping = len(s.text), false
		}
	}
	return taken
}

// report returns the error that the stray lines hold, if they hold one.
func (s *stray) report() (body []byte, ok bool) {
	for line := range bytes.Lines(s.text) {
		if body, ok = bytes.CutPrefix(line, []byte("error:")); ok {
			return body, true
		}
	}
	return s.text, s.isJSON() && fault.IsReport(s.text)
}

func (s *stray) isJSON() bool {
	text := bytes.TrimSpace(s.text)
	return bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
}
