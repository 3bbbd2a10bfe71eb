package events

import (
	"errors"
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// history is a conversation whose tool pairs are whole: the results of a
// message's calls follow it directly, and only the last calls may lack theirs.
// It is only ever appended to or copied, so a slice of it never changes.
type history []llm.Message

func isResult(m llm.Message) bool {
	return len(m.Content) == 1 && m.Content[0].Type == llm.BlockToolResult
}

// unanswered returns the ids of the tool calls that still need a result.
func (h history) unanswered() []string {
	asker := len(h) - 1
	for asker >= 0 && isResult(h[asker]) {
		asker--
	}
	if asker < 0 {
		return nil
	}
	calls := h[asker].ToolCalls()
	if len(calls) == 0 {
		return nil
	}
	results := map[string]int{}
	for _, m := range h[asker+1:] {
		results[m.Content[0].ToolCallID]++
	}
	var open []string
	for _, call := range calls {
		if results[call.ID]--; results[call.ID] < 0 {
			open = append(open, call.ID)
		}
	}
	return open
}

func errUnasked(id string) error {
	return fmt.Errorf("tool result %.140q answers no open tool call", id)
}

func (h history) checkAnswered() error {
	if open := h.unanswered(); len(open) > 0 {
		return fmt.Errorf("tool call %.140q has no result", open[0])
	}
	return nil
}

func (h history) withResult(m llm.Message) (history, error) {
	if !isResult(m) {
		return h, errors.New("a tool result must hold exactly one tool-result block")
	}
	if id := m.Content[0].ToolCallID; !slices.Contains(h.unanswered(), id) {
		return h, errUnasked(id)
	}
	return append(h, m), nil
}

func (h history) replaced(r *HistoryReplace) (history, error) {
	if r.Start < 0 || r.End < r.Start || r.End > len(h) {
		return h, fmt.Errorf("cannot replace messages %d to %d of a history of %d", r.Start, r.End, len(h))
	}
	next := slices.Concat(h[:r.Start], r.Messages, h[r.End:])
	if err := next.checkPairs(); err != nil {
		return h, fmt.Errorf("tool pairs must stay whole: %w", err)
	}
	return next, nil
}

func (h history) checkPairs() error {
	open, left := map[string]int{}, 0
	for i, m := range h {
		if isResult(m) {
			id := m.Content[0].ToolCallID
			if open[id] == 0 {
				return errUnasked(id)
			}
			open[id]--
			left--
			continue
		}
		if left > 0 {
			return h[:i].checkAnswered()
		}
		for _, call := range m.ToolCalls() {
			open[call.ID]++
			left++
		}
	}
	return nil
}

// SplitResults returns messages as a history holds them: each tool result in a
// message of its own, ahead of whatever else its message said.
func SplitResults(messages []llm.Message) []llm.Message {
	split := make([]llm.Message, 0, len(messages))
	for _, m := range messages {
		var rest []llm.Block
		for _, b := range m.Content {
			if b.Type == llm.BlockToolResult {
				split = append(split, llm.User(b))
			} else {
				rest = append(rest, b)
			}
		}
		if m.Content = rest; len(rest) > 0 {
			split = append(split, m)
		}
	}
	return split
}
