package events

import (
	"bytes"
	"unicode/utf8"

	"github.com/goccy/go-json/jsontext"

	"github.com/llmbus/llmbus/pkg/llm"
)

// scanDelta is the fast path for a delta's line that is formatted exactly as llmbus
// or DeepSeek Harness writes it. Most lines are, and it reads a file about seven times
// as fast. It accepts only what row.event would read in the same way.
func (c *chunkLine) scanDelta(line []byte) bool {
	s := cursor{rest: line}
	if !s.skip(`{"type":"assistant/chunk"`) {
		return false
	}
	c.seq = NoSeq
	if s.skip(`,"seq":`) {
		c.seq = s.number(maxSeq)
	}
	if s.skip(`,"time":`) {
		c.timeMs = s.number(maxTimeMs)
		c.arrivalMs = c.timeMs
	}
	c.turn = s.count(`,"data":{"turn":`)
	c.step = s.count(`,"step":`)
	if s.skip(`,"attempt":`) {
		c.attempt = s.count("")
	}
	switch d := &c.chunk; {
	case s.skip(`,"chunk":{"type":"text-delta"`):
		d.Type, d.Index, d.Text = llm.ChunkTextDelta, s.count(`,"index":`), s.text(`,"text":`)
	case s.skip(`,"chunk":{"type":"reasoning-delta"`):
		d.Type, d.Index, d.Text = llm.ChunkReasoningDelta, s.count(`,"index":`), s.text(`,"text":`)
	case s.skip(`,"chunk":{"type":"tool-call-delta"`):
		d.Type, d.Index, d.ID = llm.ChunkToolCallDelta, s.count(`,"index":`), s.text(`,"id":`)
		if s.skip(`,"name":`) {
			d.Name = s.text("")
		}
		d.ArgumentsDelta = s.text(`,"argumentsDelta":`)
	default:
		return false
	}
	return string(s.rest) == "}}}"
}

// cursor walks a line. On anything unexpected it drops the rest, so that every later step fails too.
type cursor struct{ rest []byte }

func (s *cursor) skip(literal string) bool {
	if len(s.rest) < len(literal) || string(s.rest[:len(literal)]) != literal {
		return false
	}
	s.rest = s.rest[len(literal):]
	return true
}

func (s *cursor) count(after string) int {
	if !s.skip(after) {
		s.rest = nil
	}
	return int(s.number(maxSeq))
}

func (s *cursor) number(limit int64) (n int64) {
	digits := 0
	for _, b := range s.rest {
		if b-'0' > 9 || n > limit {
			break
		}
		n, digits = n*10+int64(b-'0'), digits+1
	}
	if digits == 0 || n > limit || digits > 1 && s.rest[0] == '0' {
		s.rest = nil
		return 0
	}
	s.rest = s.rest[digits:]
	return n
}

func (s *cursor) text(after string) string {
	if s.skip(after) && bytes.HasPrefix(s.rest, []byte(`"`)) {
		plain := true
		for i := 1; i < len(s.rest); i++ {
			switch b := s.rest[i]; {
			case b == '"':
				return s.unquote(i+1, plain)
			case b == '\\':
				plain = false
				i++
			case b < ' ' || b >= utf8.RuneSelf:
				plain = false
			}
		}
	}
	s.rest = nil
	return ""
}

func (s *cursor) unquote(length int, plain bool) string {
	quoted := s.rest[:length]
	s.rest = s.rest[length:]
	if plain {
		return string(quoted[1 : length-1])
	}
	var short [64]byte
	text, err := jsontext.AppendUnquote(short[:0], quoted)
	if err != nil {
		s.rest = nil
	}
	return string(text)
}
