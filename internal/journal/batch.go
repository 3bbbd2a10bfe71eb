package journal

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/events"
)

// PublishBatch stores messages, all or none, in a stream other than the log's, and returns the
// stream sequence of the last. It tries once. Its errors include ErrConflict and ErrFull.
func (j *Journal) PublishBatch(ctx context.Context, msgs []*nats.Msg) (last uint64, err error) {
	id := []string{events.NewID()[10:]}
	for i, msg := range msgs {
		markBatch(msg.Header, id, i+1, len(msgs))
	}
	for _, msg := range msgs[:len(msgs)-1] {
		if err := j.conn.PublishMsg(msg); err != nil {
			return 0, err
		}
	}
	ack, err := j.conn.JS.PublishMsg(ctx, msgs[len(msgs)-1])
	if err != nil {
		return 0, appendError(err)
	}
	return ack.Sequence, nil
}
