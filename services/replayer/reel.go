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

// segmentBytes is how much of a reel is unpacked at a time.
const segmentBytes = 64 << 10

// How a chunk is held. A delta is its index and its strings; any other chunk is its JSON.
const (
	tagJSON byte = iota
	tagText
	tagReasoning
	tagToolCall
)

// reel holds one attempt's chunks in less room than their text takes.
type reel struct {
	segments [][]byte // compressed
	open     []byte
	sum      digest // of the segments, uncompressed
}

func (r *reel) add(c *llm.Chunk) error {
	switch c.Type {
	case llm.ChunkTextDelta:
		r.open = appendText(appendTag(r.open, tagText, c.Index), c.Text)
	case llm.ChunkReasoningDelta:
		r.open = appendText(appendTag(r.open, tagReasoning, c.Index), c.Text)
	case llm.ChunkToolCallDelta:
		r.open = appendText(appendText(appendText(appendTag(r.open, tagToolCall, c.Index), c.ID), c.Name), c.ArgumentsDelta)
	default:
		whole, err := c.AppendJSON(nil)
		if err != nil {
			return err
		}
		r.open = appendText(appendTag(r.open, tagJSON, 0), whole)
	}
	if len(r.open) >= segmentBytes || c.Reason != nil {
		r.sum = sha256.Sum256(append(r.open, r.sum[:]...))
		r.segments, r.open = append(r.segments, slices.Clone(s2.Encode(nil, r.open))), r.open[:0]
	}
	if c.Reason != nil {
		r.open = nil
	}
	return nil
}

func appendTag(dst []byte, tag byte, index int) []byte {
	return binary.AppendVarint(append(dst, tag), int64(index))
}

func appendText[T string | []byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// chunks yields what was added, once the finish has been.
func (r *reel) chunks() iter.Seq[llm.Chunk] {
	return func(yield func(llm.Chunk) bool) {
		for _, segment := range r.segments {
			unpacked, _ := s2.Decode(nil, segment) // add encoded it
			for rest := unread(unpacked); len(rest) > 0; {
				if !yield(rest.chunk()) {
					return
				}
			}
		}
	}
}

type unread []byte

func (u *unread) chunk() (c llm.Chunk) {
	tag := (*u)[0]
	index, n := binary.Varint((*u)[1:])
	*u, c.Index = (*u)[1+n:], int(index)
	switch tag {
	case tagText:
		c.Type, c.Text = llm.ChunkTextDelta, string(u.text())
	case tagReasoning:
		c.Type, c.Text = llm.ChunkReasoningDelta, string(u.text())
	case tagToolCall:
		c.Type, c.ID, c.Name, c.ArgumentsDelta = llm.ChunkToolCallDelta, string(u.text()), string(u.text()), string(u.text())
	default:
		return decodeChunk(u.text())
	}
	return c
}

func decodeChunk(whole []byte) (c llm.Chunk) {
	_ = json.Unmarshal(whole, &c) // add encoded it
	return c
}

func (u *unread) text() []byte {
	length, n := binary.Uvarint(*u)
	text := (*u)[n : n+int(length)]
	*u = (*u)[n+int(length):]
	return text
}
