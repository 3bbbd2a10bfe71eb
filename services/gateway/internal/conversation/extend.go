package conversation

import (
	"slices"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Extension is a client's conversation, set against a stored history.
type Extension struct {
	// Messages is the conversation as the provider should get it: the client's own, with the private state that it could not carry.
	Messages []llm.Message
	// Repeated counts the messages at its start that are the history's, and Revisions says how they are now written.
	Repeated  int
	Revisions []events.Revision
}

// Extend matches a conversation, as events.SplitResults returns it, with a history.
// The history can take it if all of it is repeated. Otherwise the conversation branches off.
func (c Client) Extend(history, sent []llm.Message) Extension {
	x := Extension{Messages: make([]llm.Message, 0, len(sent))}
	for i := 0; i < len(history) && len(sent) > 0; i++ {
		next, stored := sent[0], history[i]
		if closedByLog(stored, next) {
			x.Messages = append(x.Messages, stored)
			continue
		}
		if !repeats(next, stored) {
			break
		}
		if c.needsState(stored) {
			next, _ = c.restore(next, stored)
		}
		if revision, differs := revise(stored, next); differs {
			revision.Index = i
			x.Revisions = append(x.Revisions, revision)
		}
		x.Messages, sent = append(x.Messages, next), sent[1:]
	}
	x.Repeated = len(x.Messages)
	stateful := slices.DeleteFunc(slices.Clone(history[x.Repeated:]), func(m llm.Message) bool { return !c.needsState(m) })
	x.Messages = append(x.Messages, c.Restore(stateful, sent)...)
	return x
}

// needsState reports whether a stored reply has private state that its provider may want back from this client.
func (c Client) needsState(stored llm.Message) bool {
	return stored.Source.ReplayState != nil && (c.Carries != "" || c.HasTools || len(stored.ToolCalls()) > 0)
}

// repeats reports whether a message that a client sent stands for a stored one.
func repeats(sent, stored llm.Message) bool {
	switch {
	case sent.Role != stored.Role:
		return false
	case sent.Role == llm.RoleAssistant:
		return repeatsReply(sent, stored)
	default:
		return sameContent(sent.Content, stored.Content, func(a, b *llm.Block) bool { return sameNative(a.Native, b.Native) })
	}
}

// revise returns the least that turns a stored message into the wanted one, and whether that is anything.
func revise(stored, wanted llm.Message) (r events.Revision, differs bool) {
	index := 0
	sameText := sameContent(stored.Content, wanted.Content, func(a, b *llm.Block) bool {
		if a.Cache != b.Cache || !identical(a.Native, b.Native) {
			r.Blocks = append(r.Blocks, events.BlockRevision{Index: index, Cache: b.Cache, Native: b.Native})
		}
		index++
		return a.Arguments == b.Arguments
	})
	if sameText && identical(stored.Native, wanted.Native) && sameState(stored.Source.ReplayState, wanted.Source.ReplayState) {
		return r, r.Blocks != nil
	}
	whole := stored
	whole.Content, whole.Native, whole.Source.ReplayState = wanted.Content, wanted.Native, wanted.Source.ReplayState
	return events.Revision{Message: &whole}, true
}

func identical(a, b llm.Native) bool {
	return a == b || a.Dialect == b.Dialect && rawjson.Equal([]byte(a.JSON), []byte(b.JSON))
}
