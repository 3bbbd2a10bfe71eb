package worker

import (
	"context"
	"fmt"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
)

// createPrivate creates a consumer that only this process uses, and returns the name that it was given.
func createPrivate(ctx context.Context, j *journal.Journal, c topology.Consumer) (name string, err error) {
	err = j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		consumer, err := j.Stream().CreateConsumer(ctx, c.Config())
		if err == nil {
			name = consumer.CachedInfo().Name
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("create the consumer of %s: %w", c.Filter, err)
	}
	return name, nil
}

// deletePrivate does not leave it to expire: a stream takes only so many consumers, and a rerun needs some for each session.
func deletePrivate(ctx context.Context, j *journal.Journal, name string) {
	if !j.Conn().IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), natsconn.ReplyTimeout)
	defer cancel()
	_ = j.Stream().DeleteConsumer(ctx, name) // it expires in the end
}
