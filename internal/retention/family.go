package retention

import (
	"cmp"
	"context"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
)

// clockSkew is how much earlier than its parent a session that another machine began may seem to be.
const clockSkew = time.Minute

// family is how some of an archive's sessions are related.
type family struct {
	byID     map[string]control.Summary
	children map[string][]control.Summary
	underWay map[string]bool
}

func newFamily() family {
	return family{map[string]control.Summary{}, map[string][]control.Summary{}, map[string]bool{}}
}

// listFamily asks an archive for some sessions, their descendants, and the sessions whose sub-agents they are.
func listFamily(ctx context.Context, j *journal.Journal, ids ...string) (family, error) {
	f, asked := newFamily(), map[string]bool{}
	for len(ids) > 0 {
		related := map[string]bool{}
		for ; len(ids) > 0 && len(related) < idsPerRequest; ids = ids[1:] {
			if id := ids[0]; !asked[id] {
				asked[id], related[id] = true, true
			}
		}
		if len(related) == 0 {
			break
		}
		for s, err := range control.Sessions(ctx, j, control.SessionFilter{Related: related}) {
			if err != nil {
				return f, err
			}
			f.add(s)
			if ids = append(ids, s.ID); s.ParentToolCall != "" {
				ids = append(ids, s.Parent)
			}
		}
	}
	return f, nil
}

func (f family) add(s control.Summary) {
	if _, known := f.byID[s.ID]; known {
		return
	}
	f.byID[s.ID] = s
	if parent := cmp.Or(s.Parent, control.RerunOf(s)); parent != "" {
		f.children[parent] = append(f.children[parent], s)
	}
	if isUnderWay(s) || s.ParentToolCall != "" && f.underWay[s.Parent] {
		f.markUnderWay(s.ID)
	}
}

func isUnderWay(s control.Summary) bool {
	return !s.Pruned && s.State != control.SessionIdle && s.State != control.SessionSucceeded && s.State != control.SessionFailed
}

// markUnderWay covers the session's sub-agents too, since they are part of its run.
func (f family) markUnderWay(id string) {
	f.underWay[id] = true
	for _, child := range f.children[id] {
		if child.ParentToolCall != "" && !f.underWay[child.ID] {
			f.markUnderWay(child.ID)
		}
	}
}
