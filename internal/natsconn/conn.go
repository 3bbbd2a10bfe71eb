// Package natsconn makes requests to JetStream: in the right domain, within the size
// that a link carries, and repeated across a server's restart or a leader's election.
package natsconn

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// StockMaxPayload is what a NATS server takes by default. Staying under it
	// even where more is allowed lets a log move to any server.
	StockMaxPayload = 1 << 20
	// EnvelopeBytes is more than a CloudEvent's attributes and a message's headers take.
	EnvelopeBytes = 4 << 10
)

var domainSyntax = regexp.MustCompile(`^[^\s.*>"\\]*$`)

// Conn is a NATS connection with its JetStream context.
type Conn struct {
	*nats.Conn
	JS     jetstream.JetStream
	Domain string // empty: the JetStream of the server that the connection reaches
}

// New checks that the server is recent enough. The connection stays the caller's to close.
func New(nc *nats.Conn, domain string) (c *Conn, err error) {
	version := nc.ConnectedServerVersion()
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 2 || major == 2 && minor < 12) {
		return nil, fmt.Errorf("the NATS server is version %s: llmbus needs 2.12 or later, for atomic batches", version)
	}
	return NewAnyVersion(nc, domain)
}

// NewAnyVersion is New for a server that holds no namespace, such as a replay's target.
func NewAnyVersion(nc *nats.Conn, domain string, options ...jetstream.JetStreamOpt) (c *Conn, err error) {
	if err := ValidateDomain(domain); err != nil {
		return nil, err
	}
	c = &Conn{Conn: nc, Domain: domain}
	c.JS, err = jetstream.NewWithAPIPrefix(nc, c.API(""), options...)
	return c, err
}

// ValidateDomain refuses a JetStream domain that is not one token of a subject.
func ValidateDomain(domain string) error {
	if !domainSyntax.MatchString(domain) {
		return fmt.Errorf("bad JetStream domain %.140q: want one word, such as hub", domain)
	}
	return nil
}

// API returns the subject of a JetStream request, such as STREAM.INFO.orders.
func (c *Conn) API(request string) string {
	return InDomain(c.Domain, jetstream.DefaultAPIPrefix+request)
}

// InDomain returns the subject that a client of a domain publishes on in place of a JetStream API or bucket subject.
func InDomain(domain, subject string) string {
	request, isAPI := strings.CutPrefix(subject, jetstream.DefaultAPIPrefix)
	if domain == "" || !isAPI && !strings.HasPrefix(subject, "$KV.") {
		return subject
	}
	return "$JS." + domain + ".API." + request
}

// MessageLimit is the most data that a message may carry, beside an envelope and headers.
func (c *Conn) MessageLimit() int { return c.maxPayload() - EnvelopeBytes }

// Base64Limit is MessageLimit for data that may travel as base64, as a stored message does when the
// leader is asked for it. A server drops a leaf link that carries one message above max_payload.
func (c *Conn) Base64Limit() int { return c.maxPayload()/4*3 - EnvelopeBytes }

func (c *Conn) maxPayload() int {
	if limit := c.MaxPayload(); limit > 0 {
		return int(min(limit, StockMaxPayload))
	}
	return StockMaxPayload
}

// IsRemote reports whether a stream is outside the server or cluster that the connection reaches, so that a leaf link may lie between.
func (c *Conn) IsRemote(stream *jetstream.StreamInfo) bool {
	switch {
	case stream.Cluster == nil:
		return true
	case stream.Cluster.Name != "":
		return stream.Cluster.Name != c.ConnectedClusterName()
	default:
		return stream.Cluster.Leader != c.ConnectedServerName()
	}
}
