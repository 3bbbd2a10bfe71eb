package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
)

const (
	pullMessages = 2048
	pullBytes    = 8 << 20
	pullExpiry   = 10 * time.Second
	// requestTime bounds a request about the consumer.
	requestTime = 5 * time.Second
	// maxStalls is for how many seconds messages may wait undelivered before the consumer is created again.
	maxStalls = 3
)

// consumer is one unbroken run of deliveries from the archive's durable consumer.
type consumer struct {
	pull  jetstream.ConsumeContext
	start uint64 // the position that it was created with

	// Guarded by the recorder's lock.
	delivered  uint64 // the consumer sequence of the last delivery
	reconnects uint64 // of the connection, when the stream was last checked
	closed     bool
}

// openConsumer resumes after the last delivery. With reuse, it keeps the durable consumer if that has gone no further.
func (r *recorder) openConsumer(ctx context.Context, reuse bool) (err error) {
	r.closeConsumer()
	r.saving.Lock()
	defer r.saving.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.openErr = err
	}()
	c := &consumer{reconnects: r.j.Conn().Stats().Reconnects}
	restarted, err := r.checkStream(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	name, position := r.j.Names().Recorder(r.id), r.position()
	durable, err := r.j.Stream().Consumer(ctx, name)
	if err == nil && (!reuse || restarted || durable.CachedInfo().Delivered.Stream > position) {
		err = cmp.Or(r.j.Stream().DeleteConsumer(ctx, name), error(jetstream.ErrConsumerNotFound))
	}
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		durable, err = r.j.Stream().CreateConsumer(ctx, r.j.Names().RecorderConsumer(r.id, position+1, r.synced))
	}
	if err != nil {
		return fmt.Errorf("open consumer %s: %w", name, err)
	}
	c.start, c.delivered = durable.CachedInfo().Config.OptStartSeq, durable.CachedInfo().Delivered.Consumer
	c.pull, err = durable.Consume(func(msg jetstream.Msg) { r.receive(c, msg) },
		jetstream.PullExpiry(pullExpiry), jetstream.PullMaxMessagesWithBytesLimit(pullMessages, pullBytes))
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.consumer, r.published = c, 0
	}
	return err
}

func (r *recorder) closeConsumer() {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.consumer == nil {
		return
	}
	r.consumer.pull.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.consumer.closed = true
	r.consumer = nil
}

func (r *recorder) receive(c *consumer, msg jetstream.Msg) {
	record, meta, err := journal.RecordOf(msg)
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.closed {
		return
	}
	if err != nil || meta.Sequence.Consumer != c.delivered+1 {
		c.closed = true
		signal(r.gap)
		return
	}
	c.delivered++
	if record.Position > r.at.Position {
		for _, whole := range r.writes.Add(record) {
			r.record(whole)
		}
		r.at.Position, r.latest = record.Position, record
	}
}

// watchConsumer opens the consumer again after a gap or a reconnect, and when it delivers nothing though messages wait.
func (r *recorder) watchConsumer(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var before uint64
	for stalls := 0; ; {
		reuse := false
		select {
		case <-ctx.Done():
			return
		case <-r.gap:
		case <-ticker.C:
			position := r.position()
			last, checked, err := r.pollStream(ctx)
			stalls++
			if err != nil || position != before || last == position || last > position && r.skipRemoved(ctx, position, last) {
				before, stalls = position, 0
			}
			if err != nil || checked && stalls < maxStalls {
				continue
			}
			reuse = stalls < maxStalls
		}
		stalls = 0
		if err := r.openConsumer(ctx, reuse); err != nil && ctx.Err() == nil {
			r.warning.Do(func() { r.j.Logger().Warn("the recorder will try again", "error", err) })
		}
	}
}

// pollStream returns the stream's last position, and whether checkStream has run since the last reconnect.
func (r *recorder) pollStream(ctx context.Context) (last uint64, checked bool, err error) {
	info, err := r.j.StreamInfo(ctx)
	if err != nil {
		return 0, false, err
	}
	reconnects := r.j.Conn().Stats().Reconnects
	r.mu.Lock()
	defer r.mu.Unlock()
	checked = r.consumer != nil && r.consumer.reconnects == reconnects && info.Created.UnixNano() == r.at.Stream
	if checked {
		r.at.Removed = removed(info) // a server that keeps running removes only what it is asked to
	}
	return info.State.LastSeq, checked, nil
}

// skipRemoved moves on from one position to another if the messages between are gone, and reports whether they are.
func (r *recorder) skipRemoved(ctx context.Context, from, to uint64) bool {
	if next, err := r.j.NextOn(ctx, ">", from); err != nil || next.Position != 0 && next.Position <= to {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.at.Position == from {
		r.at.Position = to
	}
	return true
}

func (r *recorder) position() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.at.Position
}

// awaitDeliveries returns once all that the stream holds now has been delivered.
func (r *recorder) awaitDeliveries(ctx context.Context) error {
	last, _, err := r.pollStream(ctx)
	if err != nil {
		return err
	}
	before := ^uint64(0)
	delays := backoff.Exponential{First: 250 * time.Microsecond, Max: 20 * time.Millisecond}
	for {
		position := r.position()
		if position >= last || position == before && r.skipRemoved(ctx, position, last) {
			return nil
		}
		if err := delays.Wait(ctx); err != nil {
			return fmt.Errorf("it has yet to record %d messages: %w", last-position, err)
		}
		before = position
	}
}

// catchUp brings the files and the index up to the stream, as far as it can in that time.
func (r *recorder) catchUp(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := r.awaitDeliveries(ctx)
	r.mu.Lock()
	r.flushAll()
	r.mu.Unlock()
	r.awaitRepairs(ctx, limit, "")
	return err
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
