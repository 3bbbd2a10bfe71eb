package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
)

// Selection picks sessions to delete. One must pass every field that is set, and at least one must be set.
type Selection struct {
	// Session is one session's id.
	Session string
	// Each of Labels must be on the session or on one of its calls.
	Labels map[string]string
	// OlderThan picks sessions that have had no event for that long. It spares any with a call or a run under way.
	OlderThan time.Duration
	// Forks adds the forks, branches, sub-agents and reruns of those picked, and theirs, whatever their labels and age.
	Forks bool
	// DryRun only lists the sessions.
	DryRun bool
}

// choice is what a Selection comes to.
type choice struct {
	// picked has parents after their children, so that an interrupted delete finds the children again.
	picked []control.Summary
	busy   []string // spared, since work is under way
	copies []string // descendants that were not asked for
}

// choose asks an archive which sessions the selection means.
func choose(ctx context.Context, j *journal.Journal, s Selection, idleSince time.Time) (choice, error) {
	if s.OlderThan < 0 || s.Session == "" && len(s.Labels) == 0 && s.OlderThan == 0 {
		return choice{}, input.Invalid(errors.New("a delete needs a session, a label or an age above zero"))
	}
	var matched []control.Summary
	for summary, err := range control.Sessions(ctx, j, control.SessionFilter{Labels: s.Labels, Until: idleSince}) {
		if err != nil {
			return choice{}, err
		}
		old := idleSince.IsZero() || summary.UpdatedAt <= idleSince.UnixMilli()
		if old && (s.Session == "" || s.Session == summary.ID) {
			matched = append(matched, summary)
		}
	}
	if len(matched) == 0 && s.Session != "" {
		return choice{}, fmt.Errorf("session %s: %w", s.Session, journal.ErrNoSession)
	}
	if len(matched) == 0 {
		return choice{}, nil
	}
	f := family{children: map[string][]control.Summary{}, underWay: map[string]bool{}}
	for summary, err := range control.Sessions(ctx, j, control.SessionFilter{}) {
		if err != nil {
			return choice{}, err
		}
		f.add(summary)
	}
	return f.choose(matched, s), nil
}

// family is how an archive's sessions are related.
type family struct {
	children map[string][]control.Summary
	underWay map[string]bool
}

func (f family) add(s control.Summary) {
	if parent := cmp.Or(s.Parent, s.Labels[control.RerunOfLabel]); parent != "" {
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

func (f family) choose(matched []control.Summary, s Selection) (c choice) {
	isMatched, seen := map[string]bool{}, map[string]bool{}
	for _, summary := range matched {
		isMatched[summary.ID] = true
	}
	var visit func(control.Summary)
	visit = func(session control.Summary) {
		if seen[session.ID] {
			return
		}
		seen[session.ID] = true
		wanted := s.Forks || isMatched[session.ID]
		if wanted && s.OlderThan > 0 && f.underWay[session.ID] {
			c.busy = append(c.busy, session.ID)
			return
		}
		for _, child := range f.children[session.ID] {
			// An id is free again after a delete, so an older child is another session's.
			if child.CreatedAt >= session.CreatedAt-clockSkew.Milliseconds() {
				visit(child)
			}
		}
		if wanted {
			c.picked = append(c.picked, session)
		} else {
			c.copies = append(c.copies, session.ID)
		}
	}
	for _, summary := range matched {
		visit(summary)
	}
	return c
}

// clockSkew is how much earlier than its parent a session that another machine began may seem to be.
const clockSkew = time.Minute
