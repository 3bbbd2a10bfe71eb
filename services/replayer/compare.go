package replayer

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// These let a recording's other parts, its token counts and tool calls, be matched as its calls are.

// Compared yields each text that matching compares in a request, after a label that says where it stands.
func (m Matching) Compared(r llm.Request) iter.Seq2[string, string] {
	return func(yield func(label, text string) bool) {
		for _, f := range m.fields(r, 0) {
			if !yield(f.label, f.text) {
				return
			}
		}
	}
}

// RequestText is equal for requests that match.
func (m Matching) RequestText(r llm.Request) string { return m.render(r, 0) }

// ToolCallText is equal for tool calls of one name whose arguments have the same value.
func (m Matching) ToolCallText(name, arguments string) string {
	if json.Valid([]byte(arguments)) {
		arguments = indented(json.RawMessage(arguments))
	}
	return text([]field{m.field("tool", name), m.field("arguments", arguments)})
}

// DiffNearest returns a diff between a live text and the recorded one that is most like it. There must be one.
func DiffNearest(recorded []string, live string) string {
	return diff(slices.MinFunc(recorded, func(a, b string) int { return wordDistance(a, live) - wordDistance(b, live) }), live)
}
