package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
)

// IDsPerRequest is how many sessions share one pass over a recorder's index, or one rewrite of it.
const IDsPerRequest = 1000

// clockSkew is how much earlier than its parent a session that another machine began may seem to be.
const clockSkew = time.Minute

// Family is how some of an archive's sessions are related.
type Family struct {
	ByID     map[string]Summary
	children map[string][]Summary
}

// NewFamily relates the sessions.
func NewFamily(byID map[string]Summary) Family {
	f := Family{byID, map[string][]Summary{}}
	oldestFirst := func(a, b Summary) int { return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.ID, b.ID)) }
	for _, s := range slices.SortedFunc(maps.Values(byID), oldestFirst) {
		// An id is free again after a delete, so an older child is another session's.
		if parent := cmp.Or(s.Parent, rerunOf(s)); parent != "" && s.CreatedAt >= byID[parent].CreatedAt-clockSkew.Milliseconds() {
			f.children[parent] = append(f.children[parent], s)
		}
	}
	return f
}

// ListFamily asks an archive for some sessions, their descendants, and the sessions whose sub-agents they are.
func ListFamily(ctx context.Context, j *journal.Journal, ids ...string) (Family, error) {
	found, asked := map[string]Summary{}, map[string]bool{}
	for len(ids) > 0 {
		related := map[string]bool{}
		for ; len(ids) > 0 && len(related) < IDsPerRequest; ids = ids[1:] {
			if id := ids[0]; !asked[id] {
				asked[id], related[id] = true, true
			}
		}
		if len(related) == 0 {
			break
		}
		for s, err := range Sessions(ctx, j, SessionFilter{Related: related}) {
			if err != nil {
				return Family{}, err
			}
			found[s.ID] = s
			if ids = append(ids, s.ID); s.ParentToolCall != "" {
				ids = append(ids, s.Parent)
			}
		}
	}
	return NewFamily(found), nil
}

// Children returns a session's forks, sub-agents and reruns, oldest first.
func (f Family) Children(id string) []Summary { return f.children[id] }
