package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/health"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/services/assembler"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/gateway"
	"github.com/llmbus/llmbus/services/gateway/timeline"
	"github.com/llmbus/llmbus/services/recorder"
	"github.com/llmbus/llmbus/services/replayer"
	"github.com/llmbus/llmbus/services/retrier"
)

// idleWait bounds the wait for a stopping service's last deliveries.
const idleWait = time.Second

// Pipeline holds the settings of every service.
type Pipeline struct {
	Journal *journal.Journal
	Caller  caller.Config
	Retrier retrier.Config
	// Recorder runs only if it has a directory.
	Recorder recorder.Config
	Gateway  gateway.Config
	// Retention says how long sessions are kept. The default is for ever.
	Retention *live.Value[retention.Policy]
	// Timeline has the gateway serve the timeline page.
	Timeline bool
	// FirstCall is a command that makes a call on this bus, for the page to show while there is no session.
	FirstCall string
	// Health is what /healthz answers by. Start sets it.
	Health *health.Checks
}

// Services returns the services with the given names, or all if there are none, in the order to start them in.
func (p Pipeline) Services(only ...string) ([]Service, error) {
	j := p.Journal
	p.Recorder.Health, p.Caller.Health, p.Gateway.Health = p.Health, p.Health, p.Health
	p.Caller.SkipWaits = p.Caller.SkipWaits || p.Retrier.SkipWaits
	// The gateway stops first, since its requests need the caller. One drain covers both.
	stopping := sync.OnceValue(time.Now)
	p.Caller.Drained = func() time.Duration { return time.Since(stopping()) }
	all := []Service{
		{Name: "recorder", Run: func(ctx context.Context, ready func()) error {
			return recorder.Run(ctx, j, p.Recorder, ready)
		}},
		{Name: "retrier", BeforeStop: p.awaitIdle(j.Names().Failures()), Run: func(ctx context.Context, ready func()) error {
			run := func(ctx context.Context) error { return retrier.Run(ctx, j, p.Retrier, ready) }
			return worker.Guard(ctx, j, run, j.Names().Failures(), j.Names().Stops())
		}},
		{Name: "assembler", BeforeStop: p.awaitIdle(j.Names().Chunks()), Run: func(ctx context.Context, ready func()) error {
			run := func(ctx context.Context) error { return assembler.Run(ctx, j, ready) }
			return worker.Guard(ctx, j, run, j.Names().Chunks())
		}},
		{Name: "replayer", Run: func(ctx context.Context, ready func()) error {
			return replayer.Run(ctx, j, ready)
		}},
		{Name: "retention", Run: func(ctx context.Context, ready func()) error {
			ready()
			retention.Enforce(ctx, j, p.Retention.Load)
			return nil
		}},
		{Name: "caller", Run: func(ctx context.Context, ready func()) error {
			run := func(ctx context.Context) error { return caller.Run(ctx, j, p.Caller, ready) }
			return worker.Guard(ctx, j, run, j.Names().Requests("*"), j.Names().DueRetries("*"))
		}},
		{Name: "gateway", BeforeStop: func() { stopping() }, Run: func(ctx context.Context, ready func()) error {
			config := p.Gateway
			if p.Timeline {
				config.Mounts = slices.Concat(config.Mounts, timeline.Mounts(j, p.FirstCall))
			}
			return gateway.Run(ctx, j, config, ready)
		}},
	}
	var names []string
	for _, s := range all {
		names = append(names, s.Name)
	}
	for _, name := range only {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("unknown service %.40q: want any of %s", name, strings.Join(names, ", "))
		}
	}
	if p.Recorder.Dir == "" {
		if slices.Contains(only, "recorder") {
			return nil, errors.New("the recorder needs a data directory")
		}
		all = slices.DeleteFunc(all, func(s Service) bool { return s.Name == "recorder" })
	}
	return slices.DeleteFunc(all, func(s Service) bool { return len(only) > 0 && !slices.Contains(only, s.Name) }), nil
}

// Start runs Services, after the hook of [WithHook] if ctx has one.
func (p Pipeline) Start(ctx context.Context, only ...string) (*Group, error) {
	p.Health = health.New(p.Journal)
	if hook, ok := ctx.Value(hookKey{}).(func(*Pipeline) error); ok {
		if err := hook(&p); err != nil {
			return nil, err
		}
	}
	reload := p.makeReloadable()
	services, err := p.Services(only...)
	if err != nil {
		return nil, err
	}
	group, err := Start(ctx, services...)
	if err == nil {
		group.reload = reload
		p.Health.Add("a service has stopped", group.check)
	}
	return group, err
}

func (p Pipeline) awaitIdle(c topology.Consumer) func() {
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), idleWait)
		defer cancel()
		_ = worker.AwaitIdle(ctx, p.Journal, c) // what is left waits in the stream for the next start
	}
}
