package journal

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// syncedKey is the metadata in which a recorder's consumer says how far its files are safe on disk.
const syncedKey = "llmbus.synced"

// Recorder is the name of an archive's durable consumer.
func (n Names) Recorder(archive string) string { return n.Of("recorder-" + archive) }

// RecorderConsumer describes the consumer of an archive that is on disk up to
// the position synced. It takes no acknowledgements, which would cost more than
// the files do: the recorder notices a lost delivery, and starts it afresh.
func (n Names) RecorderConsumer(archive string, start, synced uint64) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{
		Durable: n.Recorder(archive), AckPolicy: jetstream.AckNonePolicy,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start,
		Metadata: map[string]string{syncedKey: strconv.FormatUint(synced, 10)},
	}
}

// Reader is a durable consumer of the log: a service's, an archive's or a user's.
type Reader struct {
	Name    string
	Archive string   // the archive's id, if it is a recorder's
	Filters []string // empty: every subject
	// Done is the position up to which it has no more use for the stream's messages.
	Done uint64
}

// Readers lists the stream's durable consumers.
func (j *Journal) Readers(ctx context.Context) (readers []Reader, err error) {
	last, err := j.LastPosition(ctx)
	if err != nil {
		return nil, err
	}
	err = j.ask(ctx, func(ctx context.Context) error {
		readers = nil
		list := j.stream.ListConsumers(ctx)
		for info := range list.Info() {
			if info.Config.Durable != "" || info.Config.InactiveThreshold == 0 {
				readers = append(readers, j.names.reader(info, last))
			}
		}
		return list.Err()
	})
	if err != nil {
		return nil, fmt.Errorf("list the consumers of %s: %w", j.names.Stream(), err)
	}
	return readers, nil
}

func (n Names) reader(info *jetstream.ConsumerInfo, last uint64) Reader {
	r := Reader{Name: info.Name, Filters: info.Config.FilterSubjects, Done: info.AckFloor.Stream}
	if filter := info.Config.FilterSubject; filter != "" {
		r.Filters = []string{filter}
	}
	if archive, ok := strings.CutPrefix(info.Name, n.Recorder("")); ok && info.Config.Metadata[syncedKey] != "" {
		r.Archive = archive
		r.Done, _ = strconv.ParseUint(info.Config.Metadata[syncedKey], 10, 64) // 0 spares everything
	} else if info.NumAckPending == 0 {
		if r.Done = max(r.Done, info.Delivered.Stream); info.NumPending == 0 {
			r.Done = max(r.Done, last)
		}
	}
	return r
}

// NextPosition returns the position of the stream's first message after the given one, or 0 if there is none.
func (j *Journal) NextPosition(ctx context.Context, after uint64) (uint64, error) {
	next, err := j.nextOn(ctx, ">", after)
	return next.Position, err
}

// Last returns a session's last event, which is a tombstone if it was pruned. Its errors include ErrNoSession.
func (j *Journal) Last(ctx context.Context, id string) (Record, error) {
	tip, _, err := j.tip(ctx, id, 0)
	if err == nil && tip.Position == 0 {
		err = fmt.Errorf("session %s: %w", id, ErrNoSession)
	}
	return tip, err
}

// StreamInfo returns the stream's state and configuration as they are now.
func (j *Journal) StreamInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	return j.streamInfo(ctx, j.names.Stream())
}

// streamInfo takes a handle of its own, since asking through a shared one would race.
func (j *Journal) streamInfo(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = j.ask(ctx, func(ctx context.Context) error {
		stream, err := j.js.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fmt.Errorf("stream %s: %w", name, ErrNotProvisioned)
	}
	return info, err
}
