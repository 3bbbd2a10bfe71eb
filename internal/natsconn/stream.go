package natsconn

import (
	"context"
	"errors"
	"strings"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// scanBytes is how much a scan asks the server for at a time.
const scanBytes = 8 << 20

// OpenStream returns a handle on a stream, with its current state and configuration.
func (c *Conn) OpenStream(ctx context.Context, name string) (stream jetstream.Stream, err error) {
	err = c.RetryRequest(ctx, func(ctx context.Context) error {
		stream, err = c.JS.Stream(ctx, name)
		return err
	})
	return stream, err
}

// StreamInfo returns a stream's current state and configuration.
func (c *Conn) StreamInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := c.OpenStream(ctx, name) // a new handle, since Info on a shared one is a data race
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

// Scan calls visit for each message that config selects, in order, up to the stream's end at the time of the call.
// It stops early if visit returns false.
func (c *Conn) Scan(ctx context.Context, name string, config jetstream.OrderedConsumerConfig, visit func(jetstream.Msg, *jetstream.MsgMetadata) bool) error {
	stream, err := c.OpenStream(ctx, name)
	if err != nil {
		return err
	}
	end := stream.CachedInfo().State.LastSeq
	config.InactiveThreshold = MaxOutage
	consumer, err := stream.OrderedConsumer(ctx, config)
	if err != nil {
		return err
	}
	defer func() {
		// An account may allow few consumers. If this fails, the consumer expires.
		_ = stream.DeleteConsumer(ctx, consumer.CachedInfo().Name)
	}()
	if consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(scanBytes), jetstream.WithMessagesErrOnMissingHeartbeat(false))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for last := (jetstream.SequencePair{}); last.Stream < end; {
		wait, cancel := context.WithTimeout(ctx, ReplyTimeout)
		msg, err := messages.Next(jetstream.NextContext(wait))
		cancel()
		if ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout)) {
			// What was still to come may have been removed meanwhile.
			if info, err := consumer.Info(ctx); err != nil || info.NumPending == 0 && info.Delivered.Consumer <= last.Consumer {
				return err
			}
			continue
		}
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		last = meta.Sequence
		if last.Stream > end || !visit(msg, meta) || meta.NumPending == 0 {
			break
		}
	}
	return nil
}

// CountSubjects returns how many messages a stream's leader has on each subject that a filter matches.
// They come in one reply, so across a leaf link the filter must match no more than a few thousand.
func (c *Conn) CountSubjects(ctx context.Context, name, filter string) (counts map[string]uint64, err error) {
	err = c.RetrySlowRequest(ctx, func(ctx context.Context) error {
		stream, err := c.JS.Stream(ctx, name)
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil {
			counts = info.State.Subjects
		}
		return err
	})
	return counts, err
}

// EraseMessage removes a message, and has the server overwrite it on disk. A message that is already gone is no error.
// The server writes the message's whole block again, and the stream takes no writes meanwhile.
func (c *Conn) EraseMessage(ctx context.Context, stream string, sequence uint64) error {
	// nats.go's SecureDeleteMsg flattens the server's error to text, which Retry cannot classify.
	request, _ := json.Marshal(struct { // a number only
		Sequence uint64 `json:"seq"`
	}{sequence})
	return c.RetryRequest(ctx, func(ctx context.Context) error {
		msg, err := c.RequestWithContext(ctx, c.API("STREAM.MSG.DELETE."+stream), request)
		if err != nil {
			return err
		}
		var reply struct {
			Error *jetstream.APIError `json:"error"`
		}
		if err := json.Unmarshal(msg.Data, &reply); err != nil || reply.Error == nil {
			return err
		}
		if reply.Error.ErrorCode == codeSequenceNotFound || strings.Contains(reply.Error.Description, "no message found") {
			return nil
		}
		return reply.Error
	})
}
