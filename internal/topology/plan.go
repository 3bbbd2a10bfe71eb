package topology

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"math"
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

// closingReserve is how much the stream takes beyond Storage.MaxBytes. New input is held to the limit
// before it is sent, so this is left for the events that end calls, should a burst outrun the quotas.
const closingReserve = 64 << 20

// unreachableCount, as a limit for each subject, makes the server use blocks of 4 MiB in place
// of 8 for a stream with no size. Erasing or reading an old message costs a whole block.
const unreachableCount = 1 << 40

// Keys of the metadata on streams and consumers.
const (
	// FormatKey holds the format of a log's stream.
	FormatKey = "llmbus.format"
	// SyncedKey, on a recorder's consumer, holds the position up to which its files are safe on disk.
	SyncedKey = "llmbus.synced"
	// ReplayOfKey, on a stream that a replay created, names the namespace that was replayed.
	ReplayOfKey = "llmbus.replayOf"
	// limitKey holds Storage.MaxBytes, or -1 for none. The stream's own size differs from it.
	limitKey = "llmbus.maxBytes"
	// planKey holds the digest of the last plan that was applied in full.
	planKey = "llmbus.plan"
)

// Storage says where and how a namespace is stored. A zero field keeps what is there, or the default.
type Storage struct {
	Domain   string // the JetStream domain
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
	Books     jetstream.StreamConfig      `json:"books"`
}

// NewPlan describes a namespace.
func NewPlan(names Names, storage Storage) Plan {
	medium := jetstream.FileStorage
	if storage.InMemory {
		medium = jetstream.MemoryStorage
	}
	replicas := cmp.Or(storage.Replicas, 1)
	logs := names.Subject("*", events.KindAny)
	limit, size := int64(-1), int64(-1)
	if storage.MaxBytes > 0 {
		limit = storage.MaxBytes
		size = limit + min(closingReserve, math.MaxInt64-limit)
	}
	plan := Plan{
		Stream: jetstream.StreamConfig{
			Name: names.Stream(), Subjects: []string{logs, names.Stop("*"), names.Claims("*")},
			Storage: medium, Replicas: replicas,
			// A full stream refuses what is new. It never drops what is old.
			MaxBytes: size, Discard: jetstream.DiscardNew, MaxMsgsPerSubject: unreachableCount,
			AllowAtomicPublish: true,
			// A node of nats-server 2.15.3 that is killed can fail to truncate a compressed block, and then cannot read it.
			Compression: jetstream.NoCompression,
			// Reads go to the leader, but across a leaf link only a direct get can carry a large message.
			AllowDirect: true,
			RePublish:   &jetstream.RePublish{Source: logs, Destination: names.Live("{{wildcard(1)}}")},
			Metadata:    map[string]string{FormatKey: strconv.Itoa(events.FormatVersion), limitKey: strconv.FormatInt(limit, 10)},
		},
		Objects:   jetstream.ObjectStoreConfig{Bucket: names.Objects(), Storage: medium, Replicas: replicas},
		Cooldowns: jetstream.KeyValueConfig{Bucket: names.Cooldowns(), Storage: medium, Replicas: replicas},
		Replies:   jetstream.KeyValueConfig{Bucket: names.Replies(), Storage: medium, Replicas: replicas, TTL: replyLifetime},
		// Like a bucket, but several records can be replaced at once, and only the leader answers a read.
		Books: jetstream.StreamConfig{
			Name: names.Books(), Subjects: []string{names.Account(">")}, Storage: medium, Replicas: replicas,
			MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowAtomicPublish: true,
		},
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

// LimitOf returns the Storage.MaxBytes that a log's stream was provisioned with, or -1 for none.
func LimitOf(config jetstream.StreamConfig) int64 {
	if limit, err := strconv.ParseInt(config.Metadata[limitKey], 10, 64); err == nil {
		return limit
	}
	return config.MaxBytes // format 1 had no reserve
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
