package bus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/events"
)

// makeRoom is for a server that takes not even a tombstone. It drops chunks that
// are safe in a file. Should their session go on after all, history needs none
// of them, and readers turn to the file.
func (p *pruning) makeRoom(ctx context.Context, due []*control.Holding, full error) error {
	before, err := retention.StoredBytes(ctx, p.j)
	for _, h := range due {
		if err != nil || p.kept[h.Session] {
			continue
		}
		if err = retention.Purge(ctx, p.j, p.j.Names().Subject(h.Session, events.KindChunk), h.Last); err != nil {
			return err
		}
		if after, err := retention.StoredBytes(ctx, p.j); err != nil || after < before {
			return err
		}
	}
	return errors.Join(err, full)
}

// purge removes the events behind the sessions' tombstones. The start of the
// stream goes in one step, which also frees its disk at once; the rest goes session by session.
func (p *pruning) purge(ctx context.Context, going []*control.Holding) error {
	if len(going) == 0 {
		return nil
	}
	horizon, err := p.clearStart(ctx, going)
	if err == nil {
		horizon, err = retention.PurgeStart(ctx, p.j, horizon)
	}
	if err != nil {
		return err
	}
	return each(ctx, going, purgesAtOnce, func(ctx context.Context, h *control.Holding) error {
		if h.Last == 0 || h.Last >= horizon {
			// The server reads every message of a block up to the bound, other sessions' too.
			before := cmp.Or(p.ends[h.Session], h.Tombstone)
			if err := retention.Purge(ctx, p.j, p.j.Names().Subject(h.Session, events.KindAny), before); err != nil {
				return err
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.report.Purged++
		p.watch(p.report.Purged, p.total)
		return nil
	})
}

// clearStart returns a position before which nothing has to stay. The tombstones
// of earlier prunes must, so it first stores them again further on, where that is the quicker way.
func (p *pruning) clearStart(ctx context.Context, going []*control.Holding) (uint64, error) {
	horizon := p.known + 1
	for id, h := range p.sessions {
		if p.kept[id] || h.Tombstone == 0 && h.Last != 0 {
			horizon = min(horizon, h.First)
		}
	}
	inTheWay := slices.DeleteFunc(slices.Collect(maps.Values(p.sessions)), func(h *control.Holding) bool {
		return h.Tombstone == 0 || h.Tombstone >= horizon
	})
	gain := 0
	for _, h := range going {
		if h.Last < horizon {
			gain += tombstonesPerPurge
		}
	}
	room, err := retention.AccountRoom(ctx, p.j)
	if err != nil {
		return 0, err
	}
	if len(inTheWay) < gain && int64(len(inTheWay)) < room/tombstoneBytes {
		err := each(ctx, inTheWay, tombstonesAtOnce, func(ctx context.Context, h *control.Holding) error {
			moved, _, err := p.j.AppendTombstone(ctx, h.Session, h.Tombstone, h.Length)
			h.Tombstone = max(h.Tombstone, moved)
			return err
		})
		if err != nil && !errors.Is(err, journal.ErrFull) {
			return 0, err
		}
	}
	for _, h := range inTheWay {
		horizon = min(horizon, h.Tombstone)
	}
	return horizon, nil
}

// purgeBelongings removes the stop requests and objects of every session whose events are gone.
func (p *pruning) purgeBelongings(ctx context.Context) error {
	gone := func(id string) bool { return p.sessions[id] != nil && p.sessions[id].Tombstone != 0 && !p.kept[id] }
	stops, err := retention.Count(ctx, p.j, p.j.Names().Stop("*"))
	if err != nil {
		return err
	}
	last, err := p.j.LastPosition(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(stops, func(id string, _ uint64) bool { return !gone(id) })
	err = each(ctx, slices.Collect(maps.Keys(stops)), purgesAtOnce, func(ctx context.Context, id string) error {
		return retention.Purge(ctx, p.j, p.j.Names().Stop(id), last+1)
	})
	if err == nil {
		_, err = retention.PurgeObjects(ctx, p.j, gone)
	}
	return err
}
