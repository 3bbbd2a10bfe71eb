package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	control.Family
	// picked has parents after their children, so that an interrupted delete finds the children again.
	picked []string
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
	lastEvent := map[string]int64{}
	for summary, err := range control.Sessions(ctx, j, filter) {
		if err != nil {
			return choice{}, err
		}
		old := idleSince.IsZero() || summary.UpdatedAt <= idleSince.UnixMilli()
		if old && (s.Session == "" || s.Session == summary.ID) {
			matched, lastEvent[summary.ID] = append(matched, summary.ID), summary.UpdatedAt
		}
	}
	if len(matched) == 0 && s.Session != "" {
		return choice{}, fmt.Errorf("session %s: %w", s.Session, journal.ErrNoSession)
	}
	f, err := control.ListFamily(ctx, j, matched...)
	if err != nil {
		return choice{}, err
	}
	// A session is spared if it has an event after the one by which it matched, and the second list may have that.
	for id, at := range lastEvent {
		summary := f.ByID[id]
		summary.UpdatedAt = at
		f.ByID[id] = summary
	}
	return s.within(f, matched), nil
}

// within sorts the sessions that matched, and their descendants.
func (s Selection) within(f control.Family, matched []string) (c choice) {
	c.Family = f
	isMatched, seen := map[string]bool{}, map[string]bool{}
	for _, id := range matched {
		isMatched[id] = true
	}
	var visit func(id string)
	visit = func(id string) {
		if seen[id] {
			return
		}
		seen[id] = true
		wanted := s.Forks || isMatched[id]
		if wanted && s.OlderThan > 0 && isBusy(f, id) {
			c.busy = append(c.busy, id)
			return
		}
		for _, child := range slices.Backward(f.Children(id)) {
			visit(child.ID)
		}
		if wanted {
			c.picked = append(c.picked, id)
		} else {
			c.copies = append(c.copies, id)
		}
	}
	for _, id := range matched {
		visit(id)
	}
	return c
}

// isBusy reports whether a session has work under way, or is a sub-agent's in a run that is.
func isBusy(f control.Family, id string) bool {
	for seen := map[string]bool{}; !isUnderWay(f.ByID[id]); id = f.ByID[id].Parent {
		if f.ByID[id].ParentToolCall == "" || seen[id] {
			return false
		}
		seen[id] = true
	}
	return true
}

func isUnderWay(s control.Summary) bool {
	return !s.Pruned && !slices.Contains([]control.SessionState{"", control.SessionIdle, control.SessionSucceeded, control.SessionFailed}, s.State)
}
