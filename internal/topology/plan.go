package topology

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
)

// Lease is how long work stays with a service that has gone silent.
const Lease = 6 * time.Second

// replyLifetime is how long a tool may take before a gateway client's loop needs a named session.
const replyLifetime = 7 * 24 * time.Hour

// Keys of the metadata on streams and consumers.
const (
	// FormatKey holds the format of a log's stream.
	FormatKey = "llmbus.format"
	// SyncedKey, on a recorder's consumer, holds the position up to which its files are safe on disk.
	SyncedKey = "llmbus.synced"
	// ReplayOfKey, on a stream that a replay created, names the namespace that was replayed.
	ReplayOfKey = "llmbus.replayOf"
	// planKey holds the digest of the last plan that was applied in full.
	planKey = "llmbus.plan"
)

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
	Replies   jetstream.KeyValueConfig    `json:"replies"`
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
			Metadata:    map[string]string{FormatKey: strconv.Itoa(events.FormatVersion)},
		},
		Objects:   jetstream.ObjectStoreConfig{Bucket: names.Objects(), Storage: medium, Replicas: replicas},
		Cooldowns: jetstream.KeyValueConfig{Bucket: names.Cooldowns(), Storage: medium, Replicas: replicas},
		Replies:   jetstream.KeyValueConfig{Bucket: names.Replies(), Storage: medium, Replicas: replicas, TTL: replyLifetime},
	}
	for _, c := range names.Consumers() {
		plan.Consumers = append(plan.Consumers, c.Config())
	}
	return plan
}

// Config describes the consumer to the server.
func (c Consumer) Config() jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: c.Name, FilterSubject: c.Filter,
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: Lease,
		// Running attempts and waiting retries are unacknowledged, and must not starve new work.
		MaxAckPending: -1,
	}
	if c.Name == "" {
		config.DeliverPolicy, config.MemoryStorage, config.InactiveThreshold = jetstream.DeliverLastPolicy, true, 2*natsconn.MaxOutage
	}
	return config
}

// over fills in what s leaves open from the stream that is there.
func (s Storage) over(existing jetstream.StreamConfig) Storage {
	s.Replicas, s.MaxBytes = cmp.Or(s.Replicas, existing.Replicas), cmp.Or(s.MaxBytes, LimitOf(existing))
	s.InMemory = existing.Storage == jetstream.MemoryStorage
	return s
}

func (p Plan) digest() string {
	text, _ := json.Marshal(p) // configurations that the client library sends as JSON
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

// RecorderConsumer describes the consumer of an archive that is on disk up to
// the position synced. It takes no acknowledgements, which would cost more than
// the files do: the recorder notices a lost delivery, and starts it afresh.
func (n Names) RecorderConsumer(archive string, start, synced uint64) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{
		Durable: n.Recorder(archive), AckPolicy: jetstream.AckNonePolicy,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start,
		Metadata: map[string]string{SyncedKey: strconv.FormatUint(synced, 10)},
	}
}
