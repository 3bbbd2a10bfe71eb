package natsconn

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
)

const denialPoll = 10 * time.Millisecond

// watchDenials returns a function that gives the latest permission violation since this call, or nil.
// The server does not reply to a forbidden request. It only sets the connection's last error, which then stays.
func (c *Conn) watchDenials() func() error {
	before := c.LastError()
	return func() error {
		if last := c.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, before) {
			return last
		}
		return nil
	}
}

// UntilDenied returns a context that ends at the connection's next permission violation, with that as its cause.
func (c *Conn) UntilDenied(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	denied := c.watchDenials()
	stop := backoff.Every(ctx, denialPoll, func(context.Context) {
		if err := denied(); err != nil {
			cancel(err)
		}
	})
	return ctx, func() {
		cancel(nil)
		stop()
	}
}
