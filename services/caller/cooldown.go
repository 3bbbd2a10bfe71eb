package caller

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	statusOverloaded = 529
	shareTimeout     = time.Second
)

// cooldowns shares among callers which routes new calls should pass over, and until when.
type cooldowns struct {
	j       *journal.Journal
	routes  Routes
	bucket  jetstream.KeyValue
	watcher jetstream.KeyWatcher // nil if no route cools down
	watched sync.WaitGroup

	mu    sync.Mutex
	until map[string]time.Time
}

func watchCooldowns(ctx context.Context, j *journal.Journal, routes Routes) (c *cooldowns, err error) {
	c = &cooldowns{j: j, routes: routes, until: map[string]time.Time{}}
	if !slices.ContainsFunc(slices.Collect(maps.Values(routes.ByName)), func(r Route) bool { return r.Cooldown > 0 }) {
		return c, nil
	}
	err = j.Conn().Retry(ctx, func() (err error) {
		if c.bucket, err = j.Conn().JS.KeyValue(ctx, j.Names().Cooldowns()); err == nil {
			c.watcher, err = c.bucket.WatchAll(ctx)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("watch bucket %s: %w", j.Names().Cooldowns(), err)
	}
	c.learn() // returns once the stored entries are in
	c.watched.Go(c.learn)
	return c, nil
}

func (c *cooldowns) learn() {
	for entry := range c.watcher.Updates() {
		if entry == nil {
			return
		}
		var until time.Time
		if until.UnmarshalText(entry.Value()) == nil {
			c.extend(entry.Key(), until)
		}
	}
}

func (c *cooldowns) close() {
	if c.watcher != nil {
		_ = c.watcher.Stop() // the server drops an abandoned watcher by itself
		c.watched.Wait()
	}
}

func (c *cooldowns) extend(route string, until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until.After(c.until[route]) {
		c.until[route] = until
	}
}

func (c *cooldowns) left(route string) time.Duration {
	if c.routes.ByName[route].Cooldown == 0 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Until(c.until[route])
}

// note starts a route's cooldown if the failure calls for one.
func (c *cooldowns) note(ctx context.Context, plan Plan, f *llm.Failure) {
	if f == nil || plan.Route.Cooldown == 0 || f.Code != llm.CodeRateLimit && !overloaded(f) {
		return
	}
	route, until := plan.Attempt.Route, time.Now().Add(plan.Route.Cooldown)
	c.extend(route, until)
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	if _, err := c.bucket.PutString(ctx, route, until.Format(time.RFC3339Nano)); err != nil {
		c.j.Logger().Warn("other callers were not told of a cooldown", "route", route, "error", err)
	}
}

func overloaded(f *llm.Failure) bool {
	// Inside a 200 stream an overload has no status, only its wording.
	said := strings.Contains(strings.ToLower(f.Message), "overloaded")
	return f.Code == llm.CodeServer && (said || f.Status == statusOverloaded || f.Status == http.StatusServiceUnavailable)
}
