package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var errReplaced = errors.New("the consumer has been deleted")

// skipEvery is how often a resting consumer is moved on, and so how much comes again after a crash.
// Each move has the server read a block, which then stays in its cache.
const skipEvery = 2 * time.Second

// Echoes offers a consumer's reader an echo whenever it has caught up with a solo, until ctx ends.
// caughtUp says whether the consumer has brought all that the echo lacks.
func (j *Journal) Echoes(ctx context.Context, caughtUp func(*Echo) bool) <-chan *Echo {
	if !j.appender.solo.allowed {
		return nil
	}
	offers := make(chan *Echo)
	go func() {
		for ctx.Err() == nil {
			e, begun := j.appender.solo.listen()
			if e == nil {
				await(ctx, begun)
				continue
			}
			e.offer(ctx, offers, caughtUp)
			if await(ctx, e.ended); e.leftEarly() {
				_ = Sleep(ctx, soloRest) // the loop notices the end of ctx
			}
			e.Quit()
		}
	}()
	return offers
}

func await(ctx context.Context, event <-chan struct{}) {
	select {
	case <-event:
	case <-ctx.Done():
	}
}

func (e *Echo) offer(ctx context.Context, offers chan<- *Echo, caughtUp func(*Echo) bool) {
	var reached chan<- *Echo
	for delay := 5 * time.Millisecond; delay < maxHold; delay *= 2 {
		if reached == nil && caughtUp(e) {
			reached = offers
		}
		select {
		case reached <- e:
			return
		case <-e.ended:
			return
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
	e.Quit()
}

// Relieve gives take the echo's records until it or ctx ends, and moves the
// consumer past them. Nothing in this process may pull from that meanwhile.
// After an error, the consumer delivers again what it was not moved past.
func (j *Journal) Relieve(ctx context.Context, consumer *jetstream.ConsumerInfo, e *Echo, take func(Record)) error {
	defer context.AfterFunc(ctx, e.Quit)()
	j.resting.Store(consumer.Name, e)
	defer j.resting.Delete(consumer.Name)
	var watching sync.WaitGroup
	watching.Go(func() { j.watchRest(ctx, consumer, e) })
	for records := e.next(); records != nil && ctx.Err() == nil; records = e.next() {
		for _, r := range records {
			take(r)
		}
		e.took(records)
	}
	watching.Wait()
	_, err := j.skip(ctx, consumer, e)
	return err
}

func (j *Journal) watchRest(ctx context.Context, consumer *jetstream.ConsumerInfo, e *Echo) {
	ticker := time.NewTicker(maxHold / 10)
	defer ticker.Stop()
	// All consumers move at the same moments, and so read the same block.
	for moved := time.Now().Truncate(skipEvery); ; {
		select {
		case <-e.ended:
			return
		case <-ticker.C:
		}
		if now := time.Now().Truncate(skipEvery); e.holdsLong() {
			e.Quit()
		} else if !now.Equal(moved) {
			moved = now
			if shared, err := j.skip(ctx, consumer, e); shared || err != nil {
				e.Quit()
			}
		}
	}
}

// skip moves the consumer, and reports whether another process has begun to pull from it.
func (j *Journal) skip(ctx context.Context, consumer *jetstream.ConsumerInfo, e *Echo) (shared bool, err error) {
	if !j.nc.IsConnected() {
		return false, nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), replyTimeout)
	defer cancel()
	// The server would move the consumer of a stream made anew past messages that it has yet to store.
	now, err := j.consumerInfo(ctx, consumer.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && !now.Created.Equal(consumer.Created) {
		return false, errReplaced
	} else if err != nil {
		return false, err
	}
	_, err = j.stream.ResetConsumerToSequence(ctx, consumer.Name, e.done()+1)
	return now.NumWaiting > 0, err
}

// Resting returns the backlog of a consumer that rests in this process, of which the server's count is too high.
func (j *Journal) Resting(consumer string) (waiting, inProgress int, ok bool) {
	found, ok := j.resting.Load(consumer)
	if !ok {
		return 0, 0, false
	}
	e := found.(*Echo)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, records := range e.queue {
		waiting += len(records)
	}
	return waiting, len(e.held), true
}
