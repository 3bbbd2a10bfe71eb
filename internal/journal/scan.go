package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
)

// clockSlack is how far a writer's clock may be ahead of the server's.
const clockSlack = time.Hour

// scanBytes is how much a scan asks the server for at a time.
const scanBytes = 8 << 20

// Scan yields the records that a subject filter matches, in the stream's order, up
// to its end at the time of the call. It may leave out those older than since.
func (j *Journal) Scan(ctx context.Context, filter string, since time.Time) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var writes WholeWrites
		visit := func(r Record) bool {
			return r.Foreign() || !slices.ContainsFunc(writes.Add(r), func(r Record) bool { return !yield(r, nil) })
		}
		if err := j.scan(ctx, filter, since, visit); err != nil {
			yield(Record{}, fmt.Errorf("read %s: %w", filter, err))
		}
	}
}

func (j *Journal) scan(ctx context.Context, filter string, since time.Time, visit func(Record) bool) error {
	end, err := j.LastPosition(ctx)
	if err != nil {
		return err
	}
	config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{filter}, InactiveThreshold: natsconn.MaxOutage}
	if since.Unix() > int64(clockSlack/time.Second) {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, new(since.Add(-clockSlack))
	}
	consumer, err := j.stream.OrderedConsumer(ctx, config)
	if err != nil {
		return err
	}
	if consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(scanBytes), jetstream.WithMessagesErrOnMissingHeartbeat(false))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for position, delivered := uint64(0), uint64(0); position < end; {
		wait, cancel := context.WithTimeout(ctx, natsconn.ReplyTimeout)
		msg, err := messages.Next(jetstream.NextContext(wait))
		cancel()
		if ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout)) {
			// What was still to come may have been pruned or deleted meanwhile.
			if info, err := consumer.Info(ctx); err != nil || info.NumPending == 0 && info.Delivered.Consumer <= delivered {
				return err
			}
			continue
		}
		if err != nil {
			return err
		}
		r, meta, err := RecordOf(msg)
		if err != nil {
			return err
		}
		position, delivered = meta.Sequence.Stream, meta.Sequence.Consumer
		if position > end || !visit(r) || meta.NumPending == 0 {
			break
		}
	}
	return nil
}
