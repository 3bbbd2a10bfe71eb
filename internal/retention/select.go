package retention

import (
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
	filter := control.SessionFilter{Labels: s.Labels, Until: idleSince}
	if s.Session != "" {
		filter.Related = map[string]bool{s.Session: true}
	}
	var matched []string
	for summary, err := range control.Sessions(ctx, j, filter) {
		if err != nil {
			return choice{}, err
		}
		old := idleSince.IsZero() || summary.UpdatedAt <= idleSince.UnixMilli()
		if old && (s.Session == "" || s.Session == summary.ID) {
			matched = append(matched, summary.ID)
		}
	}
	if len(matched) == 0 && s.Session != "" {
		return choice{}, fmt.Errorf("session %s: %w", s.Session, journal.ErrNoSession)
	}
	f, err := listFamily(ctx, j, matched...)
	if err != nil {
		return choice{}, err
	}
	return f.choose(matched, s), nil
}

func (f family) choose(matched []string, s Selection) (c choice) {
	isMatched, seen := map[string]bool{}, map[string]bool{}
	for _, id := range matched {
		isMatched[id] = true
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
	for _, id := range matched {
		session := f.byID[id]
		session.ID = id // the archive may lack it
		visit(session)
	}
	return c
}
