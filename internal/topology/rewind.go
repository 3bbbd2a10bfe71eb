package topology

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
)

// DataLoss begins every message about it, so that one alert can match them all.
const DataLoss = "THE NATS STORE HAS LOST DATA"

// PastEnd reports whether a consumer has delivered messages beyond the stream's last. The store
// has then lost its end, and the consumer would skip the new messages that get those sequences.
func PastEnd(ctx context.Context, conn *natsconn.Conn, consumer *jetstream.ConsumerInfo) (bool, error) {
	stream, err := conn.StreamInfo(ctx, consumer.Stream)
	if err != nil {
		return false, err
	}
	// A replica gets what it lost from the others, and a deposed leader's answer may be stale.
	return stream.Config.Replicas <= 1 && consumer.Delivered.Stream > stream.State.LastSeq, nil
}

// Rewind creates a durable consumer again. It then delivers the whole
// stream, which is safe: a service decides from the session's state.
func Rewind(ctx context.Context, stream jetstream.Stream, consumer *jetstream.ConsumerInfo) error {
	if err := stream.DeleteConsumer(ctx, consumer.Name); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	_, err := stream.CreateOrUpdateConsumer(ctx, consumer.Config)
	return err
}
