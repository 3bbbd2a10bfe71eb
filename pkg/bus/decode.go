package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer/publish"
)

// DecodeMsg returns the event in a message that your own consumer of the log's stream got, with
// its data fetched from the object store if it was too large to travel. For a message that
// llmbus did not append, or whose headers and body disagree, the error is ErrForeign.
func (c *Client) DecodeMsg(ctx context.Context, msg jetstream.Msg) (events.Event, error) {
	record, _, err := journal.RecordOf(msg)
	if err != nil {
		return events.Event{}, err
	}
	return c.j.Decode(ctx, record)
}

// Decode is DecodeMsg for a message's body alone, which may be live or replayed. It cannot tell a foreign message.
func (c *Client) Decode(ctx context.Context, body []byte) (e events.Event, err error) {
	envelope, err := c.j.Envelope(ctx, body)
	if err == nil {
		e, err = envelope.Open()
	} else if errors.Is(err, journal.ErrUnreadable) {
		// A replayed event's large data has a store of its own.
		if replayed, err := publish.Decode(ctx, c.j.Conn().JS, body); err == nil {
			return replayed, nil
		}
	}
	if err != nil {
		return e, fmt.Errorf("decode event: %w", err)
	}
	return e, nil
}
