// Package journal appends to, reads and follows session logs on NATS JetStream.
//
// Every append is conditional on the session's last message, so a session has
// one writer at a time and a stale worker cannot write. Appends from one
// process share their fsyncs. Every message links to the one before it, so
// reading a session never scans the stream, however many others it holds.
//
// A position is a message's JetStream stream sequence. A seq counts the events of one session.
package journal

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// Errors that callers branch on.
var (
	ErrNoSession  = errors.New("no such session")
	ErrPruned     = errors.New("the session was pruned, and is now only a file")
	ErrFull       = errors.New("storage is full")
	ErrTooLarge   = errors.New("request too large")
	ErrNotJSON    = errors.New("it cannot be written as JSON")
	ErrUnreadable = errors.New("the session's log cannot be read")
	// ErrForeign marks a message on the log's subjects that is no part of any log.
	ErrForeign = errors.New("it is not an event that llmbus appended")
	// ErrConflict says that another writer appended first.
	ErrConflict = errors.New("the session has moved on")
)

// Options configure a Journal. The zero value is right for most uses.
type Options struct {
	Namespace events.Namespace // default "llmbus"
	Domain    string           // the JetStream domain, if any
	Logger    *slog.Logger     // default slog.Default()
}

// Journal is one process's access to the logs of a namespace. It is safe for
// concurrent use, and the more that share one, the fewer fsyncs they cost.
type Journal struct {
	names      topology.Names
	conn       *natsconn.Conn
	stream     jetstream.Stream
	logger     *slog.Logger
	appender   *appender
	cache      cache
	recent     recent
	readers    chan struct{}
	earlyPolls *rate.Limiter
	transfers  *memory.Limiter // of objects
	largeFolds *memory.Limiter
	onAppend   atomic.Pointer[[]AppendObserver]
	admit      atomic.Pointer[Admit]
	remote     bool

	objectsMu sync.Mutex
	objects   jetstream.ObjectStore
}

// Open connects to a namespace that has been provisioned. The connection stays the caller's to close.
func Open(ctx context.Context, nc *nats.Conn, opts Options) (*Journal, error) {
	conn, err := natsconn.New(nc, opts.Domain)
	if err != nil {
		return nil, err
	}
	j := &Journal{
		names: topology.NamesOf(opts.Namespace), conn: conn,
		logger: cmp.Or(opts.Logger, slog.Default()), readers: make(chan struct{}, maxReaders), earlyPolls: rate.NewLimiter(maxEarlyPolls, maxEarlyPolls),
		transfers: memory.NewLimiter(memory.Target() / 32), largeFolds: memory.NewLimiter(memory.Target() / 32),
	}
	if j.stream, err = topology.OpenStream(ctx, conn, j.names); err != nil {
		return nil, err
	}
	j.remote = conn.IsRemote(j.stream.CachedInfo())
	if j.appender, err = startAppender(nc); err != nil {
		return nil, err
	}
	return j, nil
}

// Close stops the journal. Appends under way may or may not have been stored.
func (j *Journal) Close() { j.appender.close() }

// BatchesAreCheap says that the server stages batches in memory, so that even a few messages should share one.
func (j *Journal) BatchesAreCheap() { j.appender.cheapBatches.Store(true) }

// Names returns the names of the journal's namespace.
func (j *Journal) Names() topology.Names { return j.names }

// Conn returns the journal's connection.
func (j *Journal) Conn() *natsconn.Conn { return j.conn }

// Remote reports whether a leaf link may lie between this process and the stream.
func (j *Journal) Remote() bool { return j.remote }

// Stream returns the stream that holds the logs.
func (j *Journal) Stream() jetstream.Stream { return j.stream }

// Logger returns the journal's logger.
func (j *Journal) Logger() *slog.Logger { return j.logger }
