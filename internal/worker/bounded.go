package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/natsconn"
)

// pull is a flow of messages into a loop's dispatch.
type pull interface {
	Stop()
	Drain()
	Closed() <-chan struct{}
}

// boundedPull asks for only as many messages as its loop has free slots, so
// that a process at its limit leaves the rest to others.
type boundedPull struct {
	cancel func()
	closed chan struct{}
}

func (p *boundedPull) Stop()                   { p.cancel() }
func (p *boundedPull) Drain()                  { p.cancel() }
func (p *boundedPull) Closed() <-chan struct{} { return p.closed }

func (l *loop) pullBounded(ctx context.Context, consumer jetstream.Consumer) pull {
	pulling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	p := &boundedPull{cancel: cancel, closed: make(chan struct{})}
	go func() {
		defer close(p.closed)
		delays := backoff.Exponential{First: 10 * time.Millisecond, Max: time.Second}
		var missing absence
		for l.awaitSlot(pulling) {
			err := l.fetch(ctx, pulling, consumer)
			if errors.Is(err, nats.ErrNoResponders) {
				_, asked := consumer.Info(pulling)
				err = cmp.Or(asked, err)
			}
			deleted := missing.provesDeletion(err, time.Now())
			switch {
			case err == nil:
				delays.Reset()
			case l.j.Conn().IsClosed(), deleted:
				return
			default:
				_ = delays.Wait(pulling)
			}
		}
	}()
	return p
}

// awaitSlot returns once a slot is free, and false if ctx has ended. Only dispatch fills slots, so it stays free.
func (l *loop) awaitSlot(ctx context.Context) bool {
	select {
	case l.slots <- struct{}{}:
		<-l.slots
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (l *loop) fetch(ctx, pulling context.Context, consumer jetstream.Consumer) error {
	pulling, cancel := context.WithTimeout(pulling, pullExpiry)
	defer cancel()
	batch, err := consumer.Fetch(min(cap(l.slots)-len(l.slots), pullMessages), jetstream.FetchContext(pulling))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		l.dispatch(ctx, msg)
	}
	return batch.Error()
}

// absence tells a deleted consumer from one whose cluster is recovering: a node
// that has yet to start its replica of a consumer says that there is none.
type absence struct{ since time.Time }

// provesDeletion takes the outcome of each fetch.
func (a *absence) provesDeletion(err error, now time.Time) bool {
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		a.since = time.Time{}
		return errors.Is(err, jetstream.ErrConsumerDeleted)
	}
	if a.since.IsZero() {
		a.since = now
	}
	return now.Sub(a.since) >= natsconn.MaxOutage
}
