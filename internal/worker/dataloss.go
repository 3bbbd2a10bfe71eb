package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
)

var errPastEnd = errors.New(topology.DataLoss + ": a consumer is past the end of the stream")

// Guard runs a service whose durable consumers a damaged store may have left past the stream's
// end. It rewinds them first. If that happens later, while the server is away, it stops the
// service with an error, since what the process has cached is then wrong too.
func Guard(ctx context.Context, j *journal.Journal, run func(context.Context) error, consumers ...topology.Consumer) error {
	checked := j.Conn().Stats().Reconnects
	if err := rewind(ctx, j, consumers); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopWatching := backoff.Every(ctx, time.Second, func(ctx context.Context) {
		reconnects := j.Conn().Stats().Reconnects
		if reconnects == checked {
			return
		}
		past, err := pastEnd(ctx, j, consumers)
		if len(past) > 0 {
			stop(errPastEnd)
		} else if err == nil {
			checked = reconnects
		}
	})
	err := run(ctx)
	stopWatching()
	if errors.Is(context.Cause(ctx), errPastEnd) {
		return fmt.Errorf("%w: start this process again", errPastEnd)
	}
	return err
}

func rewind(ctx context.Context, j *journal.Journal, consumers []topology.Consumer) error {
	ctx, stop := j.Conn().UntilDenied(ctx)
	defer stop()
	past, _ := pastEnd(ctx, j, consumers) // Run says what is wrong with a consumer that cannot be opened
	for _, consumer := range past {
		j.Logger().Error(errPastEnd.Error()+", and starts again", "consumer", consumer.Name)
		if err := topology.Rewind(ctx, j.Stream(), consumer); err != nil {
			return fmt.Errorf("%w: run `llmbus provision` as an administrator: %w", errPastEnd, cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}

func pastEnd(ctx context.Context, j *journal.Journal, consumers []topology.Consumer) (past []*jetstream.ConsumerInfo, err error) {
	ctx, cancel := context.WithTimeout(ctx, natsconn.ReplyTimeout)
	defer cancel()
	for _, c := range consumers {
		consumer, err := j.Stream().Consumer(ctx, c.Name)
		if err != nil {
			return past, err
		}
		if is, err := topology.PastEnd(ctx, j.Conn(), consumer.CachedInfo()); err != nil {
			return past, err
		} else if is {
			past = append(past, consumer.CachedInfo())
		}
	}
	return past, nil
}
