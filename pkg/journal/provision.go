package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// JetStream error codes that provisioning meets.
const (
	codeNoPeers      = 10005
	codeNotClustered = 10074
)

// settleTime is how long nodes may take to join, and other provisioners to get out of the way.
const settleTime = 20 * time.Second

// Provision creates a namespace's stream, buckets and consumers, or brings them
// up to date. It waits for a cluster that is electing, and several may run at
// once. Without the rights, it fails promptly with nats.ErrPermissionViolation.
func Provision(ctx context.Context, nc *nats.Conn, namespace events.Namespace, storage Storage) error {
	names := Names{cmp.Or(namespace, events.DefaultNamespace)}
	js, err := connect(nc, names)
	if err != nil {
		return err
	}
	ctx, stop := untilRefused(ctx, nc)
	defer stop()
	start := time.Now()
	return persist(ctx, nc, func() error {
		plan, _, err := currentPlan(ctx, js, names, storage)
		if err != nil {
			return err
		}
		err = plan.carryOut(ctx, js)
		switch {
		case hasCode(err, codeNotClustered):
			return fmt.Errorf("storage.replicas is %d, but the NATS server is not part of a cluster: %w", plan.Stream.Replicas, err)
		case unsettled(err) && time.Since(start) < settleTime:
			return errUnavailable
		case hasCode(err, codeNoPeers):
			return fmt.Errorf("the cluster has no %d nodes that are up and have room for the storage settings: %w", plan.Stream.Replicas, err)
		}
		return err
	})
}

// Provisioned reports whether Provision has been run with these settings. It needs no admin rights.
func Provisioned(ctx context.Context, nc *nats.Conn, namespace events.Namespace, storage Storage) (done bool, err error) {
	names := Names{cmp.Or(namespace, events.DefaultNamespace)}
	js, err := connect(nc, names)
	if err != nil {
		return false, err
	}
	_, done, err = currentPlan(ctx, js, names, storage)
	return done, err
}

// currentPlan returns the plan for a namespace as it now is, and whether that plan has been carried out.
func currentPlan(ctx context.Context, js jetstream.JetStream, names Names, storage Storage) (plan Plan, done bool, err error) {
	stream, err := awaitStream(ctx, js, names)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return NewPlan(names, storage), false, nil
	}
	if err != nil {
		return plan, false, err
	}
	existing := stream.CachedInfo().Config
	plan = NewPlan(names, storage.over(existing))
	return plan, existing.Metadata[planKey] == plan.digest(), nil
}

func (p Plan) carryOut(ctx context.Context, js jetstream.JetStream) error {
	// The limit never goes under what is stored, lest a server drop messages to meet it.
	var stored int64
	if existing, err := js.Stream(ctx, p.Stream.Name); err == nil {
		stored = int64(existing.CachedInfo().State.Bytes)
	}
	stream, err := js.CreateOrUpdateStream(ctx, withLimit(p.Stream, p.Stream.MaxBytes, stored))
	if err != nil {
		return fmt.Errorf("create stream %s: %w", p.Stream.Name, err)
	}
	for _, config := range p.Consumers {
		if _, err := stream.CreateOrUpdateConsumer(ctx, config); err != nil {
			return fmt.Errorf("create consumer %s: %w", config.Durable, err)
		}
	}
	if _, err := js.CreateOrUpdateObjectStore(ctx, p.Objects); err != nil {
		return fmt.Errorf("create object store %s: %w", p.Objects.Bucket, err)
	}
	for _, config := range []jetstream.KeyValueConfig{p.Cooldowns, p.Replies} {
		if _, err := js.CreateOrUpdateKeyValue(ctx, config); err != nil {
			return fmt.Errorf("create bucket %s: %w", config.Bucket, err)
		}
	}
	// The mark comes last, so that a run which is cut short is taken up by the next.
	p.Stream.Metadata[planKey] = p.digest()
	if _, err := js.UpdateStream(ctx, withLimit(p.Stream, p.Stream.MaxBytes, stored)); err != nil {
		return fmt.Errorf("update stream %s: %w", p.Stream.Name, err)
	}
	return nil
}

// unsettled picks the errors of a cluster whose nodes are still joining, and of a race with another provisioner.
func unsettled(err error) bool {
	return hasCode(err, codeNoPeers) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) || errors.Is(err, jetstream.ErrStreamNotFound)
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

// connect checks that the server can hold a journal.
func connect(nc *nats.Conn, names Names) (jetstream.JetStream, error) {
	if err := names.Validate(); err != nil {
		return nil, err
	}
	version := nc.ConnectedServerVersion()
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 2 || major == 2 && minor < 12) {
		return nil, fmt.Errorf("the NATS server is version %s: llmbus needs 2.12 or later, for atomic batches", version)
	}
	return jetstream.New(nc)
}

// awaitStream is openStream that waits out an election or a restart.
func awaitStream(ctx context.Context, js jetstream.JetStream, names Names) (stream jetstream.Stream, err error) {
	ctx, stop := untilRefused(ctx, js.Conn())
	defer stop()
	err = persistEach(ctx, js.Conn(), replyTimeout, func(ctx context.Context) error {
		stream, err = openStream(ctx, js, names)
		return err
	})
	return stream, err
}

func openStream(ctx context.Context, js jetstream.JetStream, names Names) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, names.Stream())
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, fmt.Errorf("the NATS server has no JetStream for this account (start it with -js): %w", jetstream.ErrJetStreamNotEnabled)
	case err != nil:
		return nil, fmt.Errorf("open stream %s: %w", names.Stream(), err)
	}
	config := stream.CachedInfo().Config
	if format, _ := strconv.Atoi(config.Metadata[formatKey]); format > events.FormatVersion {
		return nil, fmt.Errorf("stream %s is in format %d (this is format %d): it was %w", config.Name, format, events.FormatVersion, events.ErrNewerFormat)
	}
	return stream, nil
}
