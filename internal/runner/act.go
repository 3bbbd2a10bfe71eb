package runner

import (
	"context"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
)

// act does what a stored plan calls for, which is mostly to wait.
func (r *runner) act(ctx context.Context, p plan) error {
	if err := r.cancelClosed(ctx, p.closed); err != nil {
		return err
	}
	switch p.then {
	case checkStops:
		return r.readStops(ctx, p.run, p.run.LastCall)
	case checkOwner:
		return r.checkOwner(ctx, p.run.Owner)
	case awaitCall:
		return r.awaitCall(ctx, p.run, p.call)
	case awaitTools, awaitInput:
		return r.await(ctx, p)
	case ended:
		return r.finish(ctx, p)
	default:
		return nil
	}
}

// cancelClosed ends any sub-agent whose call got a result without it, as after a timeout or a deploy that dropped it.
func (r *runner) cancelClosed(ctx context.Context, children []events.RunLink) error {
	if len(children) == 0 {
		return nil
	}
	ctx, release := withGrace(ctx)
	defer release()
	return cancelChildren(ctx, r.j, children)
}

// readStops looks for a cancel that was stored up to the end of the given call.
func (r *runner) readStops(ctx context.Context, run events.RunState, lastCall string) (err error) {
	if run.Started.Root != nil && r.checked == "" {
		r.stopsRead = 0 // see covers
	}
	ctx, release := withGrace(ctx)
	defer release()
	var cancelled bool
	if cancelled, r.stopsRead, err = findCancel(ctx, r.j, r.session, r.runID, r.stopsRead); err == nil {
		r.cancelled, r.checked = r.cancelled || cancelled, lastCall
	}
	return err
}

func (r *runner) checkOwner(ctx context.Context, owner string) error {
	switch {
	case !control.RunnerAlive(ctx, r.j, owner):
		r.dead = owner
	case r.yields:
		return errOwned
	default:
		r.sleep(ctx, time.Time{})
	}
	return nil
}

// awaitCall waits for a model call's outcome. A runner that is handing its run on leaves the call to finish for the next.
func (r *runner) awaitCall(ctx context.Context, run events.RunState, call events.CallRecord) error {
	r.watcher.close() // it would get every chunk
	if r.failure != nil {
		return r.abortCall(ctx, call)
	}
	waiting, release := r.untilDrained(ctx)
	defer release()
	err := r.agent.Await(waiting, r.session, call)
	switch {
	case waiting.Err() != nil:
		return nil
	case err != nil:
		return err
	default:
		return r.readStops(ctx, run, call.CallID)
	}
}

func (r *runner) abortCall(ctx context.Context, call events.CallRecord) error {
	overdue := passed(r.callDeadline, time.Now()) // and so the call ends by its own deadline
	ctx, release := withGrace(ctx)
	defer release()
	if !overdue {
		if err := control.Cancel(ctx, r.j, r.session, call.CallID); err != nil {
			return err
		}
	}
	return r.agent.Await(ctx, r.session, call)
}

// await waits for a tool, or for what the run waits for, unless a suspended sub-agent can go on.
func (r *runner) await(ctx context.Context, p plan) error {
	for _, child := range p.paused {
		if r.failure != nil || len(r.running) >= maxParallel {
			break
		}
		ready, err := r.canGoOn(ctx, child)
		if err != nil && ctx.Err() == nil {
			return err
		}
		if ready {
			r.ready[child.session] = true
		}
	}
	if len(r.ready) > 0 || p.then == awaitInput && !r.stays {
		return nil
	}
	until := p.run.Deadline
	if p.run.Waiting != nil {
		until = earlier(until, p.run.Waiting.Until)
	}
	r.sleep(ctx, until)
	return nil
}

// sleep returns when anything has happened that the runner has not yet decided on.
func (r *runner) sleep(ctx context.Context, until time.Time) {
	if ctx.Err() != nil && r.failure != nil {
		ctx = context.WithoutCancel(ctx) // that is known, and the tools have been told
	}
	ctx, release := r.untilDrained(ctx)
	defer release()
	r.watcher.waitOr(ctx.Done(), r.tools.reported, until)
}

// untilDrained returns a context that also ends when the run is to be handed on.
func (r *runner) untilDrained(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.drain, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// finish tells the tools that still run, and the sub-agents, that the run has ended.
func (r *runner) finish(ctx context.Context, p plan) error {
	if r.outcome != nil {
		return nil
	}
	r.outcome, r.draining = &p, true
	if failure := p.run.Ended.Failure; failure != nil {
		r.tools.cancel(failure)
	}
	ctx, release := withGrace(ctx)
	defer release()
	if p.run.Ended.Cancelled {
		return cancelChildren(ctx, r.j, p.children)
	}
	return endChildren(ctx, r.j, p.children)
}
