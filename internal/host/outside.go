package host

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
)

func (l *Link) dialOutside() (err error) {
	l.nc, err = natsconn.Dial(l.target.NATS, l.natsOptions("")...)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("%w: the server refused the credentials; give --nats-creds, --nats-nkey, --nats-user with LLMBUS_NATS_PASSWORD, or LLMBUS_NATS_TOKEN", err)
	case untrusted:
		return fmt.Errorf("%w: check the host name in --nats, and give the server's certificate authority with --nats-ca", err)
	case errors.Is(err, nats.ErrTLS), op != nil && op.Op == "remote error": // how crypto/tls reports the peer's alert
		return fmt.Errorf("%w: if the server wants a client certificate, give --nats-cert and --nats-key", err)
	case errors.Is(err, nats.ErrNoServers):
		return fmt.Errorf("%w: nothing answers at the address in --nats", err)
	}
	return err
}

// provision sets the namespace up. On an outside server that may be for an
// administrator to do, so a service first looks whether there is any need.
func (l *Link) provision(ctx context.Context) error {
	t := l.target
	optional := t.NATS != "" && !t.Provision
	if optional {
		if done, err := topology.Provisioned(ctx, l.nc, t.Namespace, t.Storage); done || err != nil {
			return err
		}
	}
	err := topology.Provision(ctx, l.nc, t.Namespace, t.Storage)
	switch {
	case !errors.Is(err, nats.ErrPermissionViolation):
		return err
	case optional:
		t.Logger.Warn("the namespace is not set up as this version and configuration want, and this NATS user may not change it: run `llmbus provision` as an administrator")
		return nil
	default:
		return fmt.Errorf("this NATS user may not provision: %w", err)
	}
}

// ReportDurability logs what "stored before seen" is worth on an outside server.
func (l *Link) ReportDurability() {
	if l.target.NATS == "" {
		return
	}
	config := l.Journal.Stream().CachedInfo().Config
	level, meaning := durability(config)
	l.target.Logger.Log(context.Background(), level, meaning, "replicas", config.Replicas, "server", l.nc.ConnectedServerVersion())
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
