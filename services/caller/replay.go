package caller

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// retrierGrace is how long a recorded stop waits for the retry that it interrupted.
const retrierGrace = 2 * time.Second

// planReplay plans a call whose first route has a replay source, or had one. Every
// attempt of it goes there, whichever routes the recording names as fallbacks.
func planReplay(s *events.State, name string, route Route) Plan {
	call := s.Call
	p := Plan{Route: route, Request: s.ProviderRequest()}
	if p.Request.Model == "" {
		p.Request.Model = route.Model
	}
	p.Attempt = events.Attempt{
		AttemptRef: events.AttemptRef{CallRef: call.Request.CallRef, Attempt: call.LastAttempt().Attempt + 1, Route: name, Model: p.Request.Model},
		Replayed:   true,
	}
	if route.Replay == nil {
		p.Route = Route{Unusable: llm.Failf(llm.CodeReplayMismatch, "the call began as a replay, and route %.140q no longer has a recording", name)}
		return p
	}
	p.live = &replay.Call{Route: name, Session: s.Header, Position: call.Position, Request: p.Request, Failures: call.Failures}
	return p
}

// planCached plans a call both as a replay from the cache and as it would go without one.
func (rs Routes) planCached(s *events.State, name string) Plan {
	p := planReplay(s, name, Route{Model: rs.ByName[name].Model, Replay: rs.Cache})
	rs.Cache = nil
	p.uncached = new(rs.Plan(s))
	return p
}

// playBack is attempt for a route with a replay source.
func (c *caller) playBack(ctx, call context.Context, hangUp func(), job *job, plan Plan) error {
	next, err := plan.Route.Replay.Next(ctx, c.j, *plan.live)
	switch {
	case err != nil:
		return err
	case next.Missing && plan.uncached.live != nil:
		return c.playBack(ctx, call, hangUp, job, *plan.uncached)
	case next.Missing:
		return c.attempt(call, hangUp, job, *plan.uncached)
	}
	if recorded := next.Attempt; recorded != nil {
		a := &plan.Attempt
		a.Route, a.Model, a.Policy, a.Fallback, a.Changes = recorded.Route, recorded.Model, recorded.Policy, recorded.Fallback, recorded.Changes
		a.Member, plan.Route.Adapter = recorded.Member, playback(next)
		if err := c.attempt(call, hangUp, job, plan); err != nil || next.Stop == nil {
			return err
		}
		// If this is cut short, the retry falls due and the source then gives the stop.
		if err := c.awaitRetry(ctx, job); err != nil {
			return err
		}
	}
	stop := *next.Stop
	stop.Session, stop.CallID = job.session, job.callID
	return c.j.RequestStop(ctx, stop)
}

// awaitRetry returns once the retrier has answered the job's attempt.
func (c *caller) awaitRetry(ctx context.Context, job *job) error {
	delays := backoff.Exponential{First: time.Millisecond, Max: retrierGrace / 4}
	for start := time.Now(); time.Since(start) < retrierGrace; {
		var undecided bool
		err := c.j.View(ctx, job.session, func(s *events.State) {
			undecided = job.in(s, events.Streaming) || job.in(s, events.Finished) || job.in(s, events.Errored)
		})
		if err != nil || !undecided {
			return err
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
	return worker.Later(time.Second)
}

// playback is a recorded attempt as an adapter.
type playback replay.Playback

func (playback) Issuer() string { return "" }

func (p playback) Stream(ctx context.Context, _ llm.Request) iter.Seq[llm.Chunk] {
	return func(yield func(llm.Chunk) bool) {
		start, offsets := time.Now(), p.Offsets
		for chunk := range p.Chunks {
			if len(offsets) > 0 {
				_ = backoff.Sleep(ctx, offsets[0]-time.Since(start)) // ctx is looked at next
				offsets = offsets[1:]
			}
			if ctx.Err() != nil {
				failure, ok := errors.AsType[*llm.Failure](context.Cause(ctx))
				if !ok {
					failure = journal.Stop{}.Failure()
				}
				yield(llm.FailedChunk(failure))
				return
			}
			if !yield(chunk) {
				return
			}
		}
	}
}
