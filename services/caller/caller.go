// Package caller makes provider attempts: exactly one request for each
// llm/attempt that it stores, and every chunk of the reply onto the log. It
// never retries. It alone holds the keys. Any number of instances may run.
package caller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/health"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/retention"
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
	// Live, if set, takes the place of Routes, and may be given others while the caller runs.
	Live *live.Value[Routes]
	// Session, if set, is the only session that the caller works for.
	Session string
	// Started, if set, is handed the means to make such a caller work for further sessions.
	Started func(WorkFor)
	Drain   time.Duration // default DefaultDrain
	// Drained, if set, says how much of Drain other services of the process have used by the time that this one is stopped.
	Drained func() time.Duration
	// Memory is what the limit on bytes in flight is a share of. The default is GOMEMLIMIT, or else 2 GiB.
	Memory int64
	// SkipWaits lets no Retry-After hold a route back. It is for tests whose retrier skips its waits.
	SkipWaits bool
	// Health, if set, is given the caller's check.
	Health *health.Checks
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
	capacity  atomic.Pointer[capacity]
	stops     *stops
	quotas    *retention.Monitor
	owner     *control.Owner
	callers   *control.Callers
	orphans   *orphans
	cooldowns *cooldowns
	// Attempts run under attempting and store under storing, which outlive Run's context in that order.
	attempting, storing context.Context
}

// Run makes attempts until ctx ends, then lets those under way finish for up to
// Config.Drain. It calls ready, if not nil, once it is listening.
func Run(ctx context.Context, j *journal.Journal, config Config, ready func()) error {
	config.Live = cmp.Or(config.Live, live.New(config.Routes))
	c := &caller{Config: config, j: j}
	var done func()
	c.attempting, done = outlive(ctx, config.drainLeft, llm.Failf(llm.CodeTransport, "the caller shut down before the attempt ended"))
	defer done()
	c.storing, done = outlive(c.attempting, func() time.Duration { return closingTime }, context.Canceled)
	defer done()

	done, err := c.followRoutes()
	if err != nil {
		return err
	}
	defer done()
	if c.stops, err = listenForStops(ctx, j); err != nil {
		return err
	}
	defer c.stops.close()
	if c.quotas, done, err = watchQuotas(c.storing, j, c.stops); err != nil {
		return err
	}
	defer done()
	defer config.Health.Add(health.StorageFull, func(ctx context.Context) error { return c.quotas.Current(ctx).Err() })()
	if c.owner, err = control.NewOwner(j); err != nil {
		return err
	}
	defer c.owner.Close()
	c.orphans = watchGateways(c.attempting, j)
	defer c.orphans.close()
	if c.cooldowns, err = watchCooldowns(ctx, j, config.SkipWaits); err != nil {
		return err
	}
	defer c.cooldowns.close()
	if done, err = control.ServePrices(j, c.quote); err != nil {
		return err
	}
	defer done()
	if done, err = c.serveCounts(ctx); err != nil {
		return err
	}
	defer done()
	if c.callers, done, err = control.JoinCallers(ctx, j, config.Session, c.Routes().describe()); err != nil {
		return err
	}
	defer done()
	if done, err = c.Live.Watch(func(routes Routes) error { return c.callers.Offer(ctx, routes.describe()) }); err != nil {
		return err
	}
	defer done()
	if config.Started != nil {
		config.Started(c.workFor)
	}
	return c.workFor(ctx, config.Session, ready)
}

// WorkFor makes a session's attempts until ctx ends, which must be before its caller's Run does.
type WorkFor func(ctx context.Context, session string, ready func()) error

// workFor works for all sessions if session is empty.
func (c *caller) workFor(ctx context.Context, session string, ready func()) error {
	done, err := control.Announce(c.j, control.Caller, session, c.presence)
	if err != nil {
		return err
	}
	defer done()
	names, scope := c.j.Names(), cmp.Or(session, "*")
	return worker.Run(ctx, c.j, ready, c.work(names.Requests(scope), events.TypeRequest), c.work(names.DueRetries(scope), events.TypeRetryStarted))
}

func (c *caller) work(consumer topology.Consumer, wakesOn events.Type) worker.Work {
	return worker.Work{Consumer: consumer, Handle: c.handle, Wants: func(r journal.Record, _ bool) bool { return r.Type() == wakesOn }}
}

func (c *caller) presence() control.Presence {
	return c.callers.Routes(c.Routes().describe(), c.Session)
}

func (rs Routes) describe() control.Presence {
	p := control.Presence{DefaultRoute: rs.Default}
	for _, name := range slices.Sorted(maps.Keys(rs.ByName)) {
		route := rs.ByName[name]
		p.Routes = append(p.Routes, control.RouteInfo{Name: name, Dialect: route.Dialect, Model: route.Model, Fallback: route.Fallback})
	}
	return p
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
