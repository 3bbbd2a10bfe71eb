package events

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// itemBytes is the rough size in memory of an item, without its text.
const itemBytes = 256

// packedChunks gathers consecutive chunks of one attempt for their line.
type packedChunks struct {
	joinedChunks
	ref     Run // without chunks
	timeMs  int64
	lastMs  int64
	gaps    []byte // from each chunk to the next, each after a comma
	delayed bool   // some gap is not 0

	items []packedItem
	texts map[textKey]*strings.Builder // of the blocks that are open
	size  int
}

// packedItem is one chunk, or consecutive deltas that differ only in their text.
type packedItem struct {
	chunk   llm.Chunk
	lengths []byte // of the deltas in characters, each after a comma
	// text is the whole of its block's, and is written if the item is the block's first with any.
	text  *strings.Builder
	first bool
	// member is where native deltas have their text.
	member string
	// repeats marks a block-end that has just its deltas' text.
	repeats bool
}

// textKey names the deltas whose texts stand together.
type textKey struct {
	kind  llm.ChunkType
	index int
}

// deltaText returns where a delta has its text, and nil for any other chunk.
func deltaText(c *llm.Chunk) *string {
	switch c.Type {
	case llm.ChunkTextDelta, llm.ChunkReasoningDelta:
		return &c.Text
	case llm.ChunkToolCallDelta:
		return &c.ArgumentsDelta
	default:
		return nil
	}
}

// blockText returns where a block has what its deltas bring, and their key.
func blockText(b *llm.Block, index int) (*string, textKey) {
	switch b.Type {
	case llm.BlockToolCall:
		return &b.Arguments, textKey{llm.ChunkToolCallDelta, index}
	case llm.BlockReasoning:
		return &b.Text, textKey{llm.ChunkReasoningDelta, index}
	default:
		return &b.Text, textKey{llm.ChunkTextDelta, index}
	}
}

func newPackedChunks(e Event, run *Run) *packedChunks {
	at := unixMs(run.ChunkTime(e.Time, 0))
	return &packedChunks{
		joinedChunks: joinedChunks{first: e.Seq, next: e.Seq}, ref: Run{Turn: run.Turn, Step: run.Step, Attempt: run.Attempt},
		timeMs: at, lastMs: at, texts: map[textKey]*strings.Builder{}, items: make([]packedItem, 0, 6), size: itemBytes,
	}
}

func (c *packedChunks) continuedBy(e Event, run *Run) bool {
	return c != nil && e.Seq == c.next && e.Time.IsZero() == (c.timeMs == 0) &&
		run.Turn == c.ref.Turn && run.Step == c.ref.Step && run.Attempt == c.ref.Attempt
}

func (c *packedChunks) add(e Event, run *Run) {
	for i := range run.Chunks {
		if at := unixMs(run.ChunkTime(e.Time, i)); c.next > c.first {
			c.gaps = strconv.AppendInt(append(c.gaps, ','), at-c.lastMs, 10)
			c.delayed, c.lastMs = c.delayed || at != c.lastMs, at
		}
		c.next++
		switch chunk := &run.Chunks[i]; {
		case deltaText(chunk) != nil:
			c.addDelta(chunk)
		case !c.joinNative(chunk):
			c.addWhole(chunk)
		}
	}
}

func (c *packedChunks) addDelta(delta *llm.Chunk) {
	item := c.lastItem()
	if item.chunk.Type != delta.Type || item.chunk.Index != delta.Index || item.chunk.ID != delta.ID || item.chunk.Name != delta.Name {
		key := textKey{delta.Type, delta.Index}
		text, begun := c.texts[key]
		if !begun {
			text = new(strings.Builder)
			c.texts[key] = text
		}
		c.items = append(c.items, packedItem{chunk: llm.Chunk{Type: delta.Type, Index: delta.Index, ID: delta.ID, Name: delta.Name}, text: text, first: !begun})
		c.size += itemBytes
		item = c.lastItem()
	}
	c.extend(item, *deltaText(delta))
}

func (c *packedChunks) extend(item *packedItem, piece string) {
	if !utf8.ValidString(piece) {
		piece = string([]rune(piece)) // as on a line of its own: two halves must not make a character
	}
	item.text.WriteString(piece)
	item.lengths = strconv.AppendInt(append(item.lengths, ','), int64(utf8.RuneCountInString(piece)), 10)
	c.size += len(piece) + len(",4,20")
}

func (c *packedChunks) addWhole(chunk *llm.Chunk) {
	item := packedItem{chunk: *chunk}
	c.size += itemBytes
	if chunk.Native != nil {
		c.size += len(chunk.Native.JSON)
	}
	if chunk.Type == llm.ChunkBlockEnd && chunk.Block != nil {
		whole, key := blockText(chunk.Block, chunk.Index)
		text := c.texts[key]
		item.repeats = text != nil && text.String() == *whole
		if item.repeats {
			delete(c.texts, key)
		}
		c.size += len(*whole) + len(chunk.Block.Data) + len(chunk.Block.Native.JSON)
	}
	c.items = append(c.items, item)
}

func (c *packedChunks) lastItem() *packedItem {
	if len(c.items) == 0 {
		return new(packedItem)
	}
	return &c.items[len(c.items)-1]
}

// joinNative adds a native chunk to the last item if they differ in one string alone, as the pieces of a server tool's input do.
func (c *packedChunks) joinNative(chunk *llm.Chunk) bool {
	item := c.lastItem()
	if !isNative(chunk) || !isNative(&item.chunk) {
		return false
	}
	for name, value := range rawjson.Members([]byte(chunk.Native.JSON)) {
		member, piece := string(name), rawjson.String(value)
		if member == "type" || member == "" || item.member != "" && member != item.member || !equalNative(withMember(item.chunk, member, piece), *chunk) {
			continue
		}
		if item.member == "" {
			earlier := rawjson.String(rawjson.Member([]byte(item.chunk.Native.JSON), member))
			if earlier == piece || !equalNative(withMember(item.chunk, member, earlier), item.chunk) {
				continue
			}
			item.member, item.text = member, new(strings.Builder)
			c.extend(item, earlier)
		}
		c.extend(item, piece)
		return true
	}
	return false
}

// isNative reports whether a chunk is a native delta or event, and no more.
func isNative(c *llm.Chunk) bool {
	return (c.Type == llm.ChunkNativeDelta || c.Type == llm.ChunkNativeEvent) && c.Native != nil &&
		*c == llm.Chunk{Type: c.Type, Index: c.Index, Native: c.Native}
}

func equalNative(a, b llm.Chunk) bool {
	return a.Type == b.Type && a.Index == b.Index && *a.Native == *b.Native
}

// withMember returns a native chunk with that text in one member.
func withMember(c llm.Chunk, member, text string) llm.Chunk {
	object := rawjson.Parse([]byte(c.Native.JSON))
	object.Set(member, rawjson.Quote(text))
	c.Native = &llm.Native{Dialect: c.Native.Dialect, JSON: llm.RawJSON(object.JSON())}
	return c
}

func (c *packedChunks) appendLine(dst []byte, numbered bool) ([]byte, error) {
	dst = append(dst, `{"type":"assistant/chunk"`...)
	if numbered {
		dst = appendSeq(dst, c.first)
	}
	dst = append(c.ref.appendOpening(appendTime(dst, fromUnixMs(c.timeMs))), `,"chunks":[`...)
	c.chunks = make([]llm.Chunk, len(c.items))
	for i := range c.items {
		if i > 0 {
			dst = append(dst, ',')
		}
		var err error
		c.chunks[i] = c.items[i].joined()
		if dst, err = c.items[i].appendTo(dst, c.chunks[i]); err != nil {
			return nil, err
		}
	}
	dst = append(dst, ']')
	if c.delayed {
		dst = appendList(dst, `,"dt":`, c.gaps)
	}
	return closeLine(append(append(dst, '}'), packedMark...), ""), nil
}

// joined returns the item as one chunk.
func (item *packedItem) joined() llm.Chunk {
	chunk := item.chunk
	if item.member != "" {
		return withMember(chunk, item.member, item.text.String())
	}
	if item.first {
		*deltaText(&chunk) = item.text.String()
	}
	return chunk
}

func (item *packedItem) appendTo(dst []byte, joined llm.Chunk) ([]byte, error) {
	if item.repeats {
		joined.Block = new(*joined.Block)
		text, _ := blockText(joined.Block, joined.Index)
		*text = ""
	}
	dst, err := appendChunk(dst, &joined)
	dst = bytes.TrimSuffix(dst, []byte("}"))
	if item.member != "" {
		dst = rawjson.AppendString(append(dst, `,"member":`...), item.member)
	}
	if item.lengths != nil {
		dst = appendList(dst, `,"lengths":`, item.lengths)
	}
	if item.repeats {
		dst = append(dst, packedMark...)
	}
	return append(dst, '}'), err
}

// appendList appends a field whose numbers each follow a comma.
func appendList(dst []byte, name string, numbers []byte) []byte {
	return append(append(append(append(dst, name...), '['), numbers[1:]...), ']')
}
