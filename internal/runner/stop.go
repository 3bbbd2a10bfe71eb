package runner

import (
	"context"
	"errors"
	"math"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Cancel ends a run and its sub-agents for good. Once it returns, none of them starts another tool or model call.
//
// The request is stored first, beside the log. Between calls the run's end is then appended at
// once, which fences its runner. During a call, the runner finds the request before it starts
// a tool, and the retrier ends the run if it has no runner.
func Cancel(ctx context.Context, j *journal.Journal, session, runID string) error {
	stop := journal.Stop{Session: session, RunID: runID}
	if err := j.RequestStop(ctx, stop); err != nil {
		return err
	}
	_, err := Enforce(ctx, j, stop, math.MaxUint64)
	return err
}

// Enforce does what it can now about a run's cancel or passed deadline, which is
// stored at that position. It reports false if a model call has to end first.
func Enforce(ctx context.Context, j *journal.Journal, stop journal.Stop, position uint64) (done bool, err error) {
	if !stop.Deadline.IsZero() {
		left, err := end(ctx, j, stop, position, deadlineFailure(), false)
		return left.call == "", errors.Join(err, endChildren(ctx, j, left.children))
	}
	left, err := end(ctx, j, stop, position, cancelledFailure(), true)
	if err == nil && left.call != "" {
		err = control.Cancel(ctx, j, stop.Session, left.call)
	}
	if err == nil && left.parent != "" {
		err = wakeParent(ctx, j, left.parent, stop.Session)
	}
	return left.call == "", errors.Join(err, cancelChildren(ctx, j, left.children))
}

// Applies reports whether a stop request at that position is for the session's run under way.
func Applies(s *events.State, stop journal.Stop, position uint64) bool {
	return s.Run.UnderWay() && covers(stop, position, s.Run)
}

// covers reports whether a stop request at that position is for a run. It must follow the run's
// start, since an id can come again. A sub-agent's cannot, and its cancel may overtake its start.
func covers(stop journal.Stop, position uint64, run *events.RunState) bool {
	if run == nil || run.Started.RunID != stop.RunID {
		return false
	}
	return run.Position < position || run.Started.Root != nil && stop.Deadline.IsZero()
}

// leftover is what remains to be ended of a run.
type leftover struct {
	call     string // the model call that keeps it from ending
	children []events.RunLink
	parent   string // the session that may be waiting for it
}

// end appends the end of the run that a stop request at that position covers. It also finds the relatives of one that had ended.
func end(ctx context.Context, j *journal.Journal, stop journal.Stop, position uint64, why *llm.Failure, cancelled bool) (left leftover, err error) {
	_, err = write(ctx, j, stop.Session, func(s *events.State, d *draft) error {
		left = leftover{}
		switch {
		case !covers(stop, position, s.Run):
			return nil
		case s.Call != nil:
			left.call = s.Call.Request.CallID
			return nil
		case s.Run.UnderWay():
			d.add(s.Run.End(why, cancelled))
		}
		left.children, left.parent = childrenOf(s), parentOf(s)
		return nil
	})
	return left, err
}

// cancelChildren also stores a cancel for a sub-agent that has no session yet, since a runner may be creating it.
func cancelChildren(ctx context.Context, j *journal.Journal, children []events.RunLink) (err error) {
	for _, child := range children {
		var live bool
		err = errors.Join(err, j.View(ctx, child.Session, func(s *events.State) { live = s.Run.UnderWay() || s.Header == nil && !s.Pruned }))
		if live {
			err = errors.Join(err, Cancel(ctx, j, child.Session, child.RunID))
		}
	}
	return err
}

// endChildren ends the sub-agents of a run that has failed, so that none is left waiting. They resume with it.
func endChildren(ctx context.Context, j *journal.Journal, children []events.RunLink) error {
	var errs []error
	for _, child := range children {
		stop := journal.Stop{Session: child.Session, RunID: child.RunID}
		left, err := end(ctx, j, stop, math.MaxUint64, llm.Failf(llm.CodeAborted, "the parent's run has ended"), false)
		errs = append(errs, err, endChildren(ctx, j, left.children))
	}
	return errors.Join(errs...)
}

// findCancel reads a session's stop requests after a position, and returns how far it read.
func findCancel(ctx context.Context, j *journal.Journal, session, runID string, after uint64) (found bool, read uint64, err error) {
	for r, err := range j.Messages(ctx, j.Names().Stop(session), after) {
		if err != nil {
			return false, after, err
		}
		after = r.Position
		if stop, err := journal.ParseStop(r.Subject, r.Body); err == nil && stop.RunID == runID && stop.Deadline.IsZero() {
			return true, after, nil
		}
	}
	return false, after, nil
}
