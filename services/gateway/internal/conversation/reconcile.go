// Package conversation matches the conversation that a client sends whole with
// the one that the log holds. Clients drop reasoning and private state, write
// tool arguments afresh and merge blocks, and none of that makes a message new.
package conversation

import (
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Reconcile says how many messages of a history the client has repeated, and
// returns what follows them, with every reply that the history holds restored.
func Reconcile(history, sent []llm.Message) (keep int, rest []llm.Message) {
	rest = events.SplitResults(sent)
	for ; keep < len(history) && len(rest) > 0; keep++ {
		stored := history[keep]
		if isResult(stored) && stored.Content[0].IsError && !isResult(rest[0]) {
			continue // the log closed a tool call that the client left unanswered
		}
		// Clients move their cache marks along, and providers allow only a few, so an old one cannot stay.
		if !repeats(rest[0], stored) || stored.Role == llm.RoleAssistant && lastMark(rest[0]) != lastMark(stored) {
			break
		}
		rest = rest[1:]
	}
	rest, _ = Restore(history[keep:], rest)
	return keep, rest
}

// Restore returns sent with each reply that the history holds in its stored
// form, private state and issuer included, and whether any had such state.
func Restore(history, sent []llm.Message) (restored []llm.Message, private bool) {
	replies := map[string][]llm.Message{}
	for _, m := range history {
		if m.Role == llm.RoleAssistant {
			key := gist(m)
			replies[key] = append(replies[key], m)
		}
	}
	if len(replies) == 0 {
		return sent, false
	}
	// Equal replies pair off from the end, since clients trim a conversation at its start.
	restored = slices.Clone(sent)
	for i, m := range slices.Backward(sent) {
		if m.Role != llm.RoleAssistant || m.Source.ReplayState != nil {
			continue
		}
		key := gist(m)
		if n := len(replies[key]) - 1; n >= 0 && repeatsText(m, replies[key][n]) {
			restored[i], replies[key] = withMark(replies[key][n], lastMark(m)), replies[key][:n]
			private = private || restored[i].Source.ReplayState != nil
		}
	}
	return restored, private
}

func isResult(m llm.Message) bool {
	return len(m.Content) == 1 && m.Content[0].Type == llm.BlockToolResult
}

func repeats(sent, stored llm.Message) bool {
	switch {
	case sent.Role != stored.Role:
		return false
	case sent.Role == llm.RoleAssistant:
		return slices.EqualFunc(sent.ToolCalls(), stored.ToolCalls(), sameCall) && repeatsText(sent, stored)
	default:
		return slices.EqualFunc(sent.Content, stored.Content, sameInput)
	}
}

func sameInput(a, b llm.Block) bool {
	return a.Type == b.Type && a.Text == b.Text && a.Cache == b.Cache &&
		a.MediaType == b.MediaType && a.Data == b.Data && a.URL == b.URL && a.Detail == b.Detail &&
		a.ToolCallID == b.ToolCallID && a.IsError == b.IsError && slices.EqualFunc(a.Content, b.Content, sameInput)
}

func sameCall(a, b llm.Block) bool {
	return a.ID == b.ID && a.Name == b.Name && (a.Arguments == b.Arguments || canonical(a.Arguments) == canonical(b.Arguments))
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

// withMark returns a reply whose only cache mark, if any, is on its last block that can have one.
func withMark(m llm.Message, mark llm.CacheMark) llm.Message {
	m.Content = slices.Clone(m.Content)
	for i, b := range slices.Backward(m.Content) {
		if b.Type != llm.BlockReasoning {
			m.Content[i].Cache, mark = mark, ""
		}
	}
	return m
}
