package llm

import (
	"encoding/json"
	"slices"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// ReplayState is what a provider wants back, untouched, with the message it
// came with: signatures, encrypted reasoning. Only the adapter that issued it can
// read it. Whatever is native in that message's blocks belongs to the same issuer.
type ReplayState struct {
	// Issuer is that adapter's [Adapter.Issuer].
	Issuer string `json:"issuer,omitempty"`
	// Response is state for the message as a whole.
	Response json.RawMessage `json:"response,omitempty"`
	// Blocks, if present, has one entry for each block of the message, in order.
	Blocks []json.RawMessage `json:"blocks,omitempty"`
}

// StripForeignState returns messages without the replay state of any issuer
// but the given one, and how many messages lost theirs. What is native in their blocks
// goes too, since citations and server tools' results hold encrypted text. It leaves its argument alone.
func StripForeignState(messages []Message, issuer string) ([]Message, int) {
	stripped := 0
	for i, m := range messages {
		if state := m.Source.ReplayState; state == nil || state.Issuer == issuer {
			continue
		}
		if stripped == 0 {
			messages = slices.Clone(messages)
		}
		messages[i].Source.ReplayState = nil
		messages[i].Content = withoutNative(withFunctionArguments(m))
		stripped++
	}
	return messages, stripped
}

// withFunctionArguments returns a message's blocks with each freeform call as a function's. Only its state says that its arguments are plain text.
func withFunctionArguments(m Message) []Block {
	blocks := slices.Clone(m.Content)
	for i, state := range m.Source.ReplayState.Blocks {
		if i < len(blocks) && string(rawjson.Member(state, "own", "type")) == `"custom_tool_call"` {
			blocks[i].Arguments = FreeformArguments(blocks[i].Arguments)
		}
	}
	return blocks
}

// FreeformArguments returns the free text of a tool call as the arguments of a function with the one parameter "input".
func FreeformArguments(text string) string { return `{"input":` + string(rawjson.Quote(text)) + `}` }

func withoutNative(blocks []Block) []Block {
	var kept []Block
	for _, b := range blocks {
		if b.Type != BlockNative {
			b.Native = Native{}
			kept = append(kept, b)
		}
	}
	return kept
}
