package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// nats-server keeps a stream in block files. A purge or a plain delete only marks a
// message, and the block is compacted once more than half of it is unused, which may
// be never. A marked message cannot be erased later, and no request compacts a block.
// So the only sure way is a secure delete of each message, which rewrites its block.

// What a delete cannot reach.
const (
	untilCompacted   = ", in the server's block files, until more than half of each block is unused and the server compacts it"
	remainsPruned    = "the events and objects that an earlier prune purged" + untilCompacted
	remainsDiscarded = "objects that a NATS client or an earlier version of llmbus deleted" + untilCompacted
	remainsExpired   = "replayed copies that have expired, if there were any" + untilCompacted
	remainsInRaftLog = "recent messages, in each cluster node's Raft log, until the stream's next snapshot"
)

// message is a stored message of the session, without its body.
type message struct {
	journal.Record
	stream string
	size   int
	stored time.Time
}

// eraseMessages lists and erases until only the log's header and tombstone are left, in case
// more was stored meanwhile. Those two go last: the header shows a later run that no prune came
// between, and the tombstone keeps the id from being used again.
func (d *deleter) eraseMessages(ctx context.Context, hadTombstone bool) error {
	for first := true; ; first = false {
		names := d.j.Names()
		log, err := d.list(ctx, names.Stream(), names.Subject(d.id, events.KindAny), names.Stop(d.id))
		if err != nil {
			return err
		}
		if d.fenced && isNewLog(log) {
			return nil // another delete has finished, and the id is in use again
		}
		if first {
			d.noteLog(log, hadTombstone)
		}
		objects, err := d.listObjects(ctx, names.Objects(), d.objects)
		if err != nil {
			return err
		}
		replayed, err := d.listReplayed(ctx, log)
		if err != nil {
			return fmt.Errorf("find replayed copies: %w", err)
		}
		rest, last := splitLog(log)
		if others := slices.Concat(objects, replayed, rest); len(others) > 0 {
			if err := d.erase(ctx, others, len(last)); err != nil {
				return err
			}
			continue
		}
		if d.oneOfMany && len(last) == 1 && wasPurged(last, true) {
			return Purge(ctx, d.j, last[0].Subject, last[0].Position+1)
		}
		return d.erase(ctx, last, 0)
	}
}

// isNewLog reports whether a log has a header that no tombstone follows.
func isNewLog(log []message) bool {
	_, ends := splitLog(log)
	return len(ends) > 0 && ends[len(ends)-1].Type() == events.TypeHeader
}

func (d *deleter) erase(ctx context.Context, messages []message, toFollow int) error {
	total := d.erased + len(messages) + toFollow
	for _, m := range messages {
		if err := d.j.Conn().EraseMessage(ctx, m.stream, m.Position); err != nil {
			return fmt.Errorf("erase message %d of stream %s: %w", m.Position, m.stream, err)
		}
		d.erased++
		d.progress(d.erased, total)
	}
	return nil
}

// splitLog takes a log's header and tombstones apart from the rest. They are returned oldest first.
func splitLog(log []message) (rest, last []message) {
	for _, m := range log {
		if !m.Foreign() && (m.Type() == events.TypeHeader || m.Type() == events.TypePruned) {
			last = append(last, m)
		} else {
			rest = append(rest, m)
		}
	}
	slices.SortFunc(last, func(a, b message) int { return cmp.Compare(a.Position, b.Position) })
	return rest, last
}

// list returns the session's messages in a stream, in the cheapest order to erase them: largest first, then newest first.
// Blocks then become half unused soonest, so the server compacts them and each further erase writes less.
// It compacts no block on the erase of its oldest message.
func (d *deleter) list(ctx context.Context, stream string, filters ...string) (found []message, err error) {
	conn := d.j.Conn()
	err = conn.Retry(ctx, func() error {
		found = nil
		var onLeader uint64
		for _, filter := range filters {
			counts, err := conn.CountSubjects(ctx, stream, filter)
			if err != nil {
				return err
			}
			for _, count := range counts {
				onLeader += count
			}
		}
		if onLeader == 0 {
			return nil
		}
		config := jetstream.OrderedConsumerConfig{FilterSubjects: filters, HeadersOnly: true}
		err := conn.Scan(ctx, stream, config, func(msg jetstream.Msg, meta *jetstream.MsgMetadata) bool {
			size, _ := strconv.Atoi(msg.Headers().Get(nats.MsgSize)) // it only sets the order
			record := journal.Record{Subject: msg.Subject(), Position: meta.Sequence.Stream, Header: msg.Headers()}
			found = append(found, message{record, stream, size, meta.Timestamp})
			return true
		})
		if err == nil && uint64(len(found)) < onLeader {
			return natsconn.ErrUnavailable // the scan read a replica that is behind
		}
		return err
	})
	slices.SortFunc(found, func(a, b message) int { return cmp.Or(b.size-a.size, cmp.Compare(b.Position, a.Position)) })
	return found, err
}

// listObjects returns the chunks of the session's objects in a bucket, and then their descriptions.
func (d *deleter) listObjects(ctx context.Context, bucket string, known *objectList) ([]message, error) {
	if err := known.update(ctx, d.j.Conn(), bucket); err != nil {
		return nil, fmt.Errorf("list objects: %w", err)
	}
	objects := known.of(d.id)
	if slices.ContainsFunc(objects, func(object *jetstream.ObjectInfo) bool { return object.Deleted }) {
		d.mayRemain(remainsDiscarded)
	}
	chunkSubjects, descriptionSubjects := objectSubjects(bucket, d.id, objects)
	chunks, err := d.list(ctx, topology.ObjectStream(bucket), chunkSubjects...)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	descriptions, err := d.list(ctx, topology.ObjectStream(bucket), descriptionSubjects...)
	return append(chunks, descriptions...), err
}

// listReplayed returns the session's messages in the streams and the bucket that replays created on this server.
func (d *deleter) listReplayed(ctx context.Context, log []message) ([]message, error) {
	var replays []*jetstream.StreamInfo
	err := d.j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		replays = nil
		streams := d.j.Conn().JS.ListStreams(ctx)
		for info := range streams.Info() {
			if info.Config.Metadata[topology.ReplayOfKey] == string(d.j.Names().Namespace) && len(info.Config.Subjects) > 0 {
				replays = append(replays, info)
			}
		}
		return streams.Err()
	})
	if err != nil {
		return nil, err
	}
	found, err := d.listObjects(ctx, d.j.Names().ReplayObjects(), new(objectList))
	if err != nil {
		return nil, err
	}
	for _, replay := range replays {
		oldEnough := func(m message) bool { return time.Since(m.stored) > replay.Config.MaxAge }
		if replay.State.FirstSeq > 1 && replay.State.Msgs > 0 && slices.ContainsFunc(log, oldEnough) {
			d.mayRemain(remainsExpired)
		}
		prefix := strings.TrimSuffix(replay.Config.Subjects[0], ".*.*")
		copies, err := d.list(ctx, replay.Config.Name, prefix+"."+d.id+".*")
		if err != nil {
			return nil, err
		}
		found = append(found, copies...)
	}
	return found, nil
}

// noteLog reports what of the log is out of reach, before any of it is erased.
func (d *deleter) noteLog(log []message, hadTombstone bool) {
	if wasPurged(log, hadTombstone) {
		d.mayRemain(remainsPruned)
	}
	if len(log) > 0 && d.j.Stream().CachedInfo().Config.Replicas > 1 {
		d.mayRemain(remainsInRaftLog)
	}
}

// wasPurged reports whether a prune has removed part of a log: its header, or the chunks of a session that it could give no tombstone.
// In a log that had a tombstone and has its header, any gap is the work of an interrupted delete.
func wasPurged(log []message, hadTombstone bool) bool {
	if hadTombstone {
		return !slices.ContainsFunc(log, func(m message) bool { return m.Type() == events.TypeHeader })
	}
	present := map[uint64]bool{0: true}
	for _, m := range log {
		present[m.Position] = true
	}
	return slices.ContainsFunc(log, func(m message) bool { return !m.Foreign() && !present[m.Previous()] })
}

func (d *deleter) mayRemain(what string) {
	onDisk := d.j.Stream().CachedInfo().Config.Storage == jetstream.FileStorage
	if onDisk && !slices.Contains(d.report.MayRemain, what) {
		d.report.MayRemain = append(d.report.MayRemain, what)
	}
}
