package export

import (
	"context"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
)

// WithDescendants returns the sessions, each followed by its forks and sub-agents at any depth.
// since is no later than the first of them was created.
func WithDescendants(ctx context.Context, client *bus.Client, ids []string, since time.Time) ([]string, error) {
	children := map[string][]string{}
	for s, err := range client.Sessions(ctx, bus.SessionFilter{Since: since}) {
		if err != nil {
			return nil, err
		}
		if s.Parent != "" {
			children[s.Parent] = append(children[s.Parent], s.ID)
		}
	}
	var all []string
	seen := map[string]bool{}
	var add func(id string)
	add = func(id string) {
		if seen[id] {
			return
		}
		seen[id], all = true, append(all, id)
		for _, child := range slices.Backward(children[id]) { // they are listed newest first
			add(child)
		}
	}
	for _, id := range ids {
		add(id)
	}
	return all, nil
}
