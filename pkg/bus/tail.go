package bus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// Tail yields events as they are stored, until ctx ends or there is an error.
// source is a session, which is followed from its start and need not exist yet,
// or a subject filter such as "llmbus.*.retry", which is followed from now on.
func (c *Client) Tail(ctx context.Context, source string) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		open := c.tailSession
		if strings.Contains(source, ".") {
			open = c.tailSubject
		}
		next, stop, err := open(ctx, source)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		defer stop()
		for {
			r, err := next(ctx)
			if errors.Is(err, journal.ErrQuiet) {
				continue
			}
			if err == nil && r.Foreign() {
				c.j.SetAside(r, journal.ErrForeign)
				continue
			}
			var e events.Event
			if err == nil {
				e, err = c.j.Decode(ctx, r)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

type nextRecord func(context.Context) (journal.Record, error)

func (c *Client) tailSession(_ context.Context, id string) (nextRecord, func(), error) {
	if err := events.ValidateID("session", id); err != nil {
		return nil, nil, invalid(err)
	}
	follower, err := c.j.Follow(id)
	return follower.Next, follower.Close, err
}

func (c *Client) tailSubject(ctx context.Context, filter string) (nextRecord, func(), error) {
	if err := c.j.Names().ValidateFilter(filter); err != nil {
		return nil, nil, invalid(err)
	}
	consumer, err := c.j.Stream().OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{FilterSubjects: []string{filter}, DeliverPolicy: jetstream.DeliverNewPolicy})
	if err != nil {
		return nil, nil, fmt.Errorf("follow %s: %w", filter, err)
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(8<<20), jetstream.WithMessagesErrOnMissingHeartbeat(false))
	if err != nil {
		return nil, nil, fmt.Errorf("follow %s: %w", filter, err)
	}
	return func(ctx context.Context) (journal.Record, error) {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return journal.Record{}, err
		}
		return journal.RecordOf(msg)
	}, messages.Stop, nil
}
