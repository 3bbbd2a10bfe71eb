package retention

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// Reader is a durable consumer of the log: a service's, an archive's or a user's.
type Reader struct {
	Name    string
	Archive string   // the archive's id, if it is a recorder's
	Filters []string // empty: every subject
	// Done is the position up to which it has no more use for the stream's messages.
	Done uint64
}

// Readers lists the stream's durable consumers.
func Readers(ctx context.Context, j *journal.Journal) (readers []Reader, err error) {
	last, err := j.LastPosition(ctx)
	if err != nil {
		return nil, err
	}
	err = j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		readers = nil
		var infos []*jetstream.ConsumerInfo
		list := j.Stream().ListConsumers(ctx)
		for info := range list.Info() {
			if info.Config.Durable != "" || info.Config.InactiveThreshold == 0 {
				infos = append(infos, info)
			}
		}
		for _, info := range infos {
			readers = append(readers, readerOf(ctx, j, info, last))
		}
		return list.Err()
	})
	if err != nil {
		return nil, fmt.Errorf("list the consumers of %s: %w", j.Names().Stream(), err)
	}
	return readers, nil
}

func readerOf(ctx context.Context, j *journal.Journal, info *jetstream.ConsumerInfo, last uint64) Reader {
	r := Reader{Name: info.Name, Filters: filtersOf(info), Done: info.AckFloor.Stream}
	if archive, ok := strings.CutPrefix(info.Name, j.Names().Recorder("")); ok && info.Config.Metadata[topology.SyncedKey] != "" {
		r.Archive = archive
		r.Done, _ = strconv.ParseUint(info.Config.Metadata[topology.SyncedKey], 10, 64) // 0 spares everything
	} else if info.NumAckPending == 0 {
		if r.Done = max(r.Done, info.Delivered.Stream); nothingPending(ctx, j, info, last-min(last, countingLag), last) {
			r.Done = max(r.Done, last)
		}
	}
	return r
}

func filtersOf(info *jetstream.ConsumerInfo) []string {
	if filter := info.Config.FilterSubject; filter != "" {
		return []string{filter}
	}
	return info.Config.FilterSubjects
}

// countingLag is far more messages than a server's counts are behind. An idle consumer may be behind by the whole stream.
const countingLag = 20_000

// nothingPending reports whether a consumer is known to have delivered all its messages up to a position.
// The server counts a message as pending only some time after it has stored it, so those after counted are looked for.
func nothingPending(ctx context.Context, j *journal.Journal, info *jetstream.ConsumerInfo, counted, upTo uint64) bool {
	after, filters := max(info.Delivered.Stream, counted), filtersOf(info)
	if info.NumPending > 0 || after >= upTo {
		return info.NumPending == 0
	}
	if len(filters) == 0 {
		filters = []string{">"}
	}
	return !slices.ContainsFunc(filters, func(filter string) bool {
		found, _ := anyOn(ctx, j, filter, after, upTo)
		return found
	})
}

// Unread reports whether a reader has yet to read one of a session's messages up to the position last.
func Unread(ctx context.Context, j *journal.Journal, r Reader, session string, last uint64) (bool, error) {
	if r.Done >= last {
		return false, nil
	}
	if len(r.Filters) == 0 {
		return true, nil
	}
	subjects := []string{j.Names().Stop(session)}
	for _, kind := range []events.Kind{events.KindInput, events.KindChunk, events.KindRetry, events.KindOutcome} {
		subjects = append(subjects, j.Names().Subject(session, kind))
	}
	for _, subject := range subjects {
		if !r.reads(subject) {
			continue
		}
		if found, err := anyOn(ctx, j, subject, r.Done, last); found {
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

// anyOn reports whether the subjects have a message after one position and up to another. If it cannot tell, it says yes.
func anyOn(ctx context.Context, j *journal.Journal, subjects string, after, upTo uint64) (bool, error) {
	next, err := j.NextOn(ctx, subjects, after)
	return err != nil || next.Position != 0 && next.Position <= upTo, err
}
