// Package conversation matches the conversation that a client sends whole with
// the one that the log holds. Clients drop reasoning and private state, write
// tool arguments afresh and merge blocks, and none of that makes a message new.
package conversation

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Client says how a client treats the replies that it sends back.
type Client struct {
	// Carries is the dialect whose replies it is given whole, if any. What it leaves out of those, it means to.
	Carries llm.Dialect
	// HasTools says that its request offers tools. Some providers then want the state of every reply back.
	HasTools bool
}

// Reconcile says how many messages of a history the client has repeated, and
// returns what follows them, with every reply that the history holds restored.
func (c Client) Reconcile(history, sent []llm.Message) (keep int, rest []llm.Message) {
	rest = events.SplitResults(sent)
	for ; keep < len(history) && len(rest) > 0; keep++ {
		next, stored := rest[0], history[keep]
		if closedByLog(stored, next) {
			continue
		}
		if next.Role == llm.RoleAssistant && stored.Role == llm.RoleAssistant {
			next, _ = c.restore(next, stored)
		}
		// Clients move their cache marks along, and providers allow only a few, so an old one cannot stay.
		if !same(next, stored) {
			break
		}
		rest = rest[1:]
	}
	return keep, c.Restore(history[keep:], rest)
}

// Restore returns sent with the private state and issuer of each reply that the history holds.
func (c Client) Restore(history, sent []llm.Message) []llm.Message {
	replies := map[string][]llm.Message{}
	for _, m := range history {
		if m.Role == llm.RoleAssistant {
			key := gist(m)
			replies[key] = append(replies[key], m)
		}
	}
	if len(replies) == 0 {
		return sent
	}
	// Equal replies pair off from the end, since clients trim a conversation at its start.
	restored := slices.Clone(sent)
	for i, m := range slices.Backward(sent) {
		if m.Role != llm.RoleAssistant || m.Source.Model != "" {
			continue
		}
		key := gist(m)
		n := len(replies[key]) - 1
		if n < 0 {
			continue
		}
		if whole, ok := c.restore(m, replies[key][n]); ok {
			restored[i], replies[key] = whole, replies[key][:n]
		}
	}
	return restored
}

// restore returns what the provider should get for a reply that the client sent, and whether that is the stored one.
func (c Client) restore(sent, stored llm.Message) (llm.Message, bool) {
	sentState, storedState := sent.Source.ReplayState, stored.Source.ReplayState
	hadPlaceholder := sentState == nil && sent.Reasoning() != ""
	switch {
	case !repeatsReply(sent, stored):
		return sent, false
	case sent.Source.Model != "": // it came from the log, by a response's id
		return sent, false
	case storedState != nil && codec.IsUntagged(storedState.Issuer): // the log knows no more than the client
		return sent, false
	case storedState != nil && codec.IssuedIn(storedState.Issuer, c.Carries) && !hadPlaceholder:
		if !sameBlockStates(sent, stored) {
			return sent, false
		}
		sent.Source, sent.ID = stored.Source, stored.ID
		return sent, true
	case sentState != nil && storedState == nil && (c.Carries != "" || sent.Reasoning() == "" || sent.Reasoning() != stored.Reasoning()):
		return sent, false
	case slices.ContainsFunc(sent.Content, func(b llm.Block) bool { return b.Type != llm.BlockToolCall && meaning(b.Native) != nil }):
		return sent, false
	default:
		return withAdditions(stored, sent), true
	}
}

// withAdditions returns a stored reply with the client's own members, and with its cache mark on the last block that can have one.
func withAdditions(stored, sent llm.Message) llm.Message {
	stored.Content, stored.Native = slices.Clone(stored.Content), sent.Native
	calls, mark := sent.ToolCalls(), lastMark(sent)
	for i, b := range slices.Backward(stored.Content) {
		if b.Type == llm.BlockToolCall {
			stored.Content[i].Native, calls = cmp.Or(b.Native, calls[len(calls)-1].Native), calls[:len(calls)-1]
		}
		if b.Type != llm.BlockReasoning {
			stored.Content[i].Cache, mark = mark, ""
		}
	}
	return stored
}

func isResult(m llm.Message) bool {
	return len(m.Content) == 1 && m.Content[0].Type == llm.BlockToolResult
}

// closedByLog reports whether a stored message is the log's own result for a tool call that the client left unanswered.
func closedByLog(stored, sent llm.Message) bool {
	return events.ClosesUnanswered(stored) && !isResult(sent)
}

func repeatsReply(sent, stored llm.Message) bool {
	return slices.EqualFunc(sent.ToolCalls(), stored.ToolCalls(), sameCall) && repeatsText(sent, stored)
}

// repeatsText allows for the ways in which clients join blocks, and for those that keep only a reply's tool calls.
func repeatsText(sent, stored llm.Message) bool {
	text := strings.TrimSpace(sent.Text())
	if text == "" && len(sent.ToolCalls()) > 0 {
		return true
	}
	var parts []string
	for _, b := range stored.Content {
		if b.Type == llm.BlockText && b.Text != "" {
			parts = append(parts, b.Text)
		}
	}
	return slices.ContainsFunc([]string{"", "\n", "\n\n", " "}, func(between string) bool {
		return text == strings.TrimSpace(strings.Join(parts, between))
	})
}

func lastMark(m llm.Message) llm.CacheMark {
	for _, b := range slices.Backward(m.Content) {
		if b.Cache != "" {
			return b.Cache
		}
	}
	return ""
}
