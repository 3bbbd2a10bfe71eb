package recorder

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// A server that starts on a damaged store or an older backup carries on without what is
// missing, and may give its positions to new messages. The files are then the only copy.

// removed is how many messages have left the stream in its life.
func removed(info *jetstream.StreamInfo) uint64 { return info.State.LastSeq - info.State.Msgs }

// checkStream compares the stream with the checkpoint, and reports whether
// it must be recorded from its start. It needs the saving lock, and a closed consumer.
func (r *recorder) checkStream(ctx context.Context) (restart bool, err error) {
	r.mu.Lock()
	r.flushAll()
	at, entries := r.checkpoint(), slices.Clone(r.index.byAge)
	r.mu.Unlock()
	var sample journal.Record
	if at.Sample != 0 {
		// This read also outwaits a deposed leader, whose state would look like a loss.
		sample, err = r.j.Record(ctx, at.Sample)
		if err != nil && !errors.Is(err, journal.ErrUnreadable) {
			return false, err
		}
	}
	info, err := r.j.StreamInfo(ctx)
	if err != nil {
		return false, err
	}
	reused := sample.Position != 0 && crc32.Checksum(sample.Body, castagnoli) != at.SampleSum
	if info.Created.UnixNano() != at.Stream || info.State.LastSeq < at.Position || reused {
		if at.Position > 0 {
			r.j.Logger().Error(topology.DataLoss + ", or the stream was replaced or restored. The session files are kept, and the stream is recorded from its start")
		}
		r.restart(checkpoint{Stream: info.Created.UnixNano(), Removed: removed(info)})
		return true, nil
	}
	if removed(info) > at.Removed {
		return false, r.findLosses(ctx, entries)
	}
	return false, nil
}

func (r *recorder) restart(at checkpoint) {
	r.lockWithoutRepairs("")
	defer r.mu.Unlock()
	for id := range r.buffers {
		r.releaseSession(id)
	}
	for _, e := range slices.Clone(r.index.byAge) {
		detached := *e
		detached.detach()
		r.index.put(detached)
	}
	r.at, r.latest, r.synced = at, journal.Record{}, 0
}

// findLosses has every session repaired of which the stream holds fewer messages than were recorded.
func (r *recorder) findLosses(ctx context.Context, entries []*entry) error {
	counts, err := retention.Count(ctx, r.j, r.j.Names().Subject("*", events.KindAny))
	if err != nil {
		return err
	}
	var damaged []string
	for _, e := range entries {
		count := counts[e.ID]
		if e.Last == 0 || e.Tombstone != 0 || count >= max(e.Messages, 1) {
			continue
		}
		if count > 0 {
			if last, err := r.j.Last(ctx, e.ID, e.Last); err == nil && last.Type() == events.TypePruned {
				continue
			}
		}
		damaged = append(damaged, e.ID)
	}
	if len(damaged) == 0 {
		return nil
	}
	r.j.Logger().Error(topology.DataLoss+", unless these sessions were deleted while this recorder was away. Their files are kept",
		"sessions", len(damaged), "ids", damaged[:min(len(damaged), 20)], "dir", r.files.root)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range damaged {
		r.releaseSession(id)
		if e := r.index.get(id); e.Last != 0 {
			e.Messages = counts[id]
			r.index.put(e)
			r.markBehind(id, e.Last)
		}
	}
	return nil
}
