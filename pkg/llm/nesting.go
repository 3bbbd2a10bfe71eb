package llm

import (
	"fmt"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// ErrTooDeep says that some JSON is nested deeper than MaxNesting.
var ErrTooDeep = fmt.Errorf("the JSON is nested deeper than the limit of %d levels", MaxNesting)

func tooDeep(raw []byte) bool { return rawjson.DeeperThan(raw, MaxNesting) }

// CheckNesting names the first of the request's tools and options that is nested too deep to be stored.
// Message.Validate does the same for a message.
func (r Request) CheckNesting() error {
	for i, tool := range r.Tools {
		if tooDeep(tool.Parameters) {
			return fmt.Errorf("tools[%d]: %w", i, ErrTooDeep)
		}
	}
	if f := r.Options.Format; f != nil && tooDeep(f.Schema) {
		return fmt.Errorf("options.format.schema: %w", ErrTooDeep)
	}
	for dialect, extra := range r.Options.Extra {
		if tooDeep(extra) {
			return fmt.Errorf("options.extra[%s]: %w", dialect, ErrTooDeep)
		}
	}
	return nil
}

// tooDeep leaves room for what an adapter wraps around a provider's JSON that was itself within the limit.
func (s *ReplayState) tooDeep() bool {
	const limit = MaxNesting + 8
	if s == nil {
		return false
	}
	for _, raw := range s.Blocks {
		if rawjson.DeeperThan(raw, limit) {
			return true
		}
	}
	return rawjson.DeeperThan(s.Response, limit)
}
