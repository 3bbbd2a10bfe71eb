// Package worker is the loop that every service runs: it pulls messages from a
// durable consumer, handles each, and acknowledges it only afterwards.
package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// Trigger is a delivery that a service has to act on.
type Trigger struct {
	journal.Record
	// Event is the record's, decoded and checked. It is shared, so do not change it.
	Event      events.Event
	Deliveries uint64 // 1 the first time
	j          *journal.Journal
	old        bool // it is from before this process began, and may have been handled long ago
}

// Update is [journal.Journal.Update] on the trigger's session, in a state that includes the trigger.
func (t Trigger) Update(ctx context.Context, decide journal.Decide) ([]events.Event, error) {
	return t.j.UpdateAfter(ctx, t.Record, t.old, decide)
}

// Later is an error that has a trigger delivered again after that long, perhaps to another process.
type Later time.Duration

func (l Later) Error() string { return "try again in " + time.Duration(l).String() }

// Work is one consumer of a service, and what to do with its messages.
type Work struct {
	Consumer topology.Consumer
	// Limit, if set, is the most triggers that this process takes at once.
	Limit int
	// Wants picks the events to handle; known says whether this process has
	// folded the session up to the record. If Wants is nil, the consumer's
	// messages are not events, and all are handled.
	Wants func(r journal.Record, known bool) bool
	// Handle runs in a goroutine of its own, for as long as it needs. A trigger can
	// come twice, so Handle decides from the session's state. An error has it delivered again.
	Handle func(context.Context, Trigger) error
}

// Run does the work until ctx ends, and returns once every Handle has. A
// trigger is acknowledged only after its Handle, so a crash loses none.
// It calls ready, if not nil, once it is listening.
func Run(ctx context.Context, j *journal.Journal, ready func(), work ...Work) error {
	backlog, err := j.LastPosition(ctx)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	errs := make([]error, len(work))
	for i, w := range work {
		if w.Consumer.Name == "" {
			if w.Consumer.Name, errs[i] = createPrivate(ctx, j, w.Consumer); errs[i] != nil {
				fail(errs[i])
				break
			}
			defer deletePrivate(ctx, j, w.Consumer.Name)
		}
		loop := newLoop(j, w, backlog)
		pull, err := loop.start(ctx)
		if err != nil {
			errs[i] = err
			fail(err)
			break
		}
		running.Go(func() {
			errs[i] = loop.run(ctx, pull)
			fail(errs[i])
		})
	}
	if ready != nil && ctx.Err() == nil {
		ready()
	}
	running.Wait()
	return errors.Join(errs...)
}

// ackGrace is how long AwaitIdle waits for acknowledgements, since a waiting retry is unacknowledged too.
const ackGrace = 30 * time.Millisecond

// AwaitIdle returns once a durable consumer has delivered all that the stream
// holds for it, and that has been acknowledged or has had a moment to be.
func AwaitIdle(ctx context.Context, j *journal.Journal, c topology.Consumer) error {
	delays := backoff.Exponential{First: time.Millisecond, Max: 100 * time.Millisecond}
	for start := time.Now(); j.Conn().IsConnected(); {
		consumer, err := j.Stream().Consumer(ctx, c.Name)
		if err != nil {
			return err
		}
		if info := consumer.CachedInfo(); info.NumPending == 0 && (info.NumAckPending == 0 || time.Since(start) > ackGrace) {
			return nil
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
	return nats.ErrDisconnected
}
