package retrier

import (
	"context"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
)

// enforceOnRun keeps the cancel or deadline of an agent's run until that has ended, so that neither needs a worker.
func (r retrier) enforceOnRun(ctx context.Context, stop journal.Stop, t worker.Trigger) error {
	var known, applies bool
	err := r.j.View(ctx, stop.Session, func(s *events.State) {
		known, applies = s.FindRun(stop.RunID) != nil, runner.Applies(s, stop, t.Position)
	})
	left := time.Until(stop.Deadline)
	switch {
	case err != nil:
		return err
	case !known && t.Deliveries < maxStaleReads:
		return worker.Later(time.Duration(t.Deliveries) * time.Second)
	case !applies && !stop.Deadline.IsZero():
		return nil // a cancel goes on, since whoever ended the run may not have reached its sub-agents
	case left > lastStretch:
		// A run may wait for days, so look in less and less often, down to about once an hour.
		return worker.Later(min(left-lastStretch, lastStretch<<min(2*t.Deliveries, 12)))
	}
	if err := backoff.Sleep(ctx, left); err != nil {
		return err
	}
	done, err := runner.Enforce(ctx, r.j, stop, t.Position)
	if err == nil && !done {
		return worker.Later(min(25*time.Millisecond<<min(t.Deliveries, 8), callerGrace))
	}
	return err
}
