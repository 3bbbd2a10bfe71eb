package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
)

// dialOutside says which flag to mend when it fails.
func dialOutside(url string, options []nats.Option) (*nats.Conn, error) {
	nc, err := natsconn.Dial(url, options...)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("%w: the server refused the credentials; give --nats-creds, --nats-nkey, --nats-user with LLMBUS_NATS_PASSWORD, or LLMBUS_NATS_TOKEN. An `llmbus serve` with no token admits only the OS user who runs it", err)
	case untrusted:
		return nil, fmt.Errorf("%w: check the host name in --nats, and give the server's certificate authority with --nats-ca", err)
	case errors.Is(err, nats.ErrTLS), op != nil && op.Op == "remote error": // how crypto/tls reports the peer's alert
		return nil, fmt.Errorf("%w: if the server wants a client certificate, give --nats-cert and --nats-key", err)
	case errors.Is(err, nats.ErrNoServers):
		return nil, fmt.Errorf("%w: nothing answers at the address in --nats", err)
	}
	return nc, err
}

// reportDurability logs what "stored before seen" is worth on an outside server.
func reportDurability(ctx context.Context, j *journal.Journal) {
	config := j.Stream().CachedInfo().Config
	level, meaning := durability(config)
	j.Logger().Log(ctx, level, meaning, "replicas", config.Replicas, "server", j.Conn().ConnectedServerVersion())
}

// durability words what a stream's settings promise. The server's sync_interval
// is in its monitoring data and its system account, and nowhere that a client can ask.
func durability(stream jetstream.StreamConfig) (slog.Level, string) {
	const unknown = ". A client cannot see that setting: look for sync_always in the server's /jsz"
	switch {
	case stream.Storage == jetstream.MemoryStorage:
		return slog.LevelWarn, "stored before seen: the stream is in memory, so nothing outlives its servers"
	case stream.PersistMode == jetstream.AsyncPersistMode:
		return slog.LevelWarn, "stored before seen does not hold: the stream's persist mode is async, so even a killed server can lose events that were seen"
	case stream.Replicas <= 1:
		return slog.LevelWarn, "stored before seen: an event has one copy when it is seen. That survives a killed server but not a lost disk, " +
			"and a power cut only with `sync_interval: always`; NATS's default can lose the last 2 minutes" + unknown
	default:
		return slog.LevelInfo, fmt.Sprintf("stored before seen: an event is on %d of %d nodes when it is seen. That survives killed servers, "+
			"and power cuts only with `sync_interval: always` on every node; NATS's default can lose the last 2 minutes%s", stream.Replicas/2+1, stream.Replicas, unknown)
	}
}
