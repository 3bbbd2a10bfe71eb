package replayer

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/goccy/go-json"
	"github.com/klauspost/compress/s2"

	"github.com/llmbus/llmbus/pkg/llm"
)

// segmentBytes is how much of a chunkBuffer is decompressed at a time.
const segmentBytes = 64 << 10

// A tag begins each encoded chunk. A delta is encoded as its index and strings, any other chunk as JSON.
const (
	tagJSON byte = iota
	tagText
	tagReasoning
	tagToolCall
)

// chunkBuffer holds one attempt's chunks, compressed.
type chunkBuffer struct {
	segments [][]byte // compressed
	open     []byte
	sum      digest // of the segments, uncompressed
}

func (b *chunkBuffer) add(c *llm.Chunk) error {
	switch c.Type {
	case llm.ChunkTextDelta:
		b.open = appendText(appendTag(b.open, tagText, c.Index), c.Text)
	case llm.ChunkReasoningDelta:
		b.open = appendText(appendTag(b.open, tagReasoning, c.Index), c.Text)
	case llm.ChunkToolCallDelta:
		b.open = appendText(appendText(appendText(appendTag(b.open, tagToolCall, c.Index), c.ID), c.Name), c.ArgumentsDelta)
	default:
		whole, err := c.AppendJSON(nil)
		if err != nil {
			return err
		}
		b.open = appendText(appendTag(b.open, tagJSON, 0), whole)
	}
	if len(b.open) >= segmentBytes || c.Reason != nil {
		b.sum = sha256.Sum256(append(b.open, b.sum[:]...))
		b.segments, b.open = append(b.segments, slices.Clone(s2.Encode(nil, b.open))), b.open[:0]
	}
	if c.Reason != nil {
		b.open = nil
	}
	return nil
}

func appendTag(dst []byte, tag byte, index int) []byte {
	return binary.AppendVarint(append(dst, tag), int64(index))
}

func appendText[T string | []byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// all yields the chunks. It is complete only once the finish has been added.
func (b *chunkBuffer) all() iter.Seq[llm.Chunk] {
	return func(yield func(llm.Chunk) bool) {
		for _, segment := range b.segments {
			unpacked, _ := s2.Decode(nil, segment) // add encoded it
			for rest := segmentReader(unpacked); len(rest) > 0; {
				if !yield(rest.chunk()) {
					return
				}
			}
		}
	}
}

// segmentReader is the part of a segment that is still to be decoded.
type segmentReader []byte

func (r *segmentReader) chunk() (c llm.Chunk) {
	tag := (*r)[0]
	index, n := binary.Varint((*r)[1:])
	*r, c.Index = (*r)[1+n:], int(index)
	switch tag {
	case tagText:
		c.Type, c.Text = llm.ChunkTextDelta, string(r.text())
	case tagReasoning:
		c.Type, c.Text = llm.ChunkReasoningDelta, string(r.text())
	case tagToolCall:
		c.Type, c.ID, c.Name, c.ArgumentsDelta = llm.ChunkToolCallDelta, string(r.text()), string(r.text()), string(r.text())
	default:
		return decodeChunk(r.text())
	}
	return c
}

func decodeChunk(whole []byte) (c llm.Chunk) {
	_ = json.Unmarshal(whole, &c) // add encoded it
	return c
}

func (r *segmentReader) text() []byte {
	length, n := binary.Uvarint(*r)
	text := (*r)[n : n+int(length)]
	*r = (*r)[n+int(length):]
	return text
}
