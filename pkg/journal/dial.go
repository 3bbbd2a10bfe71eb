package journal

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// Dial connects to NATS, and reconnects promptly for as long as the connection is open.
func Dial(url string, options ...nats.Option) (*nats.Conn, error) {
	defaults := []nats.Option{
		nats.Name("llmbus"), nats.MaxReconnects(-1), nats.ReconnectWait(200 * time.Millisecond),
		// A server that is paused or cut off is left within a lease or two.
		nats.PingInterval(3 * time.Second),
	}
	nc, err := nats.Connect(url, append(defaults, options...)...)
	if err != nil {
		// The URL may hold a password, so it stays out of the message.
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	return nc, nil
}
