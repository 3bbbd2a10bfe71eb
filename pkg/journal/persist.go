package journal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// replyTimeout is how long the server has to answer before the question is put again.
	replyTimeout = 4 * time.Second
	// surveyTime is the same for a request whose work grows with the whole stream.
	surveyTime = 2 * time.Minute
	// patience is how long an unreachable server is waited for: enough for a restart or an election.
	patience = time.Minute
)

var (
	// errUnavailable marks a request that got no verdict and is safe to repeat.
	errUnavailable = errors.New("JetStream did not answer")
	errClosed      = errors.New("the connection to the bus is closed")
)

// Persist repeats try, which uses the journal's connection, through a restart or an election.
func (j *Journal) Persist(ctx context.Context, try func() error) error {
	return persist(ctx, j.nc, try)
}

func persist(ctx context.Context, nc *nats.Conn, try func() error) error {
	start, refused := time.Now(), watchRefusals(nc)
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, 500*time.Millisecond) {
		err := try()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case nc.IsClosed():
			return errClosed
		case !unavailable(err), time.Since(start) > patience:
			return err
		case refused.since() != nil && time.Since(start) >= replyTimeout:
			return fmt.Errorf("%w: %w", err, refused.since())
		}
		if err := Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

// Flush returns once a server knows of the connection's subscriptions, whatever restart comes between.
func (j *Journal) Flush(ctx context.Context) error {
	return j.ask(ctx, func(ctx context.Context) error {
		err := j.nc.FlushWithContext(ctx)
		if errors.Is(err, nats.ErrConnectionClosed) {
			return errUnavailable // the client library says so of a connection that is only reconnecting, too
		}
		return err
	})
}

// ask is Persist for a request that waits for one reply.
func (j *Journal) ask(ctx context.Context, request func(context.Context) error) error {
	return persistEach(ctx, j.nc, replyTimeout, request)
}

// survey is ask for a request that may be slow.
func (j *Journal) survey(ctx context.Context, request func(context.Context) error) error {
	return persistEach(ctx, j.nc, surveyTime, request)
}

// persistEach is persist with a timeout for each try.
func persistEach(ctx context.Context, nc *nats.Conn, timeout time.Duration, request func(context.Context) error) error {
	return persist(ctx, nc, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return request(ctx)
	})
}

func unavailable(err error) bool {
	// Objects and buckets are read through the client library's older API, which has errors of its own.
	if older, ok := errors.AsType[*nats.APIError](err); ok {
		err = &jetstream.APIError{ErrorCode: jetstream.ErrorCode(older.ErrorCode), Description: older.Description}
	}
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode == codeClusterUnavailable || api.ErrorCode == codeNotLeader || api.ErrorCode == codeStreamOffline || isClosing(api)
	}
	if _, broken := errors.AsType[net.Error](err); broken {
		return true // a large publish writes to the socket itself, and so is the first to learn that it is gone
	}
	for _, passing := range []error{
		errUnavailable, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders,
		nats.ErrReconnectBufExceeded, nats.ErrDisconnected, nats.ErrConnectionReconnecting, jetstream.ErrNoStreamResponse,
		nats.ErrNoStreamResponse, nats.ErrConsumerNotActive, nats.ErrConsumerLeadershipChanged,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	return false
}

// Sleep waits for d, or returns why ctx ended first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
