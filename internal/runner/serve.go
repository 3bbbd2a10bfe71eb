package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
)

// Serve takes the agent's runs, at most limit at once, until ctx ends. It then
// lets the running tools finish, and leaves their runs to the agent's other workers.
func Serve(ctx context.Context, j *journal.Journal, agent *Agent, limit int) error {
	consumer := j.Names().Agent(agent.Name)
	err := j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		_, err := j.Stream().CreateOrUpdateConsumer(ctx, consumer.Config())
		return err
	})
	if err == nil {
		err = worker.Run(ctx, j, nil, worker.Work{
			Consumer: consumer, Limit: limit, Wants: wakes,
			Handle: func(ctx context.Context, t worker.Trigger) error { return agent.handle(ctx, j, t) },
		})
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func wakes(r journal.Record, _ bool) bool {
	t := r.Type()
	return t == events.TypeRunStarted || t == events.TypeRunResumed || t == events.TypeRunWaiting
}

// wokenBy returns the run that an event may give a worker something to do in, and when.
func wokenBy(e events.Event) (run events.RunLink, at time.Time, ok bool) {
	var ref events.RunRef
	switch d := e.Data.(type) {
	case *events.RunStarted:
		ref, ok = d.RunRef, d.Served
	case *events.RunResumed:
		ref, ok = d.RunRef, true
	case *events.RunWaiting:
		ref, at, ok = d.RunRef, d.Until, !d.Until.IsZero() && d.Root == nil
	}
	return *cmp.Or(ref.Root, &events.RunLink{Session: e.Session, RunID: ref.RunID, Agent: ref.Agent}), at, ok
}

// handle keeps a trigger until its run has ended or waits, so that a crash has the server deliver it again.
func (a *Agent) handle(ctx context.Context, j *journal.Journal, t worker.Trigger) error {
	run, at, ok := wokenBy(t.Event)
	if !ok || run.Agent != a.Name {
		return nil
	}
	due, err := isDue(ctx, j, t, run, at)
	if err != nil || !due {
		return err
	}
	if left := time.Until(at); left > 0 {
		return worker.Later(min(left, time.Hour))
	}
	r := newRunner(j, a, run.Session, run.RunID, ctx)
	r.yields = true
	state, err := r.drive(context.WithoutCancel(ctx))
	switch {
	case isGone(err):
		return nil
	case errors.Is(err, errOwned):
		return worker.Later(min(50*time.Millisecond<<min(t.Deliveries, 7), 5*time.Second))
	case err != nil, state.Ended != nil:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx) // hands the trigger back
	case state.Waiting != nil:
		return nil
	default:
		return worker.Later(time.Second)
	}
}

// isDue reports whether a run is under way for workers and, unless until is zero, still waits until then.
func isDue(ctx context.Context, j *journal.Journal, t worker.Trigger, run events.RunLink, until time.Time) (due bool, err error) {
	look := func(s *events.State) {
		due = s.Run.UnderWay() && s.Run.Started.Served && s.Run.Started.RunID == run.RunID
		if due && !until.IsZero() {
			due = s.Run.Waiting != nil && s.Run.Waiting.Until.Equal(until)
		}
	}
	// Unlike a view, this waits out a deposed leader that lacks the trigger, whose stale read would lose the run.
	_, err = t.Update(ctx, func(s *events.State) ([]events.Event, error) {
		look(s)
		return nil, errNothingToWrite
	})
	switch {
	case !errors.Is(err, errNothingToWrite):
		return false, err
	case run.Session != t.Event.Session: // a sub-agent's event
		err = j.View(ctx, run.Session, look)
		return due, err
	default:
		return due, nil
	}
}
