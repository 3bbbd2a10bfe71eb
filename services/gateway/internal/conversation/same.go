package conversation

import (
	"encoding/json"
	"slices"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// same reports whether a provider would get the same for both messages.
func same(a, b llm.Message) bool {
	sameMarks := func(a, b *llm.Block) bool { return a.Cache == b.Cache && sameNative(a.Native, b.Native) }
	return a.Role == b.Role && sameNative(a.Native, b.Native) &&
		sameContent(a.Content, b.Content, sameMarks) && sameState(a.Source.ReplayState, b.Source.ReplayState)
}

// sameContent compares what blocks say. Their cache marks and native members are left to also, which gets each pair in order.
func sameContent(left, right []llm.Block, also func(a, b *llm.Block) bool) bool {
	if len(left) != len(right) {
		return false
	}
	for i := range left {
		a, b := &left[i], &right[i]
		equal := a.Type == b.Type && a.Text == b.Text && a.Refusal == b.Refusal && sameCall(*a, *b) &&
			a.MediaType == b.MediaType && a.Data == b.Data && a.URL == b.URL && a.Detail == b.Detail &&
			a.ToolCallID == b.ToolCallID && a.IsError == b.IsError
		if !equal || !also(a, b) || !sameContent(a.Content, b.Content, also) {
			return false
		}
	}
	return true
}

func sameCall(a, b llm.Block) bool {
	return a.ID == b.ID && a.Name == b.Name && (a.Arguments == b.Arguments || canonical(a.Arguments) == canonical(b.Arguments))
}

func sameNative(a, b llm.Native) bool {
	if a == b {
		return true
	}
	left, right := meaning(a), meaning(b)
	return (left == nil || a.Dialect == b.Dialect) && rawjson.Equal(left, right)
}

// meaning returns the native members that say something, or nil. SDKs add and drop
// empty ones as they copy a reply into a request, and a block's Cache has its mark.
func meaning(n llm.Native) []byte {
	members := rawjson.Parse([]byte(n.JSON))
	members.DeleteFunc(func(name string, value []byte) bool { return name == "cache_control" || !rawjson.Present(value) })
	if len(members) == 0 {
		return nil
	}
	return members.JSON()
}

func sameState(a, b *llm.ReplayState) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	return a.Issuer == b.Issuer && sameJSON(a.Response, b.Response) && slices.EqualFunc(a.Blocks, b.Blocks, sameJSON)
}

// sameBlockStates reports whether two messages have the same kinds of block, each with the same private state.
func sameBlockStates(a, b llm.Message) bool {
	statesOf := func(m llm.Message) []json.RawMessage {
		if m.Source.ReplayState == nil {
			return nil
		}
		return m.Source.ReplayState.Blocks
	}
	sameKind := func(a, b llm.Block) bool { return a.Type == b.Type }
	return slices.EqualFunc(a.Content, b.Content, sameKind) && slices.EqualFunc(statesOf(a), statesOf(b), sameJSON)
}

func sameJSON(a, b json.RawMessage) bool { return rawjson.Equal(a, b) }
