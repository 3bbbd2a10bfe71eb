package natsconn

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats.go"
)

// Dial connects to NATS, and reconnects promptly for as long as the connection is open.
func Dial(servers string, options ...nats.Option) (*nats.Conn, error) {
	defaults := []nats.Option{
		nats.Name("llmbus"), nats.MaxReconnects(-1), nats.ReconnectWait(200 * time.Millisecond),
		// A server that is paused or cut off is left within a lease or two.
		nats.PingInterval(3 * time.Second),
	}
	nc, err := nats.Connect(servers, append(defaults, options...)...)
	// The URL may hold a password, so it stays out of the message.
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		return nil, errors.New("connect to NATS: bad URL: want nats://host:port, with any special character of a password percent-encoded")
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	return nc, nil
}
