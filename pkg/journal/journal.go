// Package journal keeps session logs on NATS JetStream.
//
// Every append is conditional on the session's last message, so a session has
// one writer at a time and a stale worker cannot write. Appends from one
// process share their disk syncs. Every message links to the one before it, so
// reading a session never scans the stream, however many others it holds.
//
// This package serves llmbus's own services and is not part of the compatibility
// promise, which covers pkg/bus, pkg/llm, pkg/events, pkg/retry, pkg/explain,
// bustest and mock. The types and errors that pkg/bus gives names of its own are covered there.
package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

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
)

// Options configure a Journal. The zero value is right for most uses.
type Options struct {
	Namespace events.Namespace // default "llmbus"
	Logger    *slog.Logger     // default slog.Default()
	// Embedded says that the server runs in this process, which may then be its only writer.
	Embedded bool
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
	resting  sync.Map // by consumer, the *Echo that stands in for it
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
	if j.appender, err = startAppender(nc, opts.Embedded); err != nil {
		return nil, err
	}
	j.workers.tasks, j.workers.quit = make(chan func()), j.appender.quit
	return j, nil
}

// Close stops the journal. Appends under way may or may not have been stored.
func (j *Journal) Close() { j.appender.close() }

// BatchesAreCheap says that the server stages batches in memory, so that even a few messages should share one.
func (j *Journal) BatchesAreCheap() { j.appender.cheapBatches.Store(true) }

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
