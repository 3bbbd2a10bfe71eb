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
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// presenceLifetime is how long a caller's last answer is trusted.
const presenceLifetime = 500 * time.Millisecond

// Options configure a client. The zero value is right for most uses.
type Options struct {
	Namespace string        // default "llmbus"
	NATS      []nats.Option // credentials, TLS and the like
	Logger    *slog.Logger  // default slog.Default()
}

// Client is a connection to llmbus. It is safe for concurrent use: share one.
type Client struct {
	j        *journal.Journal
	close    func()
	presence atomic.Pointer[presence]
}

type presence struct {
	journal.Presence
	at time.Time
}

// Connect dials NATS. The client reconnects for as long as it is open.
func Connect(ctx context.Context, url string, opts Options) (*Client, error) {
	nc, err := journal.Dial(url, opts.NATS...)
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
	j, err := journal.Open(ctx, nc, journal.Options{Namespace: events.Namespace(opts.Namespace), Logger: opts.Logger})
	if err != nil {
		return nil, err
	}
	return &Client{j: j, close: j.Close}, nil
}

// On returns a client on a journal that stays yours to close. If services run
// on the same journal, the chunks and failures in updates are shared with them: do not change those.
// Like pkg/journal, it is outside the compatibility promise.
func On(j *journal.Journal) *Client { return &Client{j: j, close: func() {}} }

// Close releases the client. Calls under way carry on without it.
func (c *Client) Close() { c.close() }

// Journal returns the log underneath, for what the client does not offer.
// Like pkg/journal, it is outside the compatibility promise.
func (c *Client) Journal() *journal.Journal { return c.j }

// Routes returns the routes that a running caller offers.
func (c *Client) Routes(ctx context.Context) (journal.Presence, error) { return c.caller(ctx, "") }

func (c *Client) caller(ctx context.Context, session string) (journal.Presence, error) {
	if known := c.presence.Load(); known != nil && time.Since(known.at) < presenceLifetime {
		return known.Presence, nil
	}
	p, err := c.j.Ping(ctx, journal.Caller, session)
	if err == nil && p.Refusal == nil && !p.NearlyFull {
		c.presence.Store(&presence{p, time.Now()})
	}
	return p, err
}

// Decode returns the event in a message that your own JetStream consumer got,
// with its data fetched from the object store if it was too large to travel.
func (c *Client) Decode(ctx context.Context, body []byte) (events.Event, error) {
	e, err := c.j.Decode(ctx, journal.Record{Body: body})
	if errors.Is(err, journal.ErrUnreadable) {
		// A replayed event's large data has a store of its own.
		if replayed, err := journal.DecodeReplayed(ctx, c.j.JetStream(), body); err == nil {
			return replayed, nil
		}
	}
	if err != nil {
		return e, fmt.Errorf("decode event: %w", err)
	}
	return e, nil
}
