package journal

import (
	"context"
	"errors"

	"github.com/llmbus/llmbus/pkg/events"
)

// handOver is the change from a loop's consumer to an echo. For a while both bring the same triggers.
type handOver struct {
	echo *Echo
	// The triggers up to settled are the consumer's alone. Moving it wipes out
	// what it waits for, so it cannot rest until all of those are acknowledged.
	settled uint64
	pulled  map[uint64]bool // the later ones that it has brought
}

// caughtUp reports whether the echo can take over from the consumer.
func (l *loop) caughtUp(ctx context.Context, echo *Echo) bool {
	l.mu.Lock()
	if l.handOver.echo != echo {
		l.handOver = handOver{echo, max(echo.After(), l.latest), map[uint64]bool{}}
	}
	settled := l.handOver.settled
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	info, err := l.j.consumerInfo(ctx, l.work.Consumer.Name)
	if err != nil {
		return false
	}
	if info.AckFloor.Stream >= settled {
		return true
	}
	return info.NumAckPending == 0 && l.j.nothingPending(ctx, info, 0, settled)
}

// share returns the echo that holds a delivered trigger too, if there is one. It needs the loop's lock.
func (l *loop) share(position uint64) *Echo {
	l.latest = max(l.latest, position)
	h := &l.handOver
	if h.echo == nil || position <= h.settled || h.echo.isOver() {
		return nil
	}
	h.pulled[position] = true
	h.echo.hold(position)
	return h.echo
}

// rest takes the consumer's triggers from an echo, for as long as that lasts.
func (l *loop) rest(ctx context.Context, echo *Echo) error {
	l.mu.Lock()
	h := l.handOver
	l.handOver = handOver{} // a delivery that is still on its way is handled twice, which does no harm
	l.mu.Unlock()
	if h.echo != echo {
		return nil // it has ended, and the next has begun
	}
	l.rested.Store(echo)
	_, kind := events.SplitSubject(l.work.Consumer.Filter)
	err := l.j.Relieve(ctx, l.consumer.CachedInfo(), echo, func(r Record) {
		if r.Position <= h.settled || r.Type().Kind() != kind || r.Foreign() || !l.work.Wants(r, true) || h.pulled[r.Position] {
			return
		}
		echo.hold(r.Position)
		l.handlers.Add(1)
		l.j.Go(func() {
			defer l.handlers.Done()
			echo.release(r.Position, l.work.Handle(ctx, Trigger{Record: r, Deliveries: 1, j: l.j}))
		})
	})
	if errors.Is(err, errReplaced) {
		return l.lost()
	} else if err != nil {
		l.rested.Store(nil) // for all that is known, the positions are another stream's
	}
	return nil
}
