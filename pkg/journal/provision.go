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

// Lease is how long work stays with a service that has gone silent.
const Lease = 6 * time.Second

const formatKey = "llmbus.format"

// Storage says how a namespace is stored. A zero field keeps what is there, or the default.
type Storage struct {
	Replicas int
	MaxBytes int64
	InMemory bool // for tests: nothing outlives the server
}

// Plan is everything that a namespace needs on the server.
type Plan struct {
	Stream    jetstream.StreamConfig      `json:"stream"`
	Consumers []jetstream.ConsumerConfig  `json:"consumers"`
	Objects   jetstream.ObjectStoreConfig `json:"objects"`
	Cooldowns jetstream.KeyValueConfig    `json:"cooldowns"`
}

// NewPlan describes a namespace.
func NewPlan(names Names, storage Storage) Plan {
	medium := jetstream.FileStorage
	if storage.InMemory {
		medium = jetstream.MemoryStorage
	}
	replicas := cmp.Or(storage.Replicas, 1)
	logs := names.Subject("*", events.KindAny)
	plan := Plan{
		Stream: jetstream.StreamConfig{
			Name: names.Stream(), Subjects: []string{logs, names.Stop("*"), names.Claims("*")},
			Storage: medium, Replicas: replicas,
			// A full stream refuses what is new. It never drops what is old.
			MaxBytes: cmp.Or(storage.MaxBytes, -1), Discard: jetstream.DiscardNew,
			AllowAtomicPublish: true,
			// A replica can miss a message just acknowledged, so reads go to the leader.
			AllowDirect: false,
			RePublish:   &jetstream.RePublish{Source: logs, Destination: names.Live("{{wildcard(1)}}")},
			Metadata:    map[string]string{formatKey: strconv.Itoa(events.FormatVersion)},
		},
		Objects:   jetstream.ObjectStoreConfig{Bucket: names.Objects(), Storage: medium, Replicas: replicas},
		Cooldowns: jetstream.KeyValueConfig{Bucket: names.Cooldowns(), Storage: medium, Replicas: replicas},
	}
	for _, c := range names.Consumers() {
		plan.Consumers = append(plan.Consumers, c.config())
	}
	return plan
}

func (c Consumer) config() jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: c.Name, FilterSubject: c.Filter,
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: Lease,
		// Running attempts and waiting retries are unacknowledged, and must not starve new work.
		MaxAckPending: -1,
	}
	if c.Name == "" {
		config.DeliverPolicy, config.MemoryStorage, config.InactiveThreshold = jetstream.DeliverLastPolicy, true, 2*patience
	}
	return config
}

// Provision creates a namespace's stream, buckets and consumers, or brings them up to date.
func Provision(ctx context.Context, nc *nats.Conn, namespace events.Namespace, storage Storage) error {
	names := Names{cmp.Or(namespace, events.DefaultNamespace)}
	js, err := connect(nc, names)
	if err != nil {
		return err
	}
	switch existing, err := openStream(ctx, js, names); {
	case err == nil:
		config := existing.CachedInfo().Config
		storage = Storage{cmp.Or(storage.Replicas, config.Replicas), cmp.Or(storage.MaxBytes, config.MaxBytes), config.Storage == jetstream.MemoryStorage}
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return err
	}
	plan := NewPlan(names, storage)
	stream, err := js.CreateOrUpdateStream(ctx, plan.Stream)
	if err != nil {
		return fmt.Errorf("create stream %s: %w", plan.Stream.Name, err)
	}
	for _, config := range plan.Consumers {
		if _, err := stream.CreateOrUpdateConsumer(ctx, config); err != nil {
			return fmt.Errorf("create consumer %s: %w", config.Durable, err)
		}
	}
	if _, err := js.CreateOrUpdateObjectStore(ctx, plan.Objects); err != nil {
		return fmt.Errorf("create object store %s: %w", plan.Objects.Bucket, err)
	}
	if _, err := js.CreateOrUpdateKeyValue(ctx, plan.Cooldowns); err != nil {
		return fmt.Errorf("create bucket %s: %w", plan.Cooldowns.Bucket, err)
	}
	return nil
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

func openStream(ctx context.Context, js jetstream.JetStream, names Names) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, names.Stream())
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, fmt.Errorf("the NATS server has no JetStream for this account (start it with -js): %w", err)
	case err != nil:
		return nil, fmt.Errorf("open stream %s: %w", names.Stream(), err)
	}
	config := stream.CachedInfo().Config
	if format, _ := strconv.Atoi(config.Metadata[formatKey]); format > events.FormatVersion {
		return nil, fmt.Errorf("stream %s is in format %d (this is format %d): it was %w", config.Name, format, events.FormatVersion, events.ErrNewerFormat)
	}
	return stream, nil
}
