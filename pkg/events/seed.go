package events

import (
	"bytes"
	"fmt"
	"io"
	"iter"

	"github.com/klauspost/compress/s2"
)

// Seed collects the events that a fork inherits, for Header.Seed: their lines
// of the session file, compressed. The zero value is ready to use.
type Seed struct {
	packed bytes.Buffer
	writer *s2.Writer
	lines  []byte
}

// Add appends the parent's next event, which is not a header.
func (s *Seed) Add(e Event) (err error) {
	if s.writer == nil {
		s.writer = s2.NewWriter(&s.packed, s2.WriterConcurrency(1))
	}
	if s.lines, err = AppendLines(s.lines[:0], e); err == nil {
		_, err = s.writer.Write(s.lines)
	}
	return err
}

// Bytes returns the seed.
func (s *Seed) Bytes() []byte {
	if s.writer != nil {
		_ = s.writer.Close() // it writes to memory
	}
	return s.packed.Bytes()
}

// Inherited yields the events in a fork's Seed.
func (h *Header) Inherited() iter.Seq2[Event, error] {
	if len(h.Seed) == 0 {
		return func(func(Event, error) bool) {}
	}
	seed := h.Seed
	opening, _ := appendHeaderLines(nil, h.withoutSeed())
	return func(yield func(Event, error) bool) {
		for e, err := range ReadFile(io.MultiReader(bytes.NewReader(opening), s2.NewReader(bytes.NewReader(seed)))) {
			if _, header := e.Data.(*Header); !header && !yield(e, err) {
				return
			}
		}
	}
}

func (h *Header) withoutSeed() *Header {
	bare := *h
	bare.Seed = nil
	return &bare
}

func appendSeedLines(dst, seed []byte) ([]byte, error) {
	if len(seed) == 0 {
		return dst, nil
	}
	out := bytes.NewBuffer(dst)
	if _, err := out.ReadFrom(s2.NewReader(bytes.NewReader(seed))); err != nil {
		return dst, fmt.Errorf("read the fork's seed: %w", err)
	}
	return out.Bytes(), nil
}
