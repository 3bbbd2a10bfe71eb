// Package natsconn makes requests to JetStream that outlast a server's restart or a leader's election.
package natsconn

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Conn is a NATS connection with its JetStream context.
type Conn struct {
	*nats.Conn
	JS jetstream.JetStream
}

// New checks that the server is recent enough. The connection stays the caller's to close.
func New(nc *nats.Conn) (*Conn, error) {
	version := nc.ConnectedServerVersion()
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 2 || major == 2 && minor < 12) {
		return nil, fmt.Errorf("the NATS server is version %s: llmbus needs 2.12 or later, for atomic batches", version)
	}
	js, err := jetstream.New(nc)
	return &Conn{nc, js}, err
}

// StreamInfo returns a stream's current state and configuration.
func (c *Conn) StreamInfo(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = c.RetryRequest(ctx, func(ctx context.Context) error {
		stream, err := c.JS.Stream(ctx, name) // a new handle, since Info on a shared one is a data race
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info, err
}
