package export

import (
	"context"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
)

// WithDescendants returns the sessions, each followed by its forks and sub-agents at any depth.
func WithDescendants(ctx context.Context, j *journal.Journal, ids []string) ([]string, error) {
	family, err := control.ListFamily(ctx, j, ids...)
	if err != nil {
		return nil, err
	}
	var all []string
	seen := map[string]bool{}
	var add func(id string)
	add = func(id string) {
		if seen[id] {
			return
		}
		seen[id], all = true, append(all, id)
		for _, child := range family.Children(id) {
			if child.Parent != "" { // and so is no rerun
				add(child.ID)
			}
		}
	}
	for _, id := range ids {
		add(id)
	}
	return all, nil
}
