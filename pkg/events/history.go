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

// asker returns the index of the last message that is not a result, or -1.
func (h history) asker() int {
	i := len(h) - 1
	for i >= 0 && isResult(h[i]) {
		i--
	}
	return i
}

// unansweredCalls returns the tool calls that still need a result.
func (h history) unansweredCalls() (open []llm.Block) {
	asker := h.asker()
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
	for _, call := range calls {
		results[call.ID]--
		if results[call.ID] < 0 {
			open = append(open, call)
		}
	}
	return open
}

// unanswered returns their ids.
func (h history) unanswered() (ids []string) {
	for _, call := range h.unansweredCalls() {
		ids = append(ids, call.ID)
	}
	return ids
}

// withLastResultInOrder moves the last result ahead of those that answer later calls, so that
// the next request is the same whichever of several parallel tools returned first.
func (h history) withLastResultInOrder() history {
	asker, last := h.asker(), len(h)-1
	order := func(result llm.Message) int {
		return slices.IndexFunc(h[asker].Content, func(b llm.Block) bool { return b.ID == result.Content[0].ToolCallID })
	}
	place := last
	for place > asker+1 && order(h[place-1]) > order(h[last]) {
		place--
	}
	if place == last {
		return h
	}
	return slices.Concat(h[:place], h[last:], h[place:last])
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
// message of its own, ahead of whatever else its message said. The first has that message's native members.
func SplitResults(messages []llm.Message) []llm.Message {
	split := make([]llm.Message, 0, len(messages))
	for _, m := range messages {
		var rest []llm.Block
		for _, b := range m.Content {
			if b.Type == llm.BlockToolResult {
				split = append(split, llm.Message{Role: llm.RoleUser, Content: []llm.Block{b}, Native: m.Native})
				m.Native = llm.Native{}
			} else {
				rest = append(rest, b)
			}
		}
		m.Content = rest
		if len(rest) > 0 {
			split = append(split, m)
		}
	}
	return split
}
