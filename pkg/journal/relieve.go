package journal

import (
	"context"
	"sync"
	"time"
)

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
			e.quit()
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
	e.quit()
}

// Relieve gives take the echo's records until it or ctx ends, and moves the
// consumer past them. Nothing in this process may pull from that meanwhile.
func (j *Journal) Relieve(ctx context.Context, consumer string, e *Echo, take func(Record)) {
	defer context.AfterFunc(ctx, e.quit)()
	j.resting.Store(consumer, e)
	defer j.resting.Delete(consumer)
	var watching sync.WaitGroup
	watching.Go(func() { j.watchRest(ctx, consumer, e) })
	for records := e.next(); records != nil && ctx.Err() == nil; records = e.next() {
		for _, r := range records {
			take(r)
		}
		e.took(records)
	}
	watching.Wait()
	j.skip(ctx, consumer, e)
}

func (j *Journal) watchRest(ctx context.Context, consumer string, e *Echo) {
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
			e.quit()
		} else if !now.Equal(moved) {
			moved = now
			j.skip(ctx, consumer, e)
		}
	}
}

// skip ends the echo if another process has begun to pull, which should have its share.
// It also does if it fails: the consumer then delivers again what it was not moved past, which does no harm.
func (j *Journal) skip(ctx context.Context, consumer string, e *Echo) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), replyTimeout)
	defer cancel()
	if !j.nc.IsConnected() {
		e.quit()
	} else if moved, err := j.stream.ResetConsumerToSequence(ctx, consumer, e.done()+1); err != nil || moved.NumWaiting > 0 {
		e.quit()
	}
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
