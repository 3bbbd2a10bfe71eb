package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// maxTriggers bounds the goroutines of one Work, however long its backlog.
	maxTriggers = 30_000
	heartbeat   = Lease / 4
	// A pull that expires soon stops feeding a process that has been paused.
	pullExpiry   = 3 * time.Second
	pullMessages = 512
	pullBytes    = 8 << 20
)

// ErrForeign is why a message that is no part of a log is set aside.
var ErrForeign = errors.New("it is not an event that llmbus appended")

// Trigger is a delivery that a service has to act on.
type Trigger struct {
	Record
	Deliveries uint64 // 1 the first time
	j          *Journal
	suspect    bool // it is from before this process began, and may have been seen to long ago
}

// Update is [Journal.Update] on the trigger's session, in a state that includes the trigger.
func (t Trigger) Update(ctx context.Context, decide Decide) ([]events.Event, error) {
	return t.j.update(ctx, t.Session(), t.Record, t.suspect, decide)
}

// Later is an error that brings a trigger back after that long, perhaps to another process.
type Later time.Duration

func (l Later) Error() string { return "try again in " + time.Duration(l).String() }

// Work is one duty of a service.
type Work struct {
	Consumer Consumer
	// Wants picks the events to handle; known says whether this process has
	// folded the session up to the record. If Wants is nil, the consumer's
	// messages are not events, and all are handled.
	Wants func(r Record, known bool) bool
	// Handle runs in a goroutine of its own, for as long as it needs. A trigger
	// can come twice, so Handle decides from the session's state. An error brings it back.
	Handle func(context.Context, Trigger) error
	// Busy says that every call passes through the consumer, so that it pays to rest it during a solo.
	Busy bool
}

// Run does the work until ctx ends, and returns once every Handle has. A
// trigger is acknowledged only after its Handle, so a crash loses none.
// It calls ready, if not nil, once it is listening.
func (j *Journal) Run(ctx context.Context, ready func(), work ...Work) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	errs := make([]error, len(work))
	for i, w := range work {
		loop := &loop{j: j, work: w, slots: make(chan struct{}, maxTriggers), held: map[jetstream.Msg]time.Time{}}
		pull, err := loop.start(ctx)
		if errs[i] = err; err != nil {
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

type loop struct {
	j        *Journal
	work     Work
	consumer jetstream.Consumer
	slots    chan struct{}
	handlers sync.WaitGroup
	backlog  uint64               // the stream's last position when the loop began
	rested   atomic.Pointer[Echo] // the latest that stood in for the consumer

	mu       sync.Mutex
	held     map[jetstream.Msg]time.Time
	latest   uint64 // the highest position that has been held
	handOver handOver
}

func (l *loop) start(ctx context.Context) (jetstream.ConsumeContext, error) {
	c := l.work.Consumer
	err := l.j.ask(ctx, func(ctx context.Context) (err error) {
		if c.Name == "" {
			l.consumer, err = l.j.stream.CreateConsumer(ctx, c.config())
		} else {
			l.consumer, err = l.j.stream.Consumer(ctx, c.Name)
		}
		return err
	})
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		err = fmt.Errorf("%w: run `llmbus provision`", err)
	}
	if err != nil {
		return nil, fmt.Errorf("open the consumer of %s: %w", c.Filter, err)
	}
	if l.backlog, err = l.j.LastPosition(ctx); err != nil {
		return nil, err
	}
	return l.pull(ctx)
}

func (l *loop) pull(ctx context.Context) (jetstream.ConsumeContext, error) {
	return l.consumer.Consume(func(msg jetstream.Msg) { l.dispatch(ctx, msg) },
		jetstream.PullExpiry(pullExpiry), jetstream.PullHeartbeat(pullExpiry/3), jetstream.PullMaxMessagesWithBytesLimit(pullMessages, pullBytes))
}

func (l *loop) run(ctx context.Context, pull jetstream.ConsumeContext) (err error) {
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		err = l.feed(ctx, pull)
		l.mu.Lock() // from here on dispatch starts no handler
		l.slots = nil
		l.mu.Unlock()
		l.handlers.Wait()
	}()
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-finished:
			return err
		case <-ticker.C:
			l.keepLeases()
		}
	}
}

// feed returns once no more triggers come.
func (l *loop) feed(ctx context.Context, pull jetstream.ConsumeContext) (err error) {
	var echoes <-chan *Echo
	if l.work.Busy && l.work.Consumer.Name != "" {
		echoes = l.j.Echoes(ctx, func(e *Echo) bool { return l.caughtUp(ctx, e) })
	}
	for err == nil {
		closed := pull.Closed()
		select {
		case <-closed:
			return l.lost()
		case <-ctx.Done():
			l.j.stopPulling(pull, closed)
			return nil
		case echo := <-echoes:
			l.j.stopPulling(pull, closed)
			if err := l.rest(ctx, echo); err != nil || ctx.Err() != nil {
				return err
			}
			pull, err = l.pull(ctx)
		}
	}
	return err
}

func (l *loop) lost() error {
	return fmt.Errorf("lost the consumer of %s: it was deleted, or the connection is closed", l.work.Consumer.Filter)
}

// stopPulling ends a pull. What was already delivered still reaches its handler, if the server is there to confirm the end.
func (j *Journal) stopPulling(pull jetstream.ConsumeContext, closed <-chan struct{}) {
	if !j.nc.IsConnected() {
		pull.Stop()
		return
	}
	pull.Drain()
	select {
	case <-closed:
	case <-time.After(replyTimeout):
	}
}

// Acknowledgements that get lost only cause a redelivery, so their errors are dropped throughout.
func (l *loop) dispatch(ctx context.Context, msg jetstream.Msg) {
	meta, err := msg.Metadata()
	if err != nil {
		return
	}
	t := Trigger{Record: recordAt(msg, meta.Sequence.Stream), Deliveries: meta.NumDelivered, j: l.j}
	t.suspect = t.Position <= l.backlog
	if echo := l.rested.Load(); echo != nil && echo.finished(t.Position) {
		_ = msg.Ack()
		return
	}
	if wants := l.work.Wants; wants != nil {
		if t.Foreign() {
			l.j.SetAside(t.Record, ErrForeign)
			_ = msg.Term()
			return
		}
		if !wants(t.Record, l.j.Observe(t.Record)) {
			_ = msg.Ack()
			return
		}
	}
	release, ok := l.hold(ctx, msg, t.Position)
	if !ok {
		_ = msg.Nak()
		return
	}
	l.j.Go(func() {
		defer l.handlers.Done()
		err := l.work.Handle(ctx, t)
		release(err)
		l.answer(ctx, msg, t, err)
	})
}

// hold waits for room to handle msg, and keeps its lease from then on.
func (l *loop) hold(ctx context.Context, msg jetstream.Msg, position uint64) (release func(result error), ok bool) {
	l.mu.Lock()
	slots := l.slots
	if slots == nil || ctx.Err() != nil {
		l.mu.Unlock()
		return nil, false
	}
	l.held[msg] = time.Now()
	echo := l.share(position)
	l.handlers.Add(1)
	l.mu.Unlock()
	slots <- struct{}{}
	return func(result error) {
		if <-slots; echo != nil {
			echo.release(position, result)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, msg)
	}, true
}

func (l *loop) answer(ctx context.Context, msg jetstream.Msg, t Trigger, err error) {
	later, postponed := errors.AsType[Later](err)
	switch {
	case err == nil:
		_ = msg.Ack()
	case postponed:
		_ = msg.NakWithDelay(time.Duration(later))
	case errors.Is(err, ErrUnreadable) && !errors.Is(err, events.ErrNewerFormat):
		l.j.SetAside(t.Record, err)
		_ = msg.Term()
	case ctx.Err() != nil:
		_ = msg.Nak()
	default:
		l.j.logger.Warn("will try again", "subject", t.Subject, "position", t.Position, "error", err)
		_ = msg.NakWithDelay(time.Duration(min(t.Deliveries, 10)) * time.Second)
	}
}

func (l *loop) keepLeases() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for msg, since := range l.held {
		if time.Since(since) > heartbeat/2 {
			_ = msg.InProgress()
		}
	}
}

// AwaitIdle returns once a durable consumer has been given all that the stream
// holds for it, and has acknowledged it or has gone a moment without doing so.
func (j *Journal) AwaitIdle(ctx context.Context, c Consumer) error {
	for delay := time.Millisecond; j.nc.IsConnected(); delay = min(2*delay, 100*time.Millisecond) {
		info, err := j.consumerInfo(ctx, c.Name)
		if err != nil {
			return err
		}
		if info.NumPending == 0 && (info.NumAckPending == 0 || delay > 30*time.Millisecond) {
			return nil
		}
		if err := Sleep(ctx, delay); err != nil {
			return err
		}
	}
	return nats.ErrDisconnected
}
