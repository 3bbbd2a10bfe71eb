package natsconn

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/guard"
)

// Dial connects to NATS, and reconnects promptly for as long as the connection is open.
func Dial(servers string, options ...nats.Option) (*nats.Conn, error) {
	defaults := []nats.Option{
		nats.Name("llmbus"), nats.MaxReconnects(-1), nats.ReconnectWait(200 * time.Millisecond),
		// A server that is paused or cut off is left within a lease or two.
		nats.PingInterval(3 * time.Second),
	}
	nc, err := nats.Connect(servers, slices.Concat(defaults, options, []nats.Option{generatedToken})...)
	// The URL may hold a password, so it stays out of the message.
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		return nil, errors.New("connect to NATS: bad URL: want nats://host:port, with any special character of a password percent-encoded")
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	return nc, nil
}

// generatedToken offers the user's generated token, if there is one, to a server on loopback that is given no other credentials.
func generatedToken(o *nats.Options) error {
	if o.Token != "" || o.TokenHandler != nil || o.User != "" || o.UserInfo != nil || o.UserJWT != nil || o.Nkey != "" || len(o.Servers) != 1 {
		return nil
	}
	server := o.Servers[0]
	if !strings.Contains(server, "://") {
		server = "nats://" + server
	}
	if u, err := url.Parse(server); err == nil && u.User == nil && guard.IsLoopback(u.Hostname()) {
		o.Token, _ = guard.ReadToken() // if the server wants it, the refusal says so
	}
	return nil
}
