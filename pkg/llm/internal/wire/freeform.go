package wire

import (
	"slices"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// wrapForeignFreeform gives another issuer's freeform calls the arguments of a function.
// It must run before their state is stripped, since only that says that their arguments are plain text.
func (t *Translation) wrapForeignFreeform(issuer string) {
	copied := false
	for i, m := range t.Messages {
		if state := m.Source.ReplayState; state == nil || state.Issuer == issuer {
			continue
		}
		states, _ := Recall(m)
		for j, b := range m.Content {
			if b.Type != llm.BlockToolCall || string(rawjson.Member(states[j].Own, "type")) != `"custom_tool_call"` {
				continue
			}
			if !copied {
				t.Messages, copied = slices.Clone(t.Messages), true
			}
			t.Messages[i].Content = slices.Clone(t.Messages[i].Content)
			t.Messages[i].Content[j].Arguments = codec.FreeformArguments(b.Arguments)
			t.Change("messages", llm.Replaced, "a freeform call's text is wrapped in the arguments of a function")
		}
	}
}
