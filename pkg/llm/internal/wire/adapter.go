// Package wire is the part of an adapter that every dialect shares: the HTTP
// attempt, its timers and limits, the event stream, and the bookkeeping of
// blocks and replay state. A dialect only translates.
package wire

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Dialect is one provider's wire format.
type Dialect struct {
	Name       llm.Dialect
	DefaultURL string
	// Root reduces a base URL's path, which has no trailing slash, to what a Call's path follows.
	Root func(path string) string
	// Headers sets the dialect's own headers. The key may be empty.
	Headers func(h http.Header, base *url.URL, key string)
	// BetaHeader is where Options.Betas go, if the dialect has them.
	BetaHeader string
	// Encode translates a valid request that holds nothing of another dialect or issuer.
	// It reports each change to the Translation, and returns llm.Unsupported for what it cannot express.
	Encode func(*Translation) (Call, error)
	// Reserved lists the body's fields that Options.Extra may not touch.
	Reserved []string
	// NewDecoder returns the reader of one response.
	NewDecoder func(*Reply) Decoder
	// EndsAtEOF says that more may follow a finish reason, so only a clean end of the body confirms one.
	EndsAtEOF bool
	// Embedder and Counter are nil where the dialect has no such endpoint.
	Embedder *Embedder
	Counter  *Counter
}

// Call is a request in a dialect's terms.
type Call struct {
	Path  string
	Query url.Values
	Body  any // marshalled as JSON
}

// Decoder translates one response's events into calls on its Reply.
type Decoder interface {
	// Event reads one event's data, which it must clone to keep, or to give to Decode. It returns
	// ErrReported, ErrRestarted, or any other error for an event that it cannot read.
	Event(data []byte) error
	// Flush hands over whatever is still held, once the reply is known to be whole.
	Flush()
	// Describe returns a JSON object of what has been said of the reply so far and has no other place, or nil.
	Describe() []byte
}

// ErrReported says that an event is the provider's report of an error.
var ErrReported = errors.New("the provider reported an error")

// ErrRestarted says that an event opens a second reply, as when a proxy retries into the same stream.
var ErrRestarted = errors.New("the provider began another reply before it had finished the first")

// Adapter is an llm.Adapter for one dialect at one endpoint.
type Adapter struct {
	Transport *http.Transport
	// DrainTime is how long a finished response may take to end before its connection is given up.
	DrainTime time.Duration

	dialect  Dialect
	endpoint llm.Endpoint
	target
	lastServed                  atomic.Pointer[served]
	lastPriced                  atomic.Pointer[priced]
	idleTimeout, attemptTimeout time.Duration
	draining                    sync.RWMutex // read-locked by each response whose end is still being read
}

// New returns an adapter, or an error that names what is wrong with the endpoint.
func New(d Dialect, e llm.Endpoint) (llm.Adapter, error) {
	if e.IdleTimeout < 0 || e.AttemptTimeout < 0 {
		return nil, errors.New("idleTimeout and attemptTimeout cannot be negative")
	}
	if err := e.Price.Check(); err != nil {
		return nil, err
	}
	t, err := newTarget(d, e)
	if err != nil {
		return nil, err
	}
	return &Adapter{
		dialect:        d,
		target:         t,
		endpoint:       e,
		idleTimeout:    cmp.Or(e.IdleTimeout, llm.DefaultIdleTimeout),
		attemptTimeout: cmp.Or(e.AttemptTimeout, llm.DefaultAttemptTimeout),
		DrainTime:      250 * time.Millisecond,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout: 30 * time.Second,
			ForceAttemptHTTP2:   true,
			// Without pings, every later attempt would be sent down a dead HTTP/2 connection.
			HTTP2:               &http.HTTP2Config{SendPingTimeout: time.Minute, PingTimeout: 30 * time.Second},
			MaxIdleConnsPerHost: 1 << 14,
			IdleConnTimeout:     50 * time.Second, // under the minute after which load balancers hang up
			DisableCompression:  true,             // a compressor holds tokens back
		},
	}, nil
}

// Issuer implements llm.Adapter.
func (a *Adapter) Issuer() string { return a.issuer }

// CloseIdleConnections closes the connections kept for reuse, and so ends their goroutines.
func (a *Adapter) CloseIdleConnections() {
	a.draining.Lock()
	defer a.draining.Unlock()
	a.Transport.CloseIdleConnections()
}

// Stream implements llm.Adapter.
func (a *Adapter) Stream(ctx context.Context, req llm.Request) iter.Seq[llm.Chunk] {
	return a.Prepare(req).Stream(ctx)
}
