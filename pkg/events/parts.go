package events

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// RequestParts is ProviderRequest without the copy of the history, for a reader
// that visits every call: the request's messages are those that follow History.
func (s *State) RequestParts() llm.Request {
	c := s.Call
	return llm.Request{Model: c.Request.Model, System: c.system, Tools: c.tools, Options: c.Request.Options, Messages: slices.Clip(s.pending)}
}
