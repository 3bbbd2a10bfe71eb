package topology

import (
	"cmp"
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
	codeNoPeers         = 10005
	codeMemoryExceeded  = 10028
	codeStorageExceeded = 10047
	codeNotClustered    = 10074
	codeSizeRequired    = 10113
)

// settleTime is how long nodes may take to join, and other provisioners to get out of the way.
const settleTime = 20 * time.Second

// Provision creates a namespace's stream, buckets and consumers, or brings them
// up to date. It waits for a cluster that is electing, and several may run at
// once. Without the rights, it fails promptly with nats.ErrPermissionViolation.
func Provision(ctx context.Context, nc *nats.Conn, namespace events.Namespace, storage Storage) error {
	names := NamesOf(namespace)
	conn, err := natsconn.New(nc, storage.Domain)
	if err != nil {
		return err
	}
	ctx, stop := conn.UntilDenied(ctx)
	defer stop()
	start := time.Now()
	return conn.Retry(ctx, func() error {
		plan, err := currentPlan(ctx, conn, names, storage)
		if err != nil {
			return err
		}
		err = plan.apply(ctx, conn)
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
func Provisioned(ctx context.Context, nc *nats.Conn, namespace events.Namespace, storage Storage) (bool, error) {
	names := NamesOf(namespace)
	conn, err := natsconn.New(nc, storage.Domain)
	if err != nil {
		return false, err
	}
	stream, err := OpenStream(ctx, conn, names)
	if errors.Is(err, ErrNotProvisioned) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	existing := stream.CachedInfo().Config
	return existing.Metadata[planKey] == NewPlan(names, storage.over(existing)).digest(), nil
}

// currentPlan fills in what storage leaves open from the stream that is there, or else from the account.
func currentPlan(ctx context.Context, conn *natsconn.Conn, names Names, storage Storage) (Plan, error) {
	stream, err := OpenStream(ctx, conn, names)
	if err == nil {
		return NewPlan(names, storage.over(stream.CachedInfo().Config)), nil
	}
	if !errors.Is(err, ErrNotProvisioned) {
		return Plan{}, err
	}
	account, err := ReadAccount(ctx, conn)
	storage.Replicas = cmp.Or(storage.Replicas, account.fewestReplicas())
	return NewPlan(names, storage), err
}

func (p Plan) apply(ctx context.Context, conn *natsconn.Conn) error {
	digest, limit := p.digest(), LimitOf(p.Stream)
	sizer := sizer{conn, p.Stream.Storage, p.Stream.Replicas}
	var stream jetstream.Stream
	err := sizer.create(ctx, size{stream: p.Stream.Name, wanted: p.Stream.MaxBytes, least: limit, share: logShare}, func(maxBytes int64) (err error) {
		p.Stream.MaxBytes = maxBytes
		stream, err = conn.JS.CreateOrUpdateStream(ctx, p.Stream)
		return err
	})
	if err != nil {
		return fmt.Errorf("create stream %s: %w", p.Stream.Name, err)
	}
	for _, config := range p.Consumers {
		if err := applyConsumer(ctx, conn, stream, config); err != nil {
			return fmt.Errorf("create consumer %s: %w", config.Durable, err)
		}
	}
	err = sizer.create(ctx, size{stream: ObjectStream(p.Objects.Bucket), wanted: limit, share: objectsShare}, func(maxBytes int64) error {
		p.Objects.MaxBytes = maxBytes
		_, err := conn.JS.CreateOrUpdateObjectStore(ctx, p.Objects)
		return err
	})
	if err != nil {
		return fmt.Errorf("create object store %s: %w", p.Objects.Bucket, err)
	}
	for _, config := range []jetstream.KeyValueConfig{p.Cooldowns, p.Replies} {
		err := sizer.create(ctx, size{stream: "KV_" + config.Bucket, share: bucketShare}, func(maxBytes int64) error {
			config.MaxBytes = maxBytes
			_, err := conn.JS.CreateOrUpdateKeyValue(ctx, config)
			return err
		})
		if err != nil {
			return fmt.Errorf("create bucket %s: %w", config.Bucket, err)
		}
	}
	err = sizer.create(ctx, size{stream: p.Books.Name, share: bucketShare}, func(maxBytes int64) error {
		p.Books.MaxBytes = maxBytes
		_, err := conn.JS.CreateOrUpdateStream(ctx, p.Books)
		return err
	})
	if err != nil {
		return fmt.Errorf("create stream %s: %w", p.Books.Name, err)
	}
	// The digest comes last, so that a run which is cut short is taken up by the next.
	p.Stream.Metadata[planKey] = digest
	if _, err := conn.JS.UpdateStream(ctx, p.Stream); err != nil {
		return fmt.Errorf("update stream %s: %w", p.Stream.Name, err)
	}
	return nil
}

func applyConsumer(ctx context.Context, conn *natsconn.Conn, stream jetstream.Stream, config jetstream.ConsumerConfig) error {
	consumer, err := stream.CreateOrUpdateConsumer(ctx, config)
	if err != nil {
		return err
	}
	if past, err := PastEnd(ctx, conn, consumer.CachedInfo()); err != nil || !past {
		return err
	}
	return Rewind(ctx, stream, consumer.CachedInfo())
}

// unsettled picks the errors of a cluster whose nodes are still joining, and of a race with another provisioner.
func unsettled(err error) bool {
	return natsconn.HasCode(err, codeNoPeers) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) || errors.Is(err, jetstream.ErrStreamNotFound)
}
