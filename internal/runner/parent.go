package runner

import (
	"context"
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// parentOf returns the session whose tool call this one serves, or "".
func parentOf(s *events.State) string {
	if s.Header == nil || s.Header.ParentToolCall == "" {
		return ""
	}
	return s.Header.ParentSession
}

// callOf returns the open tool call that a child session serves.
func callOf(s *events.State, child string) (events.ToolRef, bool) {
	i := slices.IndexFunc(s.ToolCalls, func(c events.OpenToolCall) bool { return c.Child() == child })
	if i < 0 {
		return events.ToolRef{}, false
	}
	return s.ToolCalls[i].ToolRef, true
}

// wakeParent resumes a run that waits for a sub-agent which somebody else has ended.
func wakeParent(ctx context.Context, j *journal.Journal, parent, child string) error {
	_, err := write(ctx, j, parent, func(s *events.State, d *draft) error {
		if _, open := callOf(s, child); open {
			d.wake()
		}
		return nil
	})
	return err
}

// Detach answers the tool call that a sub-agent's session serves, before that session is deleted.
// The parent would otherwise take it for one that was never created, and have the task done again.
func Detach(ctx context.Context, j *journal.Journal, session string) error {
	var parent string
	if err := j.View(ctx, session, func(s *events.State) { parent = parentOf(s) }); err != nil || parent == "" {
		return err
	}
	_, err := write(ctx, j, parent, func(s *events.State, d *draft) error {
		if call, open := callOf(s, session); open {
			r := reportOfGoneChild(call)
			d.add(d.NewResult(*r.result, r.outcome))
			d.wake()
		}
		return nil
	})
	return err
}

func reportOfGoneChild(call events.ToolRef) report {
	return reportOf(call, "", fmt.Errorf("the sub-agent's session is gone, so %w", ErrOutcomeUnknown))
}
