package dialect

import (
	"unicode/utf8"

	"github.com/llmbus/llmbus/pkg/llm"
)

// maxDelta keeps an event within the line limits of clients.
const maxDelta = 8 << 10

// framer appends one dialect's events. Blocks come one at a time, each opened, extended and closed.
type framer interface {
	begin(dst []byte) []byte
	open(dst []byte, b llm.Block) []byte
	delta(dst []byte, text string) []byte
	close(dst []byte) []byte
	end(dst []byte, a Answer) []byte
}

// Stream turns one attempt's chunks into server-sent events. It writes nothing
// before the first content. Clients expect one block at a time, so a block that
// starts while another is open waits for its turn.
type Stream struct {
	framer framer
	begun  bool

	held    llm.Assembler // what could not be sent as it came
	waiting []int         // the blocks that are not yet sent whole, in order
	ended   map[int]bool  // by every block seen

	live llm.ChunkType // the deltas of waiting[0], once that is open
	sent int           // bytes of it
}

// Append appends the events for the next chunks.
func (s *Stream) Append(dst []byte, chunks []llm.Chunk) []byte {
	for i := range chunks {
		switch c := &chunks[i]; {
		case c.Type == s.live && s.live != "" && c.Index == s.waiting[0]:
			if c.Type == llm.ChunkToolCallDelta {
				dst = s.extend(dst, c.ArgumentsDelta)
			} else {
				dst = s.extend(dst, c.Text)
			}
		case c.Type != llm.ChunkUsage && c.Type != llm.ChunkFinish:
			s.hold(c)
			dst = s.release(dst, false)
		}
	}
	return dst
}

// AppendWhole appends every event of an answer of which nothing has been sent.
func (s *Stream) AppendWhole(dst []byte, a Answer) []byte {
	for i := range a.Content {
		s.hold(&llm.Chunk{Type: llm.ChunkBlockEnd, Index: i, Block: &a.Content[i]})
	}
	return s.AppendEnd(dst, a)
}

// AppendEnd appends whatever was held back, then the events that say the answer is whole.
func (s *Stream) AppendEnd(dst []byte, a Answer) []byte {
	for _, index := range s.waiting {
		s.ended[index] = true
	}
	return s.framer.end(s.begin(s.release(dst, a.Finish == llm.FinishMaxTokens)), a)
}

func (s *Stream) hold(c *llm.Chunk) {
	s.held.Push(*c)
	ended, seen := s.ended[c.Index]
	if !seen {
		s.waiting = append(s.waiting, c.Index)
	}
	if s.ended == nil {
		s.ended = map[int]bool{}
	}
	s.ended[c.Index] = ended || c.Type == llm.ChunkBlockEnd && c.Block != nil
}

// release sends what it can of the waiting blocks. A reply that was cut off starts no further tool call.
func (s *Stream) release(dst []byte, cutOff bool) []byte {
	for ; len(s.waiting) > 0; s.waiting = s.waiting[1:] {
		b, _ := s.held.Block(s.waiting[0])
		ended := s.ended[s.waiting[0]]
		body, deltas, ready := b.Text, llm.ChunkTextDelta, b.Text != ""
		switch b.Type {
		case llm.BlockReasoning:
			deltas = llm.ChunkReasoningDelta
		case llm.BlockToolCall:
			body, deltas = b.Arguments, llm.ChunkToolCallDelta
			ready = !cutOff && (ended || body != "" && b.Name != "")
		}
		if s.live == "" && ready {
			dst, s.live, s.sent = s.framer.open(s.begin(dst), b), deltas, 0
		}
		if s.live != "" && len(body) > s.sent {
			dst = s.extend(dst, body[s.sent:])
		}
		if !ended {
			break
		}
		if s.live != "" {
			dst, s.live = s.framer.close(dst), ""
		}
	}
	return dst
}

func (s *Stream) begin(dst []byte) []byte {
	if s.begun {
		return dst
	}
	s.begun = true
	return s.framer.begin(dst)
}

func (s *Stream) extend(dst []byte, text string) []byte {
	s.sent += len(text)
	for len(text) > maxDelta {
		cut := maxDelta
		for cut > maxDelta-utf8.UTFMax && !utf8.RuneStart(text[cut]) {
			cut--
		}
		dst, text = s.framer.delta(dst, text[:cut]), text[cut:]
	}
	if text == "" {
		return dst
	}
	return s.framer.delta(dst, text)
}
