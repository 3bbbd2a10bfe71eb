package topology

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
)

// ErrNotProvisioned says that the namespace's stream does not exist.
var ErrNotProvisioned = errors.New("llmbus has not been set up here: run `llmbus serve` or `llmbus provision`")

// OpenStream returns a namespace's stream, if this version can read it. It waits out an election or a restart.
func OpenStream(ctx context.Context, conn *natsconn.Conn, names Names) (stream jetstream.Stream, err error) {
	if err := names.Validate(); err != nil {
		return nil, err
	}
	ctx, stop := conn.UntilDenied(ctx)
	defer stop()
	err = conn.RetryRequest(ctx, func(ctx context.Context) error {
		stream, err = openStream(ctx, conn, names)
		return err
	})
	return stream, err
}

func openStream(ctx context.Context, conn *natsconn.Conn, names Names) (jetstream.Stream, error) {
	stream, err := conn.JS.Stream(ctx, names.Stream())
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("namespace %s: %w", names.Namespace, ErrNotProvisioned)
	case errors.Is(err, nats.ErrNoResponders) && conn.Domain != "":
		return nil, fmt.Errorf("no JetStream answers in domain %s: check its name, and that the leaf link is up: %w", conn.Domain, jetstream.ErrJetStreamNotEnabled)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, fmt.Errorf("the NATS server has no JetStream for this account (start it with -js, or on a leaf node give the JetStream domain): %w", jetstream.ErrJetStreamNotEnabled)
	case err != nil:
		return nil, fmt.Errorf("open stream %s: %w", names.Stream(), err)
	}
	config := stream.CachedInfo().Config
	if format, _ := strconv.Atoi(config.Metadata[FormatKey]); format > events.FormatVersion {
		return nil, fmt.Errorf("stream %s is in format %d (this is format %d): it was %w", config.Name, format, events.FormatVersion, events.ErrNewerFormat)
	}
	return stream, nil
}
