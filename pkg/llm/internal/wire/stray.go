package wire

import (
	"bytes"

	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

// stray holds the lines of a body that belong to no event. llama.cpp reports
// an error in a field named "error" and then sends [DONE], and Gemini as bare JSON.
type stray []byte

func (s *stray) add(line []byte) {
	if len(*s) < maxErrorBytes {
		*s = append(append(*s, line...), '\n')
	}
}

// report returns the error that the lines hold, if they hold one.
func (s *stray) report() (body []byte, ok bool) {
	for line := range bytes.Lines(*s) {
		if body, ok = bytes.CutPrefix(line, []byte("error:")); ok {
			return body, true
		}
	}
	return *s, s.isJSON() && fault.IsReport(*s)
}

func (s *stray) isJSON() bool {
	text := bytes.TrimSpace(*s)
	return bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
}
