package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

const (
	// Tombstones in flight together share their syncs.
	tombstonesAtOnce = 512
	purgesAtOnce     = 2
	// About this many tombstones can be stored again in the time of one session's own purge.
	tombstonesPerPurge = 8
)

// PruneReport says what a prune did.
type PruneReport struct {
	Pruned int `json:"pruned"` // sessions that became read-only
	Purged int `json:"purged"` // sessions whose events left the stream, which may have been pruned earlier
	// Spared counts the pruned sessions whose events stay for the consumers in WaitingFor. A later prune purges them.
	Spared     int      `json:"spared"`
	WaitingFor []string `json:"waitingFor,omitempty"`
	// Unrecorded counts the idle sessions that stay because a recorder could not write their files.
	Unrecorded int   `json:"unrecorded"`
	FreedBytes int64 `json:"freedBytes"`
}

// Prune drops from the stream every session that has had no event for olderThan,
// has no call under way, and is whole in a running recorder's archive. It can
// still be listed, read and forked, but takes no more events, and its id stays taken.
func (c *Client) Prune(ctx context.Context, olderThan time.Duration) (PruneReport, error) {
	if olderThan < 0 {
		return PruneReport{}, invalid(errors.New("the age to prune at cannot be negative"))
	}
	p := &pruning{j: c.j, sessions: map[string]*journal.Holding{}}
	before, err := c.j.StoredBytes(ctx)
	if err == nil {
		err = p.run(ctx, time.Now().Add(-olderThan))
	}
	if err != nil {
		return p.report, fmt.Errorf("prune: %w", err)
	}
	after, err := c.j.StoredBytes(ctx)
	p.report.FreedBytes = max(before-after, 0)
	return p.report, err
}

// pruning is one prune. It keeps no state between runs: each finds in the stream what is left to do.
type pruning struct {
	j *journal.Journal
	// sessions holds every session that began by the position known.
	sessions map[string]*journal.Holding
	known    uint64
	readers  []journal.Reader // those that may still need something

	mu     sync.Mutex
	report PruneReport
	// kept holds the sessions whose events are in the stream and stay there.
	kept map[string]bool
}

func (p *pruning) run(ctx context.Context, idleSince time.Time) error {
	if err := p.askArchives(ctx, idleSince); err != nil {
		return err
	}
	inputs, err := p.j.Count(ctx, p.j.Names().Subject("*", events.KindInput))
	if err != nil {
		return err
	}
	var due []*journal.Holding
	p.kept = map[string]bool{}
	for id, h := range p.sessions {
		switch {
		case inputs[id] == 0:
			delete(p.sessions, id) // it was deleted
		case h.Tombstone != 0 && inputs[id] == 1:
			h.Last = 0 // only its tombstone is left
		case h.Whole:
			due = append(due, h)
		default:
			if p.kept[id] = true; h.Idle {
				p.report.Unrecorded++
			}
		}
	}
	slices.SortFunc(due, func(a, b *journal.Holding) int { return cmp.Compare(a.First, b.First) })
	if err := each(ctx, due, purgesAtOnce, p.spare); err != nil {
		return err
	}
	for len(due) > 0 {
		if due, err = p.round(ctx, due); err != nil {
			return err
		}
	}
	slices.Sort(p.report.WaitingFor)
	return errors.Join(p.purgeBelongings(ctx), p.j.RestoreLimit(ctx))
}

// askArchives has each running recorder sync, and merges what they hold.
func (p *pruning) askArchives(ctx context.Context, idleSince time.Time) error {
	readers, err := p.j.Readers(ctx)
	if err != nil {
		return err
	}
	answered := false
	for _, reader := range readers {
		// The services have no use for a session with no call under way, whatever they have yet to acknowledge.
		if slices.ContainsFunc(p.j.Names().Consumers(), func(c journal.Consumer) bool { return c.Name == reader.Name }) {
			continue
		}
		if reader.Archive != "" {
			if err := p.askArchive(ctx, reader.Archive, idleSince); err == nil {
				answered = true
				continue
			} else if !errors.Is(err, ErrNotRunning) {
				return err
			}
		}
		p.readers = append(p.readers, reader)
	}
	if !answered {
		return fmt.Errorf("only what a recorder holds can go, and the recorder is %w: start `llmbus serve`", ErrNotRunning)
	}
	return nil
}

func (p *pruning) askArchive(ctx context.Context, archive string, idleSince time.Time) error {
	for request := (journal.HoldingsRequest{IdleSince: idleSince}); ; {
		page, err := journal.ListHoldings.Ask(ctx, p.j, archive, request)
		if err != nil {
			return err
		}
		for _, h := range page.Holdings {
			p.sessions[h.Session] = mergeHoldings(p.sessions[h.Session], &h)
		}
		if p.known == 0 || page.Known < p.known {
			p.known = page.Known
		}
		if request.After = page.Next; page.Next.ID == "" {
			return nil
		}
	}
}

// mergeHoldings lets a session go only if two archives agree on it, or one came too late to have it.
func mergeHoldings(a, b *journal.Holding) *journal.Holding {
	switch {
	case a == nil, a.Last == 0 && a.Tombstone != 0 && !a.Whole:
		return b
	case b.Last == 0 && b.Tombstone != 0 && !b.Whole:
		return a
	}
	a.Idle = a.Idle && b.Idle && a.Last == b.Last
	a.Whole = a.Whole && b.Whole && a.Idle
	return a
}

// spare keeps a session's events if a consumer has yet to read one.
func (p *pruning) spare(ctx context.Context, h *journal.Holding) error {
	for _, reader := range p.readers {
		last := h.Last
		if last == 0 {
			last = h.Tombstone - 1
		}
		unread, err := p.j.Unread(ctx, reader, h.Session, last)
		if err != nil {
			return err
		}
		if unread {
			p.mu.Lock()
			p.kept[h.Session] = true
			if p.report.Spared++; !slices.Contains(p.report.WaitingFor, reader.Name) {
				p.report.WaitingFor = append(p.report.WaitingFor, reader.Name)
			}
			p.mu.Unlock()
			return nil
		}
	}
	return nil
}

// round gives the sessions their tombstones and purges them. It returns those whose tombstones found no room.
func (p *pruning) round(ctx context.Context, due []*journal.Holding) (left []*journal.Holding, err error) {
	full := each(ctx, due, tombstonesAtOnce, p.entomb)
	if full != nil && !errors.Is(full, journal.ErrFull) {
		return nil, full
	}
	var going []*journal.Holding
	for _, h := range due {
		if h.Tombstone == 0 && h.Whole {
			left = append(left, h)
		} else if !p.kept[h.Session] {
			going = append(going, h)
		}
	}
	if len(going) == 0 && len(left) > 0 {
		return left, p.makeRoom(ctx, left, full)
	}
	return left, p.purge(ctx, going)
}

func (p *pruning) entomb(ctx context.Context, h *journal.Holding) (err error) {
	if h.Tombstone != 0 {
		return nil
	}
	if h.Tombstone, err = p.j.Entomb(ctx, h.Session, h.Last, h.Length); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.Tombstone != 0 {
		p.report.Pruned++
		return nil
	}
	if p.kept[h.Session] {
		p.report.Spared--
	}
	h.Whole, p.kept[h.Session] = false, true // it has just been used again
	return nil
}

// makeRoom is for a server that takes not even a tombstone. It drops chunks that
// are safe in a file. Should their session go on after all, history needs none
// of them, and readers turn to the file.
func (p *pruning) makeRoom(ctx context.Context, due []*journal.Holding, full error) error {
	before, err := p.j.StoredBytes(ctx)
	for _, h := range due {
		if err != nil || p.kept[h.Session] {
			continue
		}
		if err = p.j.Purge(ctx, p.j.Names().Subject(h.Session, events.KindChunk), h.Last); err != nil {
			return err
		}
		if after, err := p.j.StoredBytes(ctx); err != nil || after < before {
			return err
		}
	}
	return errors.Join(err, full)
}

// purge removes the events behind the sessions' tombstones. The start of the
// stream goes in one step, which also frees its disk at once; the rest goes session by session.
func (p *pruning) purge(ctx context.Context, going []*journal.Holding) error {
	if len(going) == 0 {
		return nil
	}
	horizon, err := p.clearStart(ctx, going)
	if err == nil {
		horizon, err = p.j.PurgeStart(ctx, horizon)
	}
	if err != nil {
		return err
	}
	return each(ctx, going, purgesAtOnce, func(ctx context.Context, h *journal.Holding) error {
		if h.Last == 0 || h.Last >= horizon {
			if err := p.j.Purge(ctx, p.j.Names().Subject(h.Session, events.KindAny), h.Tombstone); err != nil {
				return err
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.report.Purged++
		return nil
	})
}

// clearStart returns a position before which nothing has to stay. The tombstones
// of earlier prunes must, so it first stores them again further on, where that is the quicker way.
func (p *pruning) clearStart(ctx context.Context, going []*journal.Holding) (uint64, error) {
	horizon := p.known + 1
	for id, h := range p.sessions {
		if p.kept[id] || h.Tombstone == 0 && h.Last != 0 {
			horizon = min(horizon, h.First)
		}
	}
	inTheWay := slices.DeleteFunc(slices.Collect(maps.Values(p.sessions)), func(h *journal.Holding) bool {
		return h.Tombstone == 0 || h.Tombstone >= horizon
	})
	gain := 0
	for _, h := range going {
		if h.Last < horizon {
			gain += tombstonesPerPurge
		}
	}
	if len(inTheWay) < gain {
		err := each(ctx, inTheWay, tombstonesAtOnce, func(ctx context.Context, h *journal.Holding) error {
			moved, err := p.j.Entomb(ctx, h.Session, h.Tombstone, h.Length)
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
	stops, err := p.j.Count(ctx, p.j.Names().Stop("*"))
	if err != nil {
		return err
	}
	last, err := p.j.LastPosition(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(stops, func(id string, _ uint64) bool { return !gone(id) })
	err = each(ctx, slices.Collect(maps.Keys(stops)), purgesAtOnce, func(ctx context.Context, id string) error {
		return p.j.Purge(ctx, p.j.Names().Stop(id), last+1)
	})
	if err == nil {
		_, err = p.j.PurgeObjects(ctx, gone)
	}
	return err
}

// each starts do on the items, a number at once, until one fails. Those begun run to their end.
func each[T any](ctx context.Context, items []T, atOnce int, do func(context.Context, T) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range items {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error { return do(ctx, item) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
