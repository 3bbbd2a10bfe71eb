package bus

import (
	"encoding/json"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// What the journal has decoded is shared: with its cached history, and with any
// service in the process, which builds the next request from it. Users get copies.

func (o Outcome) clone() Outcome {
	if o.Message != nil {
		o.Message = new(cloneMessage(*o.Message))
	}
	o.Finish, o.Usage, o.Failure, o.Failures = clonePointer(o.Finish), clonePointer(o.Usage), clonePointer(o.Failure), slices.Clone(o.Failures)
	o.Response, o.CostUSD = clonePointer(o.Response), clonePointer(o.CostUSD)
	return o
}

func cloneMessage(m llm.Message) llm.Message {
	m.Content, m.Source.ReplayState = cloneEach(m.Content, cloneBlock), clonePointer(m.Source.ReplayState)
	if state := m.Source.ReplayState; state != nil {
		state.Response, state.Blocks = slices.Clone(state.Response), cloneEach(state.Blocks, slices.Clone[json.RawMessage])
	}
	return m
}

func cloneBlock(b llm.Block) llm.Block {
	b.Content = cloneEach(b.Content, cloneBlock)
	return b
}

func cloneEach[T any](items []T, clone func(T) T) []T {
	items = slices.Clone(items)
	for i := range items {
		items[i] = clone(items[i])
	}
	return items
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
