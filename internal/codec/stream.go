package codec

import (
	"regexp"
	"unicode/utf8"

	"github.com/llmbus/llmbus/pkg/llm"
)

// MaxDelta keeps an event within the line limits of clients.
const MaxDelta = 8 << 10

// Framer appends one dialect's events. Blocks come one at a time, each opened, extended and closed.
// It passes over whatever is native to another dialect.
type Framer interface {
	// Begin is given what is known of the answer, which in a live stream is only the start of its Response.
	Begin(dst []byte, a Answer) []byte
	// Shows reports whether the dialect has a form for the block as it stands.
	Shows(p Part) bool
	// Open leaves the block's text or arguments to Delta.
	Open(dst []byte, p Part) []byte
	Delta(dst []byte, text string) []byte
	NativeDelta(dst []byte, delta llm.Native) []byte
	Close(dst []byte, p Part) []byte
	NativeEvent(dst []byte, event llm.Native) []byte
	// End is told whether the native events have gone out, or must be taken from the answer.
	End(dst []byte, a Answer, live bool) []byte
}

// Stream turns one attempt's chunks into server-sent events. It writes nothing
// before the first content, so that an attempt which fails sooner goes unseen.
// Clients expect one block at a time, so a block that starts while another is open waits for its turn.
type Stream struct {
	framer  Framer
	opening Answer
	begun   bool
	shown   bool   // there has been content
	prelude []byte // the events before it

	held    llm.Assembler // what could not be sent as it came
	waiting []int         // the blocks that are not yet sent whole, in order
	blocks  map[int]*progress

	open bool          // waiting[0] has been opened
	live llm.ChunkType // its deltas
	sent int           // bytes of it
}

// progress is what is known of a block besides what the assembler holds.
type progress struct {
	ended  bool
	state  *llm.ReplayState
	deltas []llm.Native // that came before it was opened
}

// NewStream returns the stream of one attempt.
func NewStream(f Framer) *Stream { return &Stream{framer: f, blocks: map[int]*progress{}} }

// Append appends the events for the next chunks.
func (s *Stream) Append(dst []byte, chunks []llm.Chunk) []byte {
	for ; len(chunks) > 0 && !s.shown; chunks = chunks[1:] {
		s.prelude = s.next(s.prelude, &chunks[0])
		if s.shown {
			dst, s.prelude = append(dst, s.prelude...), nil
		}
	}
	for i := range chunks {
		dst = s.next(dst, &chunks[i])
	}
	return dst
}

func (s *Stream) next(dst []byte, c *llm.Chunk) []byte {
	if c.Response != nil && !s.begun {
		s.opening.Response = *c.Response
	}
	current := s.open && c.Index == s.waiting[0]
	switch {
	case current && c.Type == s.live:
		return s.extend(dst, c.Text+c.ArgumentsDelta)
	case c.Type == llm.ChunkUsage, c.Type == llm.ChunkFinish:
		return dst
	case c.Type == llm.ChunkNativeEvent && c.Native != nil:
		return s.framer.NativeEvent(s.begin(dst), *c.Native)
	case current && c.Type == llm.ChunkNativeDelta && c.Native != nil:
		return s.framer.NativeDelta(dst, *c.Native)
	default:
		s.hold(c)
		return s.release(dst, false)
	}
}

// AppendWhole appends every event of an answer of which nothing has been sent.
func (s *Stream) AppendWhole(dst []byte, a Answer) []byte {
	dst = s.framer.Begin(dst, a)
	for _, p := range a.Parts() {
		if s.framer.Shows(p) {
			dst = s.framer.Close(s.extend(s.framer.Open(dst, p), p.Text+p.Arguments), p)
		}
	}
	return s.framer.End(dst, a, false)
}

// AppendEnd appends whatever was held back, then the events that say the answer is whole.
func (s *Stream) AppendEnd(dst []byte, a Answer) []byte {
	for _, index := range s.waiting {
		s.blocks[index].ended = true
	}
	dst = s.release(append(dst, s.prelude...), a.Finish == llm.FinishMaxTokens)
	return s.framer.End(s.begin(dst), a, true)
}

func (s *Stream) hold(c *llm.Chunk) {
	s.held.Push(*c)
	b := s.blocks[c.Index]
	if b == nil {
		if _, known := s.held.Block(c.Index); !known {
			return
		}
		b = &progress{}
		s.blocks[c.Index], s.waiting = b, append(s.waiting, c.Index)
	}
	switch {
	case b.ended:
	case c.Type == llm.ChunkBlockEnd && c.Block != nil:
		b.ended, b.state, b.deltas = true, c.ReplayState, nil
	case c.Type == llm.ChunkNativeDelta && c.Native != nil:
		b.deltas = append(b.deltas, *c.Native)
	}
}

var deltaTypes = map[llm.BlockType]llm.ChunkType{
	llm.BlockText: llm.ChunkTextDelta, llm.BlockReasoning: llm.ChunkReasoningDelta, llm.BlockToolCall: llm.ChunkToolCallDelta,
}

// release sends what it can of the waiting blocks. A reply that was cut off starts no further tool call.
func (s *Stream) release(dst []byte, cutOff bool) []byte {
	for ; len(s.waiting) > 0; s.waiting = s.waiting[1:] {
		b := s.blocks[s.waiting[0]]
		p := Part{Whole: b.ended}
		p.Block, _ = s.held.Block(s.waiting[0])
		if b.state != nil && len(b.state.Blocks) == 1 {
			p.Issuer, p.State = b.state.Issuer, b.state.Blocks[0]
		}
		body := p.Text + p.Arguments
		ready := b.ended || body != "" || p.Type == llm.BlockNative
		if p.Type == llm.BlockToolCall {
			ready = ready && !cutOff && (b.ended || p.Name != "")
		}
		if !s.open && ready && s.framer.Shows(p) {
			dst = s.framer.Open(s.begin(dst), p)
			s.open, s.live, s.sent = true, deltaTypes[p.Type], 0
			s.shown = s.shown || p.Type == llm.BlockToolCall || p.Type == llm.BlockNative
			for _, delta := range b.deltas {
				dst = s.framer.NativeDelta(dst, delta)
			}
		}
		if s.open && len(body) > s.sent {
			dst = s.extend(dst, body[s.sent:])
		}
		if !b.ended {
			break
		}
		if s.open {
			dst, s.open = s.framer.Close(dst, p), false
		}
	}
	return dst
}

func (s *Stream) begin(dst []byte) []byte {
	if s.begun {
		return dst
	}
	s.begun = true
	return s.framer.Begin(dst, s.opening)
}

func (s *Stream) extend(dst []byte, text string) []byte {
	s.sent += len(text)
	s.shown = s.shown || text != ""
	for piece := range Pieces(text) {
		dst = s.framer.Delta(dst, piece)
	}
	return dst
}

// Pieces yields a text in parts of at most MaxDelta bytes, cut between characters.
func Pieces(text string) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		for len(text) > 0 {
			cut := min(len(text), MaxDelta)
			for cut < len(text) && cut > MaxDelta-utf8.UTFMax && !utf8.RuneStart(text[cut]) {
				cut--
			}
			if !yield(text[:cut]) {
				return
			}
			text = text[cut:]
		}
	}
}

// AppendEventStart begins an event whose data repeats its name as "type". Further members, and then EventEnd, are to follow.
func AppendEventStart(dst []byte, name string) []byte {
	dst = append(append(append(dst, "event: "...), name...), "\ndata: {\"type\":\""...)
	return append(append(dst, name...), '"')
}

// EventEnd closes the object of an event's data, and the event.
const EventEnd = "}\n\n"

// EventName matches the names of a provider's events that are safe to pass on.
var EventName = regexp.MustCompile(`^[\w.:/-]+$`)
