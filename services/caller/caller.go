// Package caller makes provider attempts: exactly one request for each
// llm/attempt that it stores, and every chunk of the reply onto the log. It
// never retries. It alone holds the keys. Any number of instances may run.
package caller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// DefaultDrain is how long running attempts may go on after a caller is told to stop.
const DefaultDrain = 25 * time.Second

// closingTime is how long past the drain a caller may take to store its last finishes.
const closingTime = 4 * time.Second

// Config says what a caller serves.
type Config struct {
	Routes Routes
	// Session, if set, is the only session that the caller works for.
	Session string
	Drain   time.Duration // default DefaultDrain
	// Drained, if set, says how much of Drain other services of the process have used by the time that this one is stopped.
	Drained func() time.Duration
}

func (c Config) drainLeft() time.Duration {
	left := cmp.Or(c.Drain, DefaultDrain)
	if c.Drained != nil {
		left -= c.Drained()
	}
	return left
}

type caller struct {
	Config
	j         *journal.Journal
	gates     map[string]*gate
	stops     *stops
	gauge     *gauge
	owners    *owners
	cooldowns *cooldowns
	// Attempts run under attempting and store under storing, which outlive Run's context in that order.
	attempting, storing context.Context
}

// Run makes attempts until ctx ends, then lets those under way finish for up to
// Config.Drain. It calls ready, if not nil, once it is listening.
func Run(ctx context.Context, j *journal.Journal, config Config, ready func()) error {
	c := &caller{Config: config, j: j, gates: newGates(config.Routes)}
	var done func()
	c.attempting, done = outlive(ctx, config.drainLeft, llm.Failf(llm.CodeTransport, "the caller shut down before the attempt ended"))
	defer done()
	c.storing, done = outlive(c.attempting, func() time.Duration { return closingTime }, context.Canceled)
	defer done()
	defer c.closeIdleConnections()

	var err error
	if c.stops, err = listenForStops(ctx, j); err != nil {
		return err
	}
	defer c.stops.close()
	c.gauge = watchRoom(c.storing, j, c.stops)
	defer c.gauge.close()
	if c.owners, err = answerForOwners(j); err != nil {
		return err
	}
	defer c.owners.close()
	if c.cooldowns, err = watchCooldowns(ctx, j, config.Routes); err != nil {
		return err
	}
	defer c.cooldowns.close()
	leave, err := control.Announce(j, control.Caller, config.Session, c.presence)
	if err != nil {
		return err
	}
	defer leave()

	scope := cmp.Or(config.Session, "*")
	return worker.Run(ctx, j, ready, c.work(j.Names().Requests(scope), events.TypeRequest), c.work(j.Names().DueRetries(scope), events.TypeRetryStarted))
}

func (c *caller) work(consumer topology.Consumer, wakesOn events.Type) worker.Work {
	return worker.Work{Consumer: consumer, Handle: c.handle, Wants: func(r journal.Record, _ bool) bool { return r.Type() == wakesOn }}
}

// asked is a call's request, and where it is stored.
type asked struct {
	*events.Request
	position uint64
}

// handle sees to the attempt that its trigger made due, and holds the trigger until that has a finish.
func (c *caller) handle(ctx context.Context, t worker.Trigger) error {
	defer c.j.Hold(t.Session())()
	var (
		plan    *Plan
		request asked
		owner   string
	)
	_, err := t.Update(ctx, func(s *events.State) ([]events.Event, error) {
		plan, owner = nil, ""
		if isFor(s, t, events.Streaming) {
			owner = s.Call.Attempt.Owner
		}
		if !isFor(s, t, events.Queued) {
			return nil, nil
		}
		next := c.Routes.Plan(s)
		if left := c.cooldowns.left(next.Attempt.Route); left > 0 && s.Call.Attempt == nil && len(next.Attempt.Fallback) > 0 {
			return journal.Data(next.skipCooling(s, left)...), nil
		}
		plan, request = &next, asked{s.Call.Request, s.Call.Position}
		return nil, nil
	})
	switch {
	case err != nil:
		return err
	case owner != "":
		return c.inherit(ctx, t, owner)
	case plan != nil && plan.live != nil:
		return c.playBack(ctx, t, request, *plan)
	case plan != nil:
		return c.attempt(ctx, t, request, *plan)
	default:
		return nil
	}
}

func isFor(s *events.State, t worker.Trigger, phase events.Phase) bool {
	return s.Phase() == phase && s.Call.QueuedAt == t.Position
}

// inherit closes an attempt that another caller began, unless that one says it is still at it.
func (c *caller) inherit(ctx context.Context, t worker.Trigger, owner string) error {
	if c.owners.alive(ctx, owner) {
		return worker.Later(topology.Lease / 2)
	}
	_, err := t.Update(ctx, func(s *events.State) ([]events.Event, error) {
		if !isFor(s, t, events.Streaming) {
			return nil, nil
		}
		return journal.Data(Abandon(s)...), nil
	})
	return err
}

// errStopped leaves a cancelled or overdue call that has no attempt running to the retrier.
const errStopped = worker.Later(time.Second)

func (c *caller) attempt(ctx context.Context, t worker.Trigger, request asked, plan Plan) error {
	attemptCtx, hangUp, err := c.stops.guard(ctx, c.attempting, t, request)
	if err != nil {
		return err
	}
	defer hangUp()
	leave, err := c.gates[plan.gateName()].enter(ctx, attemptCtx)
	if err != nil {
		return err
	}
	defer leave()

	if cutoff := c.gauge.read().Cutoff(); cutoff != nil {
		plan.Route.Unusable = cutoff
	}
	var disown func()
	plan.Attempt.Owner, disown = c.owners.claim()
	defer disown()
	var taken bool
	stored, err := c.j.Update(c.storing, t.Session(), func(s *events.State) ([]events.Event, error) {
		if taken = isFor(s, t, events.Streaming); !isFor(s, t, events.Queued) {
			return nil, nil
		}
		return journal.Data(&plan.Attempt), nil
	})
	if err == nil && taken {
		// The winner may have come by another consumer, and then only this trigger would notice its loss.
		err = worker.Later(topology.Lease / 2)
	}
	if len(stored) == 0 {
		return err
	}
	err = c.stream(attemptCtx, hangUp, t.Session(), plan)
	if errors.Is(err, errFenced) {
		return nil
	}
	return err
}

func (c *caller) presence() control.Presence {
	room := c.gauge.read()
	p := control.Presence{DefaultRoute: c.Routes.Default, Refusal: room.Refusal(), NearlyFull: room.near()}
	for _, name := range slices.Sorted(maps.Keys(c.Routes.ByName)) {
		route := c.Routes.ByName[name]
		p.Routes = append(p.Routes, control.RouteInfo{Name: name, Dialect: route.Dialect, Model: route.Model})
	}
	return p
}

func (c *caller) closeIdleConnections() {
	for _, route := range c.Routes.ByName {
		if pool, ok := route.Adapter.(interface{ CloseIdleConnections() }); ok {
			pool.CloseIdleConnections()
		}
	}
}

// outlive returns a context that ends with cause, d() after parent does.
func outlive(parent context.Context, d func() time.Duration, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		_ = backoff.Sleep(ctx, d()) // cut short only if ctx has ended anyway
		cancel(cause)
	})
	return ctx, func() {
		stop()
		cancel(cause)
	}
}
