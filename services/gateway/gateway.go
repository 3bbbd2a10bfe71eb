// Package gateway is the door for other languages: an OpenAI- and
// Anthropic-compatible HTTP API, and a NATS request/reply API. It is a client
// of the bus like any other, and never talks to a provider.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llmbus/llmbus/internal/clients"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/health"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
)

// The values of a Config that sets none.
const (
	DefaultAddress    = "127.0.0.1:4280"
	DefaultKeepAlive  = 10 * time.Second
	DefaultSlowClient = time.Minute
)

const (
	defaultDrain   = 10 * time.Second
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// errorWriteTime is how long requests that outlast the drain get to tell their clients so.
	errorWriteTime = time.Second
)

var errStopping = llm.Failf(bus.CodeUnavailable, "the gateway is shutting down")

// Config configures a gateway. The zero value serves the NATS API alone.
type Config struct {
	// Listener is where HTTP is served. Run closes it. Beyond loopback it needs a Token.
	Listener net.Listener
	// Token, if set, is what the administrator sends as the API key.
	Token string
	// Clients, if it holds a table, have tokens of their own. Nobody is then admitted without one.
	Clients *live.Value[*clients.Table]
	// DialectRoutes take the default route's place for the clients of those dialects.
	DialectRoutes map[llm.Dialect]string
	// Mounts are further handlers, behind the same guard.
	Mounts []Mount
	// Health answers /healthz. It is the whole process's, and by default the gateway's alone.
	Health *health.Checks

	Drain      time.Duration // how long running requests may go on once ctx ends
	KeepAlive  time.Duration // the longest that a stream stays silent
	SlowClient time.Duration // how long a client may take to send its body, or to accept the next part of a reply
	// Memory is what the limits on bytes in flight are shares of. The default is GOMEMLIMIT, or else 2 GiB.
	Memory int64
}

type gateway struct {
	Config
	j      *journal.Journal
	client *bus.Client
	logger *slog.Logger
	// draining ends when the gateway is told to stop, and life when its requests have had their time.
	draining, life context.Context
	running        sync.WaitGroup
	owner          *control.Owner
	sessions       *sessionCache
	notes          notes
	lastRoutes     atomic.Pointer[control.Presence]

	uploads      *semaphore.Weighted // the bytes of bodies that are arriving or queued
	requests     *memory.Limiter     // from decoding until they are stored, which takes several times their size
	largeReplies *memory.Limiter     // from fetching until they are written
}

// Run serves until ctx ends, then lets running requests finish for up to Drain. It calls ready once it is listening.
func Run(ctx context.Context, j *journal.Journal, c Config, ready func()) error {
	c.Drain, c.KeepAlive, c.SlowClient = cmp.Or(c.Drain, defaultDrain), cmp.Or(c.KeepAlive, DefaultKeepAlive), cmp.Or(c.SlowClient, DefaultSlowClient)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(nil)
	g := &gateway{Config: c, j: j, client: bus.On(j), logger: j.Logger(), draining: ctx, life: life}
	g.sessions, g.notes.unwritten = newSessionCache(), map[conversation.Fingerprint]string{}
	target := cmp.Or(c.Memory, memory.Target())
	g.uploads, g.requests, g.largeReplies = semaphore.NewWeighted(target/32), memory.NewLimiter(target/64), memory.NewLimiter(target/32)

	if c.Listener != nil {
		defer c.Listener.Close()
		if address, ok := c.Listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() && c.Token == "" {
			return fmt.Errorf("%s is open to other machines, so it needs a token", address)
		}
	}
	var err error
	if g.owner, err = control.NewOwner(j); err != nil {
		return err
	}
	defer g.owner.Close()
	// Callers would cancel the calls of a gateway that cannot answer them.
	if gone, err := control.Gone(ctx, j, g.owner.ID); gone || err != nil {
		return cmp.Or(err, fmt.Errorf("the gateway's NATS user may not use %s: see `llmbus provision --permissions`", j.Names().Control("owner.*")))
	}
	if g.Health == nil {
		g.Health = health.New(j)
	}
	defer g.Health.Add(health.StorageFull, func(ctx context.Context) error { return retention.Refusal(ctx, j) })()
	api, err := g.serveNATS(ctx)
	if err != nil {
		return err
	}
	if c.Listener != nil {
		g.running.Go(func() { g.serveHTTP(fail) })
	}
	ready()
	<-ctx.Done()
	defer time.AfterFunc(c.Drain, func() { end(errStopping) }).Stop()
	api.stop()
	g.running.Wait()
	return context.Cause(ctx)
}

// serveHTTP returns once the gateway has been told to stop and every handler has returned.
func (g *gateway) serveHTTP(fail func(error)) {
	var connections sync.WaitGroup
	server := &http.Server{
		ConnContext: withOwnUser,
		Handler:     g.handler(), BaseContext: func(net.Listener) context.Context { return g.life },
		ReadHeaderTimeout: min(headerTimeout, g.SlowClient), ReadTimeout: g.SlowClient, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(g.logger.Handler(), slog.LevelWarn),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				connections.Add(1)
			case http.StateClosed, http.StateHijacked:
				connections.Done()
			}
		},
	}
	connections.Go(func() {
		if err := server.Serve(g.Listener); !errors.Is(err, http.ErrServerClosed) {
			fail(fmt.Errorf("serve HTTP: %w", err))
		}
	})
	<-g.draining.Done()
	ctx, cancel := context.WithTimeout(context.Background(), g.Drain+errorWriteTime)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		_ = server.Close() // only the listener can fail to close, and it is closed already
	}
	connections.Wait()
}
