package redact

import (
	"regexp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// attempt redacts the events that hold one attempt's chunks. Each text is matched whole, and then split where it was.
func (p *pass) attempt(held []events.Event) []events.Event {
	var chunks []*llm.Chunk
	for i, e := range held {
		if run, ok := e.Data.(*events.Run); ok {
			run = new(*run)
			run.Chunks, held[i].Data = slices.Clone(run.Chunks), run
			for j := range run.Chunks {
				chunks = append(chunks, &run.Chunks[j])
			}
		}
	}
	blocks := blocksOf(chunks)
	p.deltas(blocks)
	if !slices.ContainsFunc(chunks, func(c *llm.Chunk) bool { return c.Reason != nil && c.Reason.Failure == nil }) {
		for _, b := range blocks { // these make no message, so no later request has their text
			if b.end == nil {
				p.dropFragment(b.deltas)
			}
		}
	}
	p.nativeDeltas(slices.DeleteFunc(chunks, func(c *llm.Chunk) bool { return !isNativePiece(c) }))
	for i, e := range held {
		held[i] = p.event(e)
	}
	return held
}

// streamed is where one block's text stands in the chunks.
type streamed struct {
	kind   llm.BlockType
	deltas []*string
	end    *llm.Block
}

// blocksOf lists blocks as llm.Assembler does. It gives each block-end a copy of its block.
func blocksOf(chunks []*llm.Chunk) (blocks []*streamed) {
	byIndex := map[int]*streamed{}
	at := func(index int, kind llm.BlockType) *streamed {
		if byIndex[index] == nil {
			byIndex[index] = &streamed{kind: kind}
			blocks = append(blocks, byIndex[index])
		}
		return byIndex[index]
	}
	for _, c := range chunks {
		var b *streamed
		switch {
		case c.Type == llm.ChunkBlockStart:
			at(c.Index, c.BlockType)
		case c.Type == llm.ChunkReasoningDelta:
			b = at(c.Index, llm.BlockReasoning)
		case c.Type == llm.ChunkToolCallDelta:
			b = at(c.Index, llm.BlockToolCall)
		case c.Text != "" || c.Type == llm.ChunkTextDelta:
			b = at(c.Index, llm.BlockText)
		case c.Block != nil:
			if ended := at(c.Index, c.Block.Type); ended.end == nil {
				c.Block = new(*c.Block)
				ended.kind, ended.end = c.Block.Type, c.Block
			}
		}
		if b != nil && c.Type == llm.ChunkToolCallDelta {
			b.deltas = append(b.deltas, &c.ArgumentsDelta)
		} else if b != nil {
			b.deltas = append(b.deltas, &c.Text)
		}
	}
	return blocks
}

// deltas does to the deltas what the walk does to the message that they make.
func (p *pass) deltas(blocks []*streamed) {
	types := make([]llm.BlockType, len(blocks))
	for i, b := range blocks {
		types[i] = b.kind
	}
	// The deltas of a block that has a block-end are a second copy of its text. The others only give them context here.
	p.joinedText(types, func(i int) []*string {
		if blocks[i].end == nil {
			return []*string{new(join(blocks[i].deltas))}
		}
		return blocks[i].deltas
	})
	p.joinedText(types, func(i int) []*string {
		if blocks[i].end == nil {
			return blocks[i].deltas
		}
		return []*string{&blocks[i].end.Text}
	})
	for _, b := range blocks {
		p.pieces(b.deltas)
	}
}

func join(pieces []*string) string {
	var text strings.Builder
	for _, piece := range pieces {
		text.WriteString(*piece)
	}
	return text.String()
}

func isNativePiece(c *llm.Chunk) bool {
	return c.Native != nil && (c.Type == llm.ChunkNativeDelta || c.Type == llm.ChunkNativeEvent)
}

// comesWhole matches the paths of strings that a provider never splits. Joined, the end of one and the start of the next could match.
var comesWhole = regexp.MustCompile(`citation|annotation|[._](type|id)$`)

// nativeDeltas takes the strings that stand at one path, in chunks of one block and type, for the pieces of a text.
func (p *pass) nativeDeltas(chunks []*llm.Chunk) {
	type place struct {
		index           int
		eventType, path string
	}
	texts := map[place][]*string{}
	var inOrder []*string
	isPiece := func(path []string, value []byte) bool {
		return rawjson.Is(value, '"') && !comesWhole.MatchString(strings.Join(path, "."))
	}
	for _, c := range chunks {
		native := p.withoutOpaque([]byte(c.Native.JSON))
		eventType := rawjson.String(rawjson.Member(native, "type"))
		native = mapJSON(native, []string{""}, func(path []string, value []byte) []byte {
			if !isPiece(path, value) {
				return nil
			}
			at, piece := place{c.Index, eventType, strings.Join(path, ".")}, new(rawjson.String(value))
			texts[at], inOrder = append(texts[at], piece), append(inOrder, piece)
			return nil
		})
		c.Native = &llm.Native{Dialect: c.Native.Dialect, JSON: llm.RawJSON(native)}
	}
	for at, pieces := range texts {
		if len(pieces) > 1 && p.removesString(at.path[strings.LastIndex(at.path, ".")+1:], join(pieces)) {
			for _, piece := range pieces {
				*piece = ""
			}
		}
		p.pieces(pieces)
	}
	for _, c := range chunks {
		native := mapJSON([]byte(c.Native.JSON), []string{""}, func(path []string, value []byte) []byte {
			if !isPiece(path, value) {
				return nil
			}
			piece := *inOrder[0]
			inOrder = inOrder[1:]
			return rawjson.Quote(piece)
		})
		c.Native.JSON = llm.RawJSON(native)
	}
}
