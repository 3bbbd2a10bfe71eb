package journal

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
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

// Unread reports whether a reader has yet to read one of a session's messages up to the position last.
func (j *Journal) Unread(ctx context.Context, r Reader, session string, last uint64) (bool, error) {
	if r.Done >= last {
		return false, nil
	}
	if len(r.Filters) == 0 {
		return true, nil
	}
	subjects := []string{j.names.Stop(session)}
	for _, kind := range []events.Kind{events.KindInput, events.KindChunk, events.KindRetry, events.KindOutcome} {
		subjects = append(subjects, j.names.Subject(session, kind))
	}
	for _, subject := range subjects {
		if !r.reads(subject) {
			continue
		}
		if next, err := j.nextOn(ctx, subject, r.Done); err != nil || next.Position != 0 && next.Position <= last {
			return true, err
		}
	}
	return false, nil
}

func (r Reader) reads(subject string) bool {
	tokens := strings.Split(subject, ".")
filters:
	for _, filter := range r.Filters {
		wanted := strings.Split(filter, ".")
		for i, want := range wanted {
			if i == len(tokens) || want != ">" && want != "*" && want != tokens[i] {
				continue filters
			}
		}
		if len(wanted) == len(tokens) || wanted[len(wanted)-1] == ">" {
			return true
		}
	}
	return false
}
