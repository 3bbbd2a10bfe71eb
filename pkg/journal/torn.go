package journal

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// DropTornWrite removes a write whose last message never reached the stream,
// and returns how many messages that was. Its writer was never told that it was
// stored. A whole write always stays. Call it only while nobody can write.
func DropTornWrite(ctx context.Context, nc *nats.Conn, name string) (int, error) {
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
	// The walk starts at the very last position, so an end that was purged does not make its write look torn.
	last := stream.CachedInfo().State.LastSeq
	kept := last
	for ; kept > 0; kept-- {
		msg, err := stream.GetMsg(ctx, kept)
		if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && msg.Header.Get(headerMore) == "" {
			break
		} else if err != nil {
			return 0, err
		}
	}
	// Oldest first, so that a second crash leaves the rest to be found the same way.
	for position := kept + 1; position <= last; position++ {
		if err := stream.DeleteMsg(ctx, position); err != nil {
			return 0, err
		}
	}
	return int(last - kept), nil
}
