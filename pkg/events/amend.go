package events

import (
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// HistoryAmend brings the history into line with a client that sends its whole conversation
// each time. Unlike a HistoryReplace it removes no message, and stores none that is unchanged.
type HistoryAmend struct {
	Mark      Mark       `json:"llmbus"`
	Revisions []Revision `json:"revisions,omitempty"`
	// Messages are appended: earlier turns that were not made in this session.
	Messages []llm.Message `json:"messages,omitempty"`
}

// EventType implements Data.
func (*HistoryAmend) EventType() Type { return TypeHistoryAmend }

// Revision is how the client now writes the history's message at Index.
type Revision struct {
	Index int `json:"index"`
	// Message is set if its content is written otherwise, as when a reply's reasoning is left out.
	Message *llm.Message `json:"message,omitempty"`
	// Blocks is set if only cache marks and native members have changed.
	Blocks []BlockRevision `json:"blocks,omitempty"`
}

// BlockRevision gives one block of a message its cache mark and native members.
type BlockRevision struct {
	// Index counts the message's blocks from 0. Those inside a tool result follow that result.
	Index  int           `json:"index"`
	Cache  llm.CacheMark `json:"cache,omitempty"`
	Native llm.Native    `json:"native,omitzero"`
}

func (h history) amended(a *HistoryAmend) (history, error) {
	next := slices.Concat(h, a.Messages)
	for _, r := range a.Revisions {
		if r.Index < 0 || r.Index >= len(h) {
			return h, fmt.Errorf("cannot revise message %d of a history of %d", r.Index, len(h))
		}
		next[r.Index] = r.applyTo(next[r.Index])
	}
	if err := next.checkPairs(); err != nil {
		return h, fmt.Errorf("tool pairs must stay whole: %w", err)
	}
	return next, nil
}

func (r Revision) applyTo(m llm.Message) llm.Message {
	if r.Message != nil {
		return *r.Message
	}
	var all []*llm.Block
	m.Content = slices.Clone(m.Content)
	for i := range m.Content {
		b := &m.Content[i]
		b.Content = slices.Clone(b.Content)
		all = append(all, b)
		for j := range b.Content {
			all = append(all, &b.Content[j])
		}
	}
	for _, revised := range r.Blocks {
		// Verifying keeps only some blocks of a message, so one that is missing is no breach.
		if revised.Index >= 0 && revised.Index < len(all) {
			all[revised.Index].Cache, all[revised.Index].Native = revised.Cache, revised.Native
		}
	}
	return m
}
