package events

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// ErrNewerFormat marks data that a later llmbus stored.
var ErrNewerFormat = errors.New("stored by a newer llmbus: upgrade to read it")

// encodeData returns the JSON of an event's data.
func encodeData(d Data) ([]byte, error) {
	var value any = d
	switch d := d.(type) {
	case *Run:
		return d.encode()
	case *Custom:
		value = d.Data
	}
	raw, err := json.MarshalWithOption(value, json.DisableHTMLEscape())
	return validFrom(raw, 0), err
}

// validFrom replaces invalid UTF-8 in b[start:] with U+FFFD. The encoder does so in strings, but passes raw JSON through.
func validFrom(b []byte, start int) []byte {
	if utf8.Valid(b[start:]) {
		return b
	}
	return append(b[:start], bytes.ToValidUTF8(b[start:], []byte("\ufffd"))...)
}

func appendChunk(dst []byte, c *llm.Chunk) ([]byte, error) {
	b, err := c.AppendJSON(dst)
	if c.ReplayState != nil {
		b = validFrom(b, len(dst))
	}
	return b, err
}

// DecodeData is the inverse of encodeData.
func DecodeData(t Type, raw []byte) (Data, error) {
	definition, ok := definitions[t]
	if !ok || definition.marked && !hasMark(raw) {
		return newCustom(t, raw), nil
	}
	if t == TypeHeader {
		if err := checkVersion(raw); err != nil {
			return nil, err
		}
	}
	d := definition.newData()
	if run, ok := d.(*Run); ok {
		// Every chunk has a type, so this is enough room, and growing the slice would cost more than the count.
		run.Chunks = make([]llm.Chunk, 0, bytes.Count(raw, []byte(`{"type":`)))
	}
	if err := json.Unmarshal(raw, d); err != nil {
		return nil, fmt.Errorf("%s: %w", t, err)
	}
	return d, checkShape(d)
}

// checkVersion decodes only the header's version: a later format may give its other fields other shapes.
func checkVersion(header []byte) error {
	var h struct{ Version int }
	if json.Unmarshal(header, &h) == nil && h.Version > FormatVersion {
		return fmt.Errorf("session format %d (this is format %d) was %w", h.Version, FormatVersion, ErrNewerFormat)
	}
	return nil
}

func newCustom(t Type, raw []byte) *Custom { return &Custom{Type: t, Data: bytes.Clone(raw)} }

// checkShape refuses data that is invalid wherever it stands in a log.
func checkShape(d Data) error {
	switch d := d.(type) {
	case *Header:
		if d.Version < 0 || d.SeedLength < 0 {
			return errors.New("a header's version and seedLength cannot be negative")
		}
	case *Run:
		if len(d.Chunks) == 0 {
			return errors.New("a run has no chunks")
		}
		for i := range d.Chunks {
			c := &d.Chunks[i]
			if c.Type == "" {
				return errors.New("a chunk has no type")
			}
			if (c.Type == llm.ChunkFinish) != (c.Reason != nil) {
				return errors.New("a finish chunk, and no other, has a reason")
			}
		}
	}
	return nil
}

// encode writes what the struct's tags describe, without an allocation for each chunk.
func (r *Run) encode() ([]byte, error) {
	b := r.appendOpening(make([]byte, 0, 128+r.roughSize()))
	b = append(b, `,"chunks":[`...)
	for i := range r.Chunks {
		if i > 0 {
			b = append(b, ',')
		}
		var err error
		if b, err = appendChunk(b, &r.Chunks[i]); err != nil {
			return nil, err
		}
	}
	if len(r.OffsetsMs) > 0 {
		b = appendNumbers(append(b, `],"offsetsMs":[`...), r.OffsetsMs)
	}
	return append(b, "]}"...), nil
}

// roughSize is about the length of the chunks' JSON, so that a buffer seldom has to grow for them.
func (r *Run) roughSize() int {
	size := 4 * len(r.OffsetsMs)
	for i := range r.Chunks {
		c := &r.Chunks[i]
		size += 48 + len(c.Text) + len(c.ArgumentsDelta) + 2*len(c.ID)
		if c.Block != nil {
			size += 64 + (len(c.Block.Text)+len(c.Block.Arguments))*9/8
		}
	}
	return size
}

func (r *Run) appendOpening(b []byte) []byte {
	b = strconv.AppendInt(append(b, `{"turn":`...), int64(r.Turn), 10)
	b = strconv.AppendInt(append(b, `,"step":`...), int64(r.Step), 10)
	if r.Attempt == 0 {
		return b
	}
	return strconv.AppendInt(append(b, `,"attempt":`...), int64(r.Attempt), 10)
}

func appendNumbers(b []byte, numbers []int64) []byte {
	for i, n := range numbers {
		if i > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendInt(b, n, 10)
	}
	return b
}
