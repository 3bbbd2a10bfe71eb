package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// maxHandlers bounds the goroutines of one Work, however long its backlog.
	maxHandlers = 30_000
	heartbeat   = topology.Lease / 4
	// A short expiry stops the server from sending to a process that has been paused.
	pullExpiry   = 3 * time.Second
	pullMessages = 512
	pullBytes    = 8 << 20
)

// loop serves one Work. A lost acknowledgement only causes a redelivery, so it ignores their errors.
type loop struct {
	j        *journal.Journal
	work     Work
	backlog  uint64              // the stream's last position when the loop began
	writes   journal.WholeWrites // used by dispatch alone
	slots    chan struct{}
	handlers sync.WaitGroup

	mu      sync.Mutex
	leases  map[jetstream.Msg]time.Time // the messages being handled, and since when
	stopped bool
}

func newLoop(j *journal.Journal, work Work, backlog uint64) *loop {
	return &loop{j: j, work: work, backlog: backlog, slots: make(chan struct{}, cmp.Or(work.Limit, maxHandlers)), leases: map[jetstream.Msg]time.Time{}}
}

func (l *loop) start(ctx context.Context) (pull, error) {
	c := l.work.Consumer
	var consumer jetstream.Consumer
	err := l.j.Conn().RetryRequest(ctx, func(ctx context.Context) (err error) {
		consumer, err = l.j.Stream().Consumer(ctx, c.Name)
		return err
	})
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		err = fmt.Errorf("%w: run `llmbus provision`", err)
	}
	if err != nil {
		return nil, fmt.Errorf("open the consumer of %s: %w", c.Filter, err)
	}
	if l.work.Limit > 0 {
		return l.pullBounded(ctx, consumer), nil
	}
	return consumer.Consume(func(msg jetstream.Msg) { l.dispatch(ctx, msg) },
		jetstream.PullExpiry(pullExpiry), jetstream.PullHeartbeat(pullExpiry/3), jetstream.PullMaxMessagesWithBytesLimit(pullMessages, pullBytes))
}

// run renews the leases until the pull has ended and every handler has returned.
func (l *loop) run(ctx context.Context, pull pull) error {
	defer backoff.Every(context.WithoutCancel(ctx), heartbeat, l.renewLeases)()
	err := l.awaitEnd(ctx, pull)
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.handlers.Wait()
	return err
}

// awaitEnd returns once no more messages come.
func (l *loop) awaitEnd(ctx context.Context, pull pull) error {
	closed := pull.Closed()
	select {
	case <-closed:
		return fmt.Errorf("lost the consumer of %s: it was deleted, or the connection is closed", l.work.Consumer.Filter)
	case <-ctx.Done():
	}
	if !l.j.Conn().IsConnected() {
		pull.Stop()
		return nil
	}
	pull.Drain() // what was already delivered is handed back at once, and not after its lease
	select {
	case <-closed:
	case <-time.After(natsconn.ReplyTimeout):
	}
	return nil
}

func (l *loop) dispatch(ctx context.Context, msg jetstream.Msg) {
	record, meta, err := journal.RecordOf(msg)
	if err != nil {
		return
	}
	t := Trigger{Record: record, Deliveries: meta.NumDelivered, j: l.j, old: record.Position <= l.backlog}
	if l.work.Wants != nil {
		if t.Foreign() {
			l.settle(ctx, msg, t, journal.ErrForeign)
			return
		}
		if !l.wants(&t.Record) {
			_ = msg.Ack()
			return
		}
	}
	if !l.lease(ctx, msg) {
		_ = msg.Nak()
		return
	}
	l.slots <- struct{}{}
	go func() {
		defer l.handlers.Done()
		memory.GrowStack()
		err := l.handle(ctx, t)
		l.release(msg)
		l.settle(ctx, msg, t, err)
	}()
}

// wants folds r's write into the cached state once it is whole, and reports whether to handle r.
func (l *loop) wants(r *journal.Record) bool {
	write := l.writes.Add(*r)
	if len(write) == 0 {
		return false
	}
	for i := range len(write) - 1 {
		l.j.Observe(&write[i])
	}
	known := l.j.Observe(r)
	return l.work.Wants(*r, known)
}

func (l *loop) handle(ctx context.Context, t Trigger) (err error) {
	if l.work.Wants != nil {
		if t.Event, err = l.j.Peek(ctx, &t.Record); err != nil {
			return err
		}
	}
	return l.work.Handle(ctx, t)
}

// lease keeps msg from being redelivered until release. It reports false if the loop is stopping.
func (l *loop) lease(ctx context.Context, msg jetstream.Msg) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped || ctx.Err() != nil {
		return false
	}
	l.leases[msg] = time.Now()
	l.handlers.Add(1)
	return true
}

func (l *loop) release(msg jetstream.Msg) {
	<-l.slots
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.leases, msg)
}

// settle tells the server what became of a message.
func (l *loop) settle(ctx context.Context, msg jetstream.Msg, t Trigger, err error) {
	later, postponed := errors.AsType[Later](err)
	switch {
	case err == nil:
		_ = msg.Ack()
	case postponed:
		_ = msg.NakWithDelay(time.Duration(later))
	case errors.Is(err, journal.ErrForeign), errors.Is(err, journal.ErrUnreadable) && !errors.Is(err, events.ErrNewerFormat):
		l.j.SetAside(t.Record, err)
		_ = msg.Term()
	case ctx.Err() != nil:
		_ = msg.Nak()
	default:
		l.j.Logger().Warn("will try again", "subject", t.Subject, "position", t.Position, "error", err)
		_ = msg.NakWithDelay(time.Duration(min(t.Deliveries, 10)) * time.Second)
	}
}

func (l *loop) renewLeases(context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for msg, since := range l.leases {
		if time.Since(since) > heartbeat/2 {
			_ = msg.InProgress()
		}
	}
}
