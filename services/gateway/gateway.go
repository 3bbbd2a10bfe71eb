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

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/health"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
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
	// Token, if set, is what HTTP clients must send as their API key.
	Token string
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

// Mount is a handler that the host adds to the HTTP server.
type Mount struct {
	Pattern string // as http.ServeMux takes it, such as "GET /metrics" or "GET /{$}"
	Handler http.Handler
	// Public is for static assets that hold no data: they need no token, since a browser sends none when it navigates.
	Public bool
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
		Handler: g.handler(), BaseContext: func(net.Listener) context.Context { return g.life },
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

func (g *gateway) handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, public bool, h http.HandlerFunc) { mux.Handle(pattern, g.guard(h, public)) }
	// OpenAI's SDKs want /v1 in the base URL and Anthropic's add it. Either mistake is common, and harmless.
	for _, root := range []string{"/v1", "", "/v1/v1"} {
		handle("POST "+root+"/chat/completions", false, g.calls(dialect.OpenAI{}))
		handle("POST "+root+"/messages", false, g.calls(dialect.Anthropic{}))
		for pattern, handler := range g.responsesEndpoints(root) {
			handle(pattern, false, handler)
		}
		handle("POST "+root+"/messages/count_tokens", false, g.countTokens)
		handle("POST "+root+"/embeddings", false, g.embeddings)
		handle("GET "+root+"/models", false, g.models)
		handle("GET "+root+"/models/{id...}", false, g.models)
	}
	handle("GET /v1/sessions/{id}/events", false, g.sessionEvents)
	mux.Handle("GET /healthz", g.Health)
	for _, m := range g.Mounts {
		handle(m.Pattern, m.Public, func(w http.ResponseWriter, r *http.Request) {
			m.Handler.ServeHTTP(boundedWriter{w, g.respond(w)}, r)
		})
	}
	handle("/", false, func(w http.ResponseWriter, r *http.Request) { g.refuse(w, r, unknownEndpoint(mux, w, r)) })
	return mux
}

// unknownEndpoint tells a wrong method from a wrong path, which a mux with a catch-all does not.
func unknownEndpoint(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) error {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
			w.Header().Set("Allow", method)
			return dialect.Refusal(http.StatusMethodNotAllowed, "%.200q takes %s", r.URL.Path, method)
		}
	}
	return dialect.Refusal(http.StatusNotFound, "there is no endpoint %.200q: calls go to /v1/responses, /v1/chat/completions or /v1/messages", r.URL.Path)
}
