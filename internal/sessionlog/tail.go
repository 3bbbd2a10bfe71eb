package sessionlog

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// pullBytes is how much a follower of a subject asks the server for at a time.
const pullBytes = 8 << 20

// Live is an event that has just been stored.
type Live struct {
	events.Event
	// More says that the next has arrived too, so a flush can wait for it.
	More bool
}

// Follow yields a session's events after a position as they are stored, until ctx ends or there is an error.
func Follow(ctx context.Context, j *journal.Journal, id string, after uint64) iter.Seq2[Live, error] {
	return func(yield func(Live, error) bool) {
		follower, err := j.Follow(id)
		if err != nil {
			yield(Live{}, err)
			return
		}
		defer follower.Close()
		follower.Seek(after, false)
		for {
			r, err := follower.Next(ctx)
			if !errors.Is(err, journal.ErrQuiet) && !yieldRecord(ctx, j, r, err, follower.Buffered(), yield) {
				return
			}
		}
	}
}

// FollowSubject is Follow for every session that a subject filter matches, from now on.
func FollowSubject(ctx context.Context, j *journal.Journal, filter string) iter.Seq2[Live, error] {
	return func(yield func(Live, error) bool) {
		consumer, err := j.Stream().OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{FilterSubjects: []string{filter}, DeliverPolicy: jetstream.DeliverNewPolicy})
		var messages jetstream.MessagesContext
		if err == nil {
			messages, err = consumer.Messages(jetstream.PullMaxBytes(pullBytes), jetstream.WithMessagesErrOnMissingHeartbeat(false))
		}
		if err != nil {
			yield(Live{}, fmt.Errorf("follow %s: %w", filter, err))
			return
		}
		defer messages.Stop()
		var writes journal.WholeWrites
		for {
			var r journal.Record
			msg, err := messages.Next(jetstream.NextContext(ctx))
			if err == nil {
				r, _, err = journal.RecordOf(msg)
			}
			whole := writes.Add(r)
			if whole == nil {
				whole, err = writes.Settle(ctx, j)
			}
			if err != nil {
				yield(Live{}, err)
				return
			}
			for _, r := range whole {
				if !yieldRecord(ctx, j, r, nil, false, yield) {
					return
				}
			}
		}
	}
}

// yieldRecord yields a record's event, or err if that is set, and reports whether to go on.
func yieldRecord(ctx context.Context, j *journal.Journal, r journal.Record, err error, more bool, yield func(Live, error) bool) bool {
	var e events.Event
	if err == nil {
		e, err = j.Decode(ctx, r)
	}
	if errors.Is(err, journal.ErrForeign) {
		j.SetAside(r, err)
		return true
	}
	return yield(Live{e, more}, err) && err == nil
}
