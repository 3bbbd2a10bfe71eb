package caller

import (
	"context"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// wait is the error of an attempt that may not begin yet. Its job gives up its slot and its memory, calls the wait, and starts over.
type wait func(context.Context) error

func (wait) Error() string { return "the attempt has to wait" }

// await runs a wait that ends early if the service or the call is stopped.
func await(service, call context.Context, w wait) error {
	ctx, cancel := context.WithCancel(call)
	defer cancel()
	defer context.AfterFunc(service, cancel)()
	err := w(ctx)
	if call.Err() != nil {
		return errStopped
	}
	return err
}

// checkHold returns a wait if the provider has asked for one. If that is longer
// than the route's policy would wait, it makes the plan fail as the provider would.
func (c *caller) checkHold(job *job, plan *Plan) error {
	held := c.cooldowns.held(plan.target())
	if held == 0 || plan.Route.Unusable != nil || plan.Attempt.Replayed {
		return nil
	}
	if most := plan.Attempt.Policy.MaxRetryAfterMs; most == retry.Unlimited || held.Milliseconds() <= most {
		job.heldBy = events.HoldRetryAfter
		return wait(func(ctx context.Context) error { return backoff.Sleep(ctx, held) })
	}
	plan.Route.Unusable = llm.Failf(llm.CodeRateLimit, "the provider of route %s asked for no requests for another %s", plan.Attempt.Route, held.Round(time.Second))
	plan.Route.Unusable.ProviderRetryAfterMs = held.Milliseconds()
	return nil
}
