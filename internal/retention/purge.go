package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	purgesAtOnce = 2
	// About this many tombstones can be stored again in the time of one session's own purge.
	tombstonesPerPurge = 8
)

// Purge removes the log's messages on a subject, or on all if that is empty, that come before a position.
func Purge(ctx context.Context, j *journal.Journal, subject string, before uint64) error {
	if before <= 1 {
		return nil // the server would take 0 for no bound at all
	}
	return j.Conn().RetrySlowRequest(ctx, func(ctx context.Context) error {
		return j.Stream().Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(before))
	})
}

// purgeEvents removes the events behind the sessions' tombstones. The start of the
// stream goes in one purge, which also frees its disk at once; the rest goes session by session.
func (p *pruner) purgeEvents(ctx context.Context, sessions []*control.FileStatus) error {
	if len(sessions) == 0 {
		return nil
	}
	start, err := p.moveTombstones(ctx, sessions)
	if err == nil {
		start, err = p.purgeStart(ctx, start)
	}
	if err != nil {
		return err
	}
	return forEach(ctx, sessions, purgesAtOnce, func(ctx context.Context, s *control.FileStatus) error {
		if s.Last == 0 || s.Last >= start {
			// The server reads every message of a block up to the bound, so a tight bound is faster.
			before := cmp.Or(p.ends[s.Session], s.Tombstone)
			if err := Purge(ctx, p.j, p.j.Names().Subject(s.Session, events.KindAny), before); err != nil {
				return err
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.report.Purged++
		p.progress(p.report.Purged, p.total)
		return nil
	})
}

// moveTombstones returns the position of the first message that has to stay. Tombstones must,
// so it first stores the early ones again at the stream's end, if that is quicker than purging around them.
func (p *pruner) moveTombstones(ctx context.Context, purging []*control.FileStatus) (start uint64, err error) {
	start = p.known + 1
	for id, s := range p.sessions {
		if p.kept[id] || s.Tombstone == 0 && s.Last != 0 {
			start = min(start, s.First)
		}
	}
	early := slices.DeleteFunc(slices.Collect(maps.Values(p.sessions)), func(s *control.FileStatus) bool {
		return s.Tombstone == 0 || s.Tombstone >= start
	})
	worthMoving := 0
	for _, s := range purging {
		if s.Last < start {
			worthMoving += tombstonesPerPurge
		}
	}
	fit, err := p.tombstonesThatFit(ctx)
	if err != nil {
		return 0, err
	}
	if len(early) < min(worthMoving, fit) {
		err := forEach(ctx, early, tombstonesAtOnce, func(ctx context.Context, s *control.FileStatus) error {
			moved, _, err := p.j.AppendTombstone(ctx, s.Session, s.Tombstone, s.Length)
			s.Tombstone = max(s.Tombstone, moved)
			return err
		})
		if err != nil && !errors.Is(err, journal.ErrFull) {
			return 0, err
		}
	}
	for _, s := range early {
		start = min(start, s.Tombstone)
	}
	return start, nil
}

// purgeStart removes everything before a position, but stops at the first
// message that is no session's, such as a replay's claim. It returns where it stopped.
func (p *pruner) purgeStart(ctx context.Context, before uint64) (uint64, error) {
	names := p.j.Names()
	for _, filter := range p.j.Stream().CachedInfo().Config.Subjects {
		if filter == names.Subject("*", events.KindAny) || filter == names.Stop("*") {
			continue
		}
		first, err := p.j.NextOn(ctx, filter, 0)
		if err != nil {
			return 0, err
		}
		if first.Position != 0 {
			before = min(before, first.Position)
		}
	}
	return before, Purge(ctx, p.j, "", before)
}

// purgeChunks frees space on a server that takes not even a tombstone, by dropping one session's chunks,
// which are safe in its file. Should that session go on after all, its history needs none of them.
func (p *pruner) purgeChunks(ctx context.Context, due []*control.FileStatus) (freed bool, err error) {
	before, err := StoredBytes(ctx, p.j)
	if err != nil {
		return false, err
	}
	for _, s := range due {
		if p.kept[s.Session] {
			continue
		}
		if err := Purge(ctx, p.j, p.j.Names().Subject(s.Session, events.KindChunk), s.Last); err != nil {
			return false, err
		}
		if after, err := StoredBytes(ctx, p.j); err != nil || after < before {
			return err == nil, err
		}
	}
	return false, nil
}

func (p *pruner) isPurged(id string) bool {
	return p.sessions[id] != nil && p.sessions[id].Tombstone != 0 && !p.kept[id]
}

// purgeStops removes the cancels and deadlines of every session whose events are gone.
func (p *pruner) purgeStops(ctx context.Context) error {
	stops, err := Count(ctx, p.j, p.j.Names().Stop("*"))
	if err != nil {
		return err
	}
	last, err := p.j.LastPosition(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(stops, func(id string, _ uint64) bool { return !p.isPurged(id) })
	return forEach(ctx, slices.Collect(maps.Keys(stops)), purgesAtOnce, func(ctx context.Context, id string) error {
		return Purge(ctx, p.j, p.j.Names().Stop(id), last+1)
	})
}

// purgeObjects removes the objects of every session whose events are gone.
// The store's own Delete would first write a marker, which needs space and keeps the name for ever.
func (p *pruner) purgeObjects(ctx context.Context) error {
	conn, bucket := p.j.Conn(), p.j.Names().Objects()
	var objects objectList
	if err := objects.update(ctx, conn, bucket); err != nil {
		return fmt.Errorf("list objects: %w", err)
	}
	stream, err := conn.OpenStream(ctx, topology.ObjectStream(bucket))
	if err != nil {
		return err
	}
	for id := range objects.bySession {
		if !p.isPurged(id) {
			continue
		}
		chunks, descriptions := objectSubjects(bucket, id, objects.of(id))
		for _, subject := range append(chunks, descriptions...) {
			purge := func(ctx context.Context) error { return stream.Purge(ctx, jetstream.WithPurgeSubject(subject)) }
			if err := conn.RetrySlowRequest(ctx, purge); err != nil {
				return fmt.Errorf("remove objects: %w", err)
			}
		}
	}
	return nil
}
