package natsconn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
)

const (
	// ReplyTimeout is how long the server has to answer before a request is sent again.
	ReplyTimeout = 4 * time.Second
	// slowReplyTimeout is the same for a request whose work grows with the whole stream.
	slowReplyTimeout = 2 * time.Minute
	// MaxOutage is how long an unreachable server is waited for: enough for a restart or an election.
	MaxOutage = time.Minute
)

// Retry repeats try while its error is transient, for up to MaxOutage.
func (c *Conn) Retry(ctx context.Context, try func() error) error {
	start, denied := time.Now(), c.watchDenials()
	delays := backoff.Exponential{First: 5 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		err := try()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case c.IsClosed():
			return ErrClosed
		case !IsTransient(err), time.Since(start) > MaxOutage:
			return err
		case denied() != nil && time.Since(start) >= ReplyTimeout:
			return fmt.Errorf("%w: %w", err, denied())
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// RetryRequest is Retry that gives each try ReplyTimeout.
func (c *Conn) RetryRequest(ctx context.Context, request func(context.Context) error) error {
	return c.retryWithTimeout(ctx, ReplyTimeout, request)
}

// RetrySlowRequest is RetryRequest for work that grows with the stream, such as a purge.
func (c *Conn) RetrySlowRequest(ctx context.Context, request func(context.Context) error) error {
	return c.retryWithTimeout(ctx, slowReplyTimeout, request)
}

func (c *Conn) retryWithTimeout(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	return c.Retry(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return request(ctx)
	})
}

// RetryFlush returns once a server knows of the connection's subscriptions.
func (c *Conn) RetryFlush(ctx context.Context) error {
	return c.RetryRequest(ctx, func(ctx context.Context) error {
		err := c.FlushWithContext(ctx)
		if errors.Is(err, nats.ErrConnectionClosed) {
			return ErrUnavailable // nats.go also returns this while it is only reconnecting
		}
		return err
	})
}
