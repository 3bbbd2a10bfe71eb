// Package journal keeps session logs on NATS JetStream.
//
// Every append is conditional on the session's last message, so a session has
// one writer at a time and a stale worker cannot write. Appends from one
// process share their disk syncs. Every message links to the one before it, so
// reading a session never scans the stream, however many others it holds.
package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// Errors that callers branch on.
var (
	ErrNotProvisioned = errors.New("llmbus has not been set up here: run `llmbus serve` or `llmbus provision`")
	ErrNoSession      = errors.New("no such session")
	ErrPruned         = errors.New("the session was pruned, and is now only a file")
	ErrFull           = errors.New("storage is full")
	ErrTooLarge       = errors.New("request too large")
	ErrNotJSON        = errors.New("it cannot be written as JSON")
	ErrUnreadable     = errors.New("the session's log cannot be read")
	ErrClosed         = errors.New("the connection to the bus is closed")
)

const (
	// replyTimeout is how long the server has to answer before the question is put again.
	replyTimeout = 4 * time.Second
	// patience is how long an unreachable server is waited for: enough for a restart or an election.
	patience = time.Minute
	// maxReaders bounds reads of stored messages, which hold up the stream's writes.
	maxReaders = 8
)

// Options configure a Journal. The zero value is right for most uses.
type Options struct {
	Namespace events.Namespace // default "llmbus"
	Logger    *slog.Logger     // default slog.Default()
}

// Journal is one process's access to the logs of a namespace. It is safe for
// concurrent use, and the more that share one, the fewer syncs they cost.
type Journal struct {
	names    Names
	nc       *nats.Conn
	js       jetstream.JetStream
	stream   jetstream.Stream
	logger   *slog.Logger
	appender *appender
	cache    cache
	recent   recent
	workers  workers
	readers  chan struct{}
	onAppend atomic.Pointer[[]Appended]

	overdraft overdraft

	objectsMu sync.Mutex
	objects   jetstream.ObjectStore
}

// Open connects to a namespace that has been provisioned. The connection stays the caller's to close.
func Open(ctx context.Context, nc *nats.Conn, opts Options) (*Journal, error) {
	names := Names{cmp.Or(opts.Namespace, events.DefaultNamespace)}
	js, err := connect(nc, names)
	if err != nil {
		return nil, err
	}
	stream, err := awaitStream(ctx, js, names)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fmt.Errorf("namespace %s: %w", names.Namespace, ErrNotProvisioned)
	}
	if err != nil {
		return nil, err
	}
	j := &Journal{
		names: names, nc: nc, js: js, stream: stream,
		logger: cmp.Or(opts.Logger, slog.Default()), readers: make(chan struct{}, maxReaders),
	}
	if j.appender, err = startAppender(nc); err != nil {
		return nil, err
	}
	j.workers.tasks, j.workers.quit = make(chan func()), j.appender.quit
	return j, nil
}

// Close stops the journal. Appends under way may or may not have been stored.
func (j *Journal) Close() { j.appender.close() }

// Names returns the names of the journal's namespace.
func (j *Journal) Names() Names { return j.names }

// Conn returns the journal's connection.
func (j *Journal) Conn() *nats.Conn { return j.nc }

// JetStream returns the JetStream context on that connection.
func (j *Journal) JetStream() jetstream.JetStream { return j.js }

// Stream returns the stream that holds the logs.
func (j *Journal) Stream() jetstream.Stream { return j.stream }

// Logger returns the journal's logger.
func (j *Journal) Logger() *slog.Logger { return j.logger }

// errUnavailable marks a request that got no verdict and is safe to repeat.
var errUnavailable = errors.New("JetStream did not answer")

// persist repeats try while the server is unavailable.
func (j *Journal) persist(ctx context.Context, try func() error) error {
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
			return ErrClosed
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

// Persist repeats try, which uses the journal's connection, through a restart or an election.
func (j *Journal) Persist(ctx context.Context, try func() error) error { return j.persist(ctx, try) }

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

// ask is persist for a request that waits for one reply.
func (j *Journal) ask(ctx context.Context, request func(context.Context) error) error {
	return j.persist(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, replyTimeout)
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
