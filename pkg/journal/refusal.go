package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const refusalPoll = 10 * time.Millisecond

// refusals tells a forbidden request from a slow one. The server drops what a
// user may not publish and says so only out of band, as the connection's last
// error, where it then stays: so only a new one says anything about a request.
type refusals struct {
	nc     *nats.Conn
	before error
}

func watchRefusals(nc *nats.Conn) refusals { return refusals{nc, nc.LastError()} }

// since returns the latest refusal since the watch began, or nil.
func (r refusals) since() error {
	if last := r.nc.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, r.before) {
		return last
	}
	return nil
}

// untilRefused returns a context that ends as soon as the server refuses something, with that as its cause.
func untilRefused(parent context.Context, nc *nats.Conn) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	refused := watchRefusals(nc)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for Sleep(ctx, refusalPoll) == nil {
			if err := refused.since(); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
	}
}
