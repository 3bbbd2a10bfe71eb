package wire

import (
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// State is the replay state of one block, or of the end of a message.
type State struct {
	// Before holds the provider's items that came just before this place and are no block.
	Before []json.RawMessage `json:"before,omitempty"`
	// Own is whatever else the dialect keeps here.
	Own json.RawMessage `json:"own,omitempty"`
}

func (s State) empty() bool { return len(s.Before) == 0 && len(s.Own) == 0 }

// replayStateOf is the inverse of Recall.
func replayStateOf(issuer string, blocks []State, end State) *llm.ReplayState {
	state := &llm.ReplayState{Issuer: issuer}
	if !end.empty() {
		state.Response = rawjson.Marshal(end)
	}
	if slices.ContainsFunc(blocks, func(s State) bool { return !s.empty() }) {
		for _, s := range blocks {
			state.Blocks = append(state.Blocks, rawjson.Marshal(s))
		}
	}
	return state
}

func (r *Reply) replayState() *llm.ReplayState {
	blocks := make([]State, len(r.blocks))
	for i, b := range r.blocks {
		blocks[i] = b.state
	}
	state := replayStateOf(r.issuer, blocks, State{Before: r.hidden, Own: r.State})
	hasNative := slices.ContainsFunc(r.blocks, func(b *Block) bool { return b.native != llm.Native{} })
	if state.Response == nil && state.Blocks == nil && !hasNative {
		return nil
	}
	return state
}

// Recall returns a message's state: one for each block, and one for its end.
// State that is unreadable, or no longer lines up with an edited message, is left out.
func Recall(m llm.Message) (blocks []State, end State) {
	blocks = make([]State, len(m.Content))
	state := m.Source.ReplayState
	if state == nil || (len(state.Blocks) > 0 && len(state.Blocks) != len(blocks)) {
		return blocks, State{}
	}
	for i, raw := range state.Blocks {
		blocks[i] = Read[State](raw)
	}
	return blocks, Read[State](state.Response)
}

// Carried returns the replay state of a message that a client sent, given each block's and the message's own.
func Carried(issuer string, own []json.RawMessage, end json.RawMessage) *llm.ReplayState {
	blocks := make([]State, len(own))
	for i := range own {
		blocks[i].Own = own[i]
	}
	return replayStateOf(issuer, blocks, State{Own: end})
}

// Read decodes state that an adapter wrote. It returns the zero value for anything else.
func Read[T any](raw json.RawMessage) T {
	var value, zero T
	if len(raw) == 0 || json.Unmarshal(raw, &value) != nil {
		return zero
	}
	return value
}

// Shows is codec.Framer.Shows for a dialect whose clients carry state, and so get reasoning that is nothing else.
func Shows(d llm.Dialect, p codec.Part) bool {
	if p.Type == llm.BlockNative {
		return p.Native.Dialect == d
	}
	return p.Text != "" || p.Type == llm.BlockToolCall || p.Type == llm.BlockReasoning && Read[State](p.State).Own != nil
}
