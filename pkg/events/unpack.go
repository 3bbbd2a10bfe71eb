package events

import (
	"cmp"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// joinedChunks are the chunks of a packed line, with the deltas of each block joined.
type joinedChunks struct {
	first, next int64 // seqs
	chunks      []llm.Chunk
}

// fill gives a packed message what its line leaves out.
func (j *joinedChunks) fill(m *Message) {
	call := Call{firstSeq: j.first, chunks: j.next - j.first}
	call.assembler.Push(j.chunks...)
	reply := call.Reply()
	m.Message.Content, m.Message.Source.ReplayState, m.Response = reply.Content, reply.ReplayState, reply.Response
	m.SourceEventSeqs = call.ChunkSeqs()
}

// fill gives a packed request its seqs.
func (r *references) fill(request *Request, same []string) error {
	request.InputSeqs = r.inputs
	for _, name := range same {
		switch {
		case name == sameSystem && r.system != nil:
			request.SystemSeq = r.system
		case name == sameTools && r.tools != nil:
			request.ToolsSeq = r.tools
		default:
			return fmt.Errorf("no earlier request has the same %.40q", name)
		}
	}
	return nil
}

// packedLine is the data of a packed line of chunks.
type packedLine struct {
	Turn    int        `json:"turn"`
	Step    int        `json:"step"`
	Attempt int        `json:"attempt"`
	Items   []lineItem `json:"chunks"`
	Gaps    []int64    `json:"dt"`

	joined []llm.Chunk
	count  int64 // of its chunks
}

type lineItem struct {
	llm.Chunk
	Member  string  `json:"member"`
	Lengths []int64 `json:"lengths"`
	Packed  bool    `json:"packed"`

	text *cutter // nil unless it stands for deltas
}

// packedChunks decodes and checks the whole line, so that a damaged one yields no chunk.
func (r *row) packedChunks() (*packedLine, error) {
	p := new(packedLine)
	if err := json.Unmarshal(r.data, p); err != nil {
		return nil, fmt.Errorf("%s: %w", TypeChunk, err)
	}
	texts := map[textKey]*cutter{}
	for i := range p.Items {
		item := &p.Items[i]
		if err := item.link(texts); err != nil {
			return nil, err
		}
		p.joined, p.count = append(p.joined, item.Chunk), p.count+int64(max(len(item.Lengths), 1))
	}
	if p.Attempt == 0 || p.Gaps != nil && int64(len(p.Gaps)) != p.count-1 {
		return nil, fmt.Errorf("attempt %d cannot have %d chunks and %d gaps between them", p.Attempt, p.count, len(p.Gaps))
	}
	return p, cmp.Or(checkShape(&Run{Chunks: p.joined}), checkSeqAndTime(r.Seq+p.count-1, 0), r.checkGaps(p.Gaps))
}

// link connects an item to its block's text.
func (item *lineItem) link(texts map[textKey]*cutter) error {
	switch text := deltaText(&item.Chunk); {
	case item.Packed && item.Block != nil && item.Lengths == nil:
		whole, key := blockText(item.Block, item.Index)
		if texts[key] == nil {
			return fmt.Errorf("the end of block %d is packed, and no delta has its text", item.Index)
		}
		*whole = texts[key].rest
		delete(texts, key)
		return nil
	case len(item.Lengths) == 0:
		return nil
	case text != nil:
		key := textKey{item.Type, item.Index}
		if texts[key] == nil {
			texts[key] = newCutter(*text)
		} else if *text != "" {
			return fmt.Errorf("block %d has its text twice", item.Index)
		}
		item.text = texts[key]
	case isNative(&item.Chunk) && item.Member != "":
		item.text = newCutter(rawjson.String(rawjson.Member([]byte(item.Native.JSON), item.Member)))
		item.Chunk = withMember(item.Chunk, item.Member, "")
	default:
		return fmt.Errorf("a %.40q chunk has no text for its lengths", item.Type)
	}
	return item.text.expect(item.Lengths)
}

// each calls use with each chunk of the row's line, and the rough size of its JSON.
func (p *packedLine) each(r *row, use func(c *chunkLine, size int)) {
	c := chunkLine{packed: true, seq: r.Seq, timeMs: r.Time, arrivalMs: r.Time, turn: p.Turn, step: p.Step, attempt: p.Attempt}
	gaps := p.Gaps
	emit := func(size int) {
		use(&c, 64+size)
		c.seq = NoSeq
		if len(gaps) > 0 && r.Time != 0 {
			c.timeMs += gaps[0]
			c.arrivalMs, gaps = c.timeMs, gaps[1:]
		}
	}
	for i := range p.Items {
		item := &p.Items[i]
		c.chunk = item.Chunk
		if item.text == nil {
			emit(0)
		}
		for _, length := range item.Lengths {
			piece := item.text.cut(length)
			if text := deltaText(&c.chunk); text != nil {
				*text = piece
			} else {
				c.chunk = withMember(item.Chunk, item.Member, piece)
			}
			emit(len(piece))
		}
	}
}

// cutter cuts a block's text into its deltas. If the text was edited, so that
// their lengths no longer add up, each delta gets its share of the new text.
type cutter struct {
	rest               string
	characters, stated int64 // in the text, and by the lengths
	given, asked       int64 // so far
}

func newCutter(text string) *cutter {
	return &cutter{rest: text, characters: int64(utf8.RuneCountInString(text))}
}

func (c *cutter) expect(lengths []int64) error {
	for _, length := range lengths {
		if length < 0 || length > maxLineBytes-c.stated {
			return errors.New("a delta's length is out of range")
		}
		c.stated += length
	}
	return nil
}

func (c *cutter) cut(length int64) string {
	c.asked += length
	due := c.characters
	if c.asked < c.stated {
		due = c.asked * c.characters / c.stated
	}
	end := 0
	for ; c.given < due; c.given++ {
		_, width := utf8.DecodeRuneInString(c.rest[end:])
		end += width
	}
	piece := c.rest[:end]
	c.rest = c.rest[end:]
	return piece
}

// readPackedChunks yields the chunks of a packed line, and keeps them for the message that follows.
func (f *fileReader) readPackedChunks(r *row) error {
	p, err := r.packedChunks()
	if err == nil {
		p.each(r, f.gather)
		f.joined = joinedChunks{first: f.next - p.count, next: f.next, chunks: p.joined}
	}
	return err
}

// fill gives the event of a packed line what that leaves out.
func (f *fileReader) fill(r *row, data Data) error {
	switch d := data.(type) {
	case *Message:
		if f.joined.chunks == nil || f.joined.next != f.next {
			return errors.New("a packed message must follow the packed line of its chunks")
		}
		f.joined.fill(d)
	case *Request:
		var same []string
		if err := r.beside.decode("same", &same); err != nil {
			return err
		}
		return f.references.fill(d, same)
	}
	return nil
}
