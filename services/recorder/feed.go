package recorder

import (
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
)

// feed is one unbroken run of deliveries from the archive's consumer.
type feed struct {
	pull     jetstream.ConsumeContext
	consumer *jetstream.ConsumerInfo // as it was opened

	// Guarded by the recorder's lock.
	delivered uint64 // the consumer's sequence number of the last delivery
	ended     bool
}

// openFeed resumes after the last message taken, on the consumer as it is if that has gone no further.
func (r *recorder) openFeed(ctx context.Context, reuse bool) error {
	r.closeFeed()
	asking, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	r.saving.Lock()
	defer r.saving.Unlock()
	replaced, err := r.checkStream(asking)
	if err != nil {
		return err
	}
	name, taken := r.j.Names().Recorder(r.id), r.position()
	consumer, err := r.j.Stream().Consumer(asking, name)
	if err == nil && (!reuse || replaced || consumer.CachedInfo().Delivered.Stream > taken) {
		if err = r.j.Stream().DeleteConsumer(asking, name); err == nil {
			err = jetstream.ErrConsumerNotFound
		}
	}
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = r.j.Stream().CreateConsumer(asking, r.j.Names().RecorderConsumer(r.id, taken+1, r.synced))
	}
	if err != nil {
		return fmt.Errorf("open consumer %s: %w", name, err)
	}
	f := &feed{consumer: consumer.CachedInfo(), delivered: consumer.CachedInfo().Delivered.Consumer}
	f.pull, err = consumer.Consume(func(msg jetstream.Msg) { r.receive(ctx, f, msg) },
		jetstream.PullExpiry(pullExpiry), jetstream.PullMaxMessagesWithBytesLimit(pullMessages, pullBytes))
	if err == nil {
		r.feed, r.published = f, 0
	}
	return err
}

func (r *recorder) closeFeed() {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.endFeed()
	r.feed = nil
}

// endFeed needs the saving lock.
func (r *recorder) endFeed() {
	if r.feed == nil {
		return
	}
	r.feed.pull.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.feed.ended = true
}

// checkStream starts over if the stream is not the one that the index's positions are in.
func (r *recorder) checkStream(ctx context.Context) (replaced bool, err error) {
	info, err := r.j.StreamInfo(ctx)
	if err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stream = info.Created; info.Created.UnixNano() == r.saved.Stream && info.State.LastSeq >= r.taken {
		return false, nil
	}
	if r.taken > 0 {
		r.j.Logger().Warn("the stream is not the one that was recorded here: the files stay, and it is recorded from its start")
	}
	r.flush(ctx)
	for _, e := range r.index.byID {
		detached := *e
		detached.First, detached.Last, detached.Tombstone, detached.Missed = 0, 0, 0, 0
		r.index.put(detached)
	}
	clear(r.troubled)
	r.saved, r.synced, r.taken, r.index.reshaped = checkpoint{Stream: info.Created.UnixNano()}, 0, 0, true
	return true, nil
}

func (r *recorder) receive(ctx context.Context, f *feed, msg jetstream.Msg) {
	record, meta, err := journal.RecordOf(msg)
	r.mu.Lock()
	defer r.mu.Unlock()
	if f.ended {
		return
	}
	if err != nil || meta.Sequence.Consumer != f.delivered+1 {
		f.ended = true
		r.askForNewFeed()
		return
	}
	f.delivered++
	r.advance(ctx, record)
}

// advance needs the recorder's lock.
func (r *recorder) advance(ctx context.Context, record journal.Record) {
	if record.Position > r.taken {
		for _, whole := range r.writes.Add(record) {
			r.take(ctx, whole)
		}
		r.taken = record.Position
	}
}

func (r *recorder) askForNewFeed() {
	select {
	case r.feedBroken <- struct{}{}:
	default:
	}
}

// keepFed replaces the feed after a gap, and when messages wait that it does not bring.
func (r *recorder) keepFed(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var before uint64
	for stalls := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.feedBroken:
		case <-ticker.C:
			taken := r.position()
			if stalls++; taken != before || !r.hasWaiting(ctx, taken) {
				before, stalls = taken, 0
			}
			if stalls < 3 {
				continue
			}
		}
		stalls = 0
		if err := r.openFeed(ctx, false); err != nil && ctx.Err() == nil {
			r.j.Logger().Warn("the recorder will try again", "error", err)
			_ = backoff.Sleep(ctx, time.Second) // the loop notices the end of ctx
			r.askForNewFeed()
		}
	}
}

// hasWaiting reports whether the stream is known to have moved from a position.
func (r *recorder) hasWaiting(ctx context.Context, position uint64) bool {
	last, err := r.j.LastPosition(ctx)
	return err == nil && last != position && (last < position || !r.skipTo(ctx, position, last))
}

// skipTo moves on from one position to another if the messages between are gone, and reports whether they are.
func (r *recorder) skipTo(ctx context.Context, from, to uint64) bool {
	if next, err := r.j.NextOn(ctx, ">", from); err != nil || next.Position != 0 && next.Position <= to {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.taken == from {
		r.taken = to
	}
	return true
}

func (r *recorder) position() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.taken
}

// awaitStream returns once all that the stream holds now has been taken.
func (r *recorder) awaitStream(ctx context.Context) error {
	last, err := r.j.LastPosition(ctx)
	if err != nil {
		return err
	}
	before := ^uint64(0)
	delays := backoff.Exponential{First: 250 * time.Microsecond, Max: 20 * time.Millisecond}
	for {
		taken := r.position()
		if taken >= last || taken == before && r.skipTo(ctx, taken, last) {
			return nil
		}
		if err := delays.Wait(ctx); err != nil {
			return fmt.Errorf("it has yet to record %d messages: %w", last-taken, err)
		}
		before = taken
	}
}

// publishProgress tells a prune, through the consumer, how far the files are safe.
func (r *recorder) publishProgress(ctx context.Context) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.feed == nil || r.published == r.synced {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	_, err := r.j.Stream().UpdateConsumer(ctx, r.j.Names().RecorderConsumer(r.id, r.feed.consumer.Config.OptStartSeq, r.synced))
	if err == nil {
		r.published = r.synced
	}
	return err
}
