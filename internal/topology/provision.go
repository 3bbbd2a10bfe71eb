package topology

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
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
	names := NamesOf(namespace)
	conn, err := natsconn.New(nc)
	if err != nil {
		return err
	}
	ctx, stop := conn.UntilDenied(ctx)
	defer stop()
	start := time.Now()
	return conn.Retry(ctx, func() error {
		plan, _, err := currentPlan(ctx, conn, names, storage)
		if err != nil {
			return err
		}
		err = plan.apply(ctx, conn.JS)
		switch {
		case natsconn.HasCode(err, codeNotClustered):
			return fmt.Errorf("storage.replicas is %d, but the NATS server is not part of a cluster: %w", plan.Stream.Replicas, err)
		case unsettled(err) && time.Since(start) < settleTime:
			return natsconn.ErrUnavailable
		case natsconn.HasCode(err, codeNoPeers):
			return fmt.Errorf("the cluster has no %d nodes that are up and have room for the storage settings: %w", plan.Stream.Replicas, err)
		}
		return err
	})
}

// Provisioned reports whether Provision has been run with these settings. It needs no admin rights.
func Provisioned(ctx context.Context, nc *nats.Conn, namespace events.Namespace, storage Storage) (done bool, err error) {
	names := NamesOf(namespace)
	conn, err := natsconn.New(nc)
	if err != nil {
		return false, err
	}
	_, done, err = currentPlan(ctx, conn, names, storage)
	return done, err
}

// currentPlan returns the plan for a namespace as it now is, and whether that plan has been applied.
func currentPlan(ctx context.Context, conn *natsconn.Conn, names Names, storage Storage) (plan Plan, done bool, err error) {
	stream, err := OpenStream(ctx, conn, names)
	if errors.Is(err, ErrNotProvisioned) {
		return NewPlan(names, storage), false, nil
	}
	if err != nil {
		return plan, false, err
	}
	existing := stream.CachedInfo().Config
	plan = NewPlan(names, storage.over(existing))
	return plan, existing.Metadata[planKey] == plan.digest(), nil
}

func (p Plan) apply(ctx context.Context, js jetstream.JetStream) error {
	// The limit never goes under what is stored, lest a server drop messages to meet it.
	var stored int64
	if existing, err := js.Stream(ctx, p.Stream.Name); err == nil {
		stored = int64(existing.CachedInfo().State.Bytes)
	}
	stream, err := js.CreateOrUpdateStream(ctx, WithLimit(p.Stream, p.Stream.MaxBytes, stored))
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
	if _, err := js.UpdateStream(ctx, WithLimit(p.Stream, p.Stream.MaxBytes, stored)); err != nil {
		return fmt.Errorf("update stream %s: %w", p.Stream.Name, err)
	}
	return nil
}

// unsettled picks the errors of a cluster whose nodes are still joining, and of a race with another provisioner.
func unsettled(err error) bool {
	return natsconn.HasCode(err, codeNoPeers) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) || errors.Is(err, jetstream.ErrStreamNotFound)
}
