package journal

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// DropTornBatch removes an atomic batch whose end never reached the stream, and
// returns how many messages that was. Such a batch was neither acknowledged nor
// delivered. Call it only while nobody can write.
func DropTornBatch(ctx context.Context, nc *nats.Conn, name string) (int, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return 0, err
	}
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	// The walk starts at the very last position, so a commit that was purged does not make its batch look torn.
	last := stream.CachedInfo().State.LastSeq
	kept, batch := last, ""
	for ; kept > 0; kept-- {
		msg, err := stream.GetMsg(ctx, kept)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		} else if err != nil {
			return 0, err
		}
		id := msg.Header.Get(headerBatchID)
		if id == "" || msg.Header.Get(headerBatchCommit) != "" || batch != "" && id != batch {
			break
		}
		batch = id
	}
	// Oldest first, so that a second crash leaves the rest to be found the same way.
	for position := kept + 1; position <= last; position++ {
		if err := stream.DeleteMsg(ctx, position); err != nil {
			return 0, err
		}
	}
	return int(last - kept), nil
}
