// Package bus is what an agent imports: it opens sessions, makes calls and
// follows their replies. The calls themselves are made by `llmbus serve`.
//
//	client, err := bus.Connect(ctx, nats.DefaultURL, bus.Options{})
//	if err != nil {
//		return err
//	}
//	defer client.Close()
//	outcome, err := client.NewSession(nil).Ask(ctx, bus.Prompt("Why is the sky blue?"))
//	if err != nil {
//		return err
//	}
//	fmt.Println(outcome.Text())
package bus

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
)

// Options configure a client. The zero value is right for most uses.
type Options struct {
	Namespace string        // default "llmbus"
	NATS      []nats.Option // credentials, TLS and the like
	Domain    string        // the JetStream domain, if the server is a leaf node and JetStream is elsewhere
	Logger    *slog.Logger  // default slog.Default()
}

// Client is a connection to llmbus. It is safe for concurrent use: share one.
type Client struct {
	j        *journal.Journal
	close    func()
	presence atomic.Pointer[presence]
	tools    runner.ToolFunc // if set, it runs in the place of every tool
}

type presence struct {
	control.Presence
	at time.Time
}

// Connect dials NATS. The client reconnects for as long as it is open.
func Connect(ctx context.Context, url string, opts Options) (*Client, error) {
	nc, err := natsconn.Dial(url, opts.NATS...)
	if err != nil {
		return nil, err
	}
	client, err := New(ctx, nc, opts)
	if err != nil {
		nc.Close()
		return nil, err
	}
	client.close = func() {
		client.j.Close()
		nc.Close()
	}
	return client, nil
}

// New returns a client on a connection that stays yours to close.
func New(ctx context.Context, nc *nats.Conn, opts Options) (*Client, error) {
	j, err := journal.Open(ctx, nc, journal.Options{Namespace: events.Namespace(opts.Namespace), Domain: opts.Domain, Logger: opts.Logger})
	if err != nil {
		return nil, err
	}
	client := On(j)
	client.close = j.Close
	return client, nil
}

// On returns a client that shares a journal with llmbus's own services, which alone can call it.
// The chunks and failures in its updates are shared with them, and must not be changed.
func On(j *journal.Journal) *Client {
	retention.EnforceQuotas(j)
	return &Client{j: j, close: func() {}}
}

// Close releases the client. Calls under way carry on without it.
func (c *Client) Close() { c.close() }

type (
	// Routes is what the running callers offer.
	Routes = control.Presence
	// Route is what a client may know of one route.
	Route = control.RouteInfo
)

// Routes returns the routes that the running callers offer.
func (c *Client) Routes(ctx context.Context) (Routes, error) { return c.caller(ctx, "") }

func (c *Client) caller(ctx context.Context, session string) (control.Presence, error) {
	if known := c.presence.Load(); known != nil && time.Since(known.at) < control.PresenceLifetime {
		return known.Presence, nil
	}
	p, err := control.Ping(ctx, c.j, control.Caller, session)
	if err == nil {
		c.presence.Store(&presence{p, time.Now()})
	}
	return p, err
}
