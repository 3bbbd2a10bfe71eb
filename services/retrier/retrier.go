// Package retrier decides what follows a failed attempt, keeps the wait before
// a retry, and enforces cancels and deadlines. Everything it knows is in the
// log, so a wait survives a restart and any number of instances may run.
package retrier

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// A long wait is left with the server. Its last stretch is kept here, to end on time.
	lastStretch = time.Second
	// callerGrace is how long a caller has to end a stopped attempt itself.
	callerGrace = 2 * time.Second
	// maxStaleReads is how often a stop is delivered before it is dropped for naming no call.
	maxStaleReads = 6
)

// Config tunes the retrier. Policies are not here: each attempt records its own.
type Config struct {
	// SkipWaits starts every retry at once, while llm/retry still shows the planned delay. It is for tests.
	SkipWaits bool
}

type retrier struct {
	Config
	j *journal.Journal
}

// Run works until ctx ends. It calls ready, if not nil, once it is listening.
func Run(ctx context.Context, j *journal.Journal, config Config, ready func()) error {
	stop, err := control.Announce(j, control.Retrier, "", nil)
	if err != nil {
		return err
	}
	defer stop()
	r := retrier{config, j}
	return worker.Run(ctx, j, ready,
		worker.Work{Consumer: j.Names().Stops(), Handle: r.enforce},
		worker.Work{
			Consumer: j.Names().Failures(),
			Wants:    func(r journal.Record, _ bool) bool { return r.Type() != events.TypeRetryStarted },
			Handle: func(ctx context.Context, t worker.Trigger) error {
				if announced, ok := t.Event.Data.(*events.Retry); ok {
					return r.wait(ctx, t, announced)
				}
				_, err := t.Update(ctx, func(s *events.State) ([]events.Event, error) { return journal.Data(Decide(s, rand.Float64())...), nil })
				return err
			},
		},
	)
}

func (r retrier) wait(ctx context.Context, t worker.Trigger, announced *events.Retry) error {
	if left := time.Until(announced.Due(t.Event.Time)); !r.SkipWaits {
		if left > 2*lastStretch {
			return worker.Later(min(left-lastStretch, time.Hour))
		}
		if err := backoff.Sleep(ctx, left); err != nil {
			return err
		}
	}
	_, err := t.Update(ctx, func(s *events.State) ([]events.Event, error) {
		if s.Phase() != events.Waiting || s.Call.Retry.RetryID != announced.RetryID {
			return nil, nil
		}
		return journal.Data(Resume(s)...), nil
	})
	return err
}

// enforce keeps a stop request until its call has ended, one way or another.
func (r retrier) enforce(ctx context.Context, t worker.Trigger) error {
	stop, err := journal.ParseStop(t.Subject, t.Body)
	if err != nil {
		return err
	}
	if stop.RunID != "" {
		return r.enforceOnRun(ctx, stop, t)
	}
	if left := time.Until(stop.Deadline); left > lastStretch {
		// Look in now and then, so that the server need not hold a deadline long after its call.
		if running, err := r.running(ctx, stop, t); err != nil || !running {
			return err
		}
		return worker.Later(min(left-lastStretch, lastStretch<<min(t.Deliveries, 6)))
	} else if err := backoff.Sleep(ctx, left); err != nil {
		return err
	}
	delays := backoff.Exponential{First: time.Millisecond, Max: 200 * time.Millisecond}
	for since := time.Now(); time.Since(since) < 2*callerGrace; {
		if running, err := r.running(ctx, stop, t); err != nil || !running {
			return err
		}
		_, err := r.j.Update(ctx, stop.Session, func(s *events.State) ([]events.Event, error) {
			switch {
			case !isRunning(s, stop, t):
				return nil, nil
			case s.Phase() == events.Streaming && time.Since(since) > callerGrace:
				// Its caller is gone or did not hear. This fences it.
				return journal.Data(s.Call.NewRun(llm.FailedChunk(stop.Failure()))), nil
			default:
				return journal.Data(Stop(s, *stop.Failure())...), nil
			}
		})
		if err == nil {
			err = delays.Wait(ctx)
		}
		if err != nil {
			return err
		}
	}
	return worker.Later(lastStretch)
}

func (r retrier) running(ctx context.Context, stop journal.Stop, t worker.Trigger) (running bool, err error) {
	var known bool
	err = r.j.View(ctx, stop.Session, func(s *events.State) {
		_, known = s.FindCall(stop.CallID)
		running = isRunning(s, stop, t)
	})
	if err == nil && !known && t.Deliveries < maxStaleReads {
		// A stop is stored after its call. Unless the session has been deleted, the server that answered is behind.
		return false, worker.Later(time.Duration(t.Deliveries) * time.Second)
	}
	return running, err
}

func isRunning(s *events.State, stop journal.Stop, t worker.Trigger) bool {
	return s.Call != nil && s.Call.Request.CallID == stop.CallID && s.Call.Position < t.Position
}
