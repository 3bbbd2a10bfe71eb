package caller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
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
	// maxRetryAfterHold bounds what one Retry-After does to other calls, so that a mistaken one, or a key that has been replaced, cannot close a route for a day.
	maxRetryAfterHold = 10 * time.Minute
)

// target is what a provider throttles: a route, or one member of its pool.
type target struct{ route, member string }

// target returns where the plan's request goes.
func (p Plan) target() target { return target{p.Attempt.Route, p.Attempt.Member} }

// cooldownKey is the target's key in the bucket for its route's cooldown.
func (t target) cooldownKey() string {
	if t.member == "" {
		return t.route
	}
	return fmt.Sprintf("%s=%.8x", t.route, sha256.Sum256([]byte(t.member)))
}

// retryAfterKey is the target's key in the bucket for the provider's Retry-After.
func (t target) retryAfterKey() string { return t.cooldownKey() + "=retry-after" }

// cooldowns shares among callers which targets have been throttled, and until when. A new call passes
// over such a target if it has another. No request at all goes to it before its provider's Retry-After.
type cooldowns struct {
	j         *journal.Journal
	skipWaits bool
	bucket    jetstream.KeyValue
	watcher   jetstream.KeyWatcher
	watched   sync.WaitGroup

	mu    sync.Mutex
	until map[string]time.Time // by key
}

func watchCooldowns(ctx context.Context, j *journal.Journal, skipWaits bool) (c *cooldowns, err error) {
	c = &cooldowns{j: j, skipWaits: skipWaits, until: map[string]time.Time{}}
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
	_ = c.watcher.Stop() // the server drops an abandoned watcher by itself
	c.watched.Wait()
}

// extend reports whether until is later than what was known.
func (c *cooldowns) extend(key string, until time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	later := until.After(c.until[key])
	if later {
		c.until[key] = until
	}
	return later
}

func (c *cooldowns) remaining(key string) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(time.Until(c.until[key]), 0)
}

// held returns how long no request may go to a target.
func (c *cooldowns) held(t target) time.Duration { return c.remaining(t.retryAfterKey()) }

// left returns how long a call that has somewhere else to go should pass over a target of the route.
func (c *cooldowns) left(route Route, t target) time.Duration {
	if route.Cooldown == 0 { // the bucket may hold one from an earlier configuration
		return c.held(t)
	}
	return max(c.held(t), c.remaining(t.cooldownKey()))
}

// note holds back the target of a failed attempt, if the provider or the route's cooldown calls for that.
func (c *cooldowns) note(ctx context.Context, plan Plan, f *llm.Failure) {
	if f == nil || plan.Route.Unusable != nil || plan.Attempt.Replayed {
		return
	}
	if f.ProviderRetryAfterMs > 0 && !c.skipWaits {
		c.share(ctx, plan.target().retryAfterKey(), time.Duration(min(f.ProviderRetryAfterMs, maxRetryAfterHold.Milliseconds()))*time.Millisecond)
	}
	if plan.Route.Cooldown > 0 && (f.Code == llm.CodeRateLimit || overloaded(f)) {
		c.share(ctx, plan.target().cooldownKey(), plan.Route.Cooldown)
	}
}

// share tells every caller that a key's time ends d from now.
func (c *cooldowns) share(ctx context.Context, key string, d time.Duration) {
	until := time.Now().Add(d)
	if !c.extend(key, until) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	if _, err := c.bucket.PutString(ctx, key, until.Format(time.RFC3339Nano)); err != nil {
		c.j.Logger().Warn("other callers were not told of a cooldown", "key", key, "error", err)
	}
}

func overloaded(f *llm.Failure) bool {
	// Inside a 200 stream an overload has no status, only its wording.
	said := strings.Contains(strings.ToLower(f.Message), "overloaded")
	return f.Code == llm.CodeServer && (said || f.Status == statusOverloaded || f.Status == http.StatusServiceUnavailable)
}
