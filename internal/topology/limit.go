package topology

import (
	"maps"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// limitKey is the stream's metadata that holds the limit as it was set, while it is lifted.
const limitKey = "llmbus.maxBytes"

// LimitOf returns a stream's limit as it was set.
func LimitOf(config jetstream.StreamConfig) int64 {
	if limit, err := strconv.ParseInt(config.Metadata[limitKey], 10, 64); err == nil {
		return limit
	}
	return config.MaxBytes
}

// WithLimit sets a stream's limit, lifted to atLeast if that is more.
func WithLimit(config jetstream.StreamConfig, limit, atLeast int64) jetstream.StreamConfig {
	config.MaxBytes, config.Metadata = limit, maps.Collect(maps.All(config.Metadata))
	delete(config.Metadata, limitKey)
	if limit > 0 && atLeast > limit {
		config.MaxBytes, config.Metadata[limitKey] = atLeast, strconv.FormatInt(limit, 10)
	}
	return config
}
