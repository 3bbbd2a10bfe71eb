package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// Tombstones in flight together share their syncs.
	tombstonesAtOnce = 512
	purgesAtOnce     = 2
	// About this many tombstones can be stored again in the time of one session's own purge.
	tombstonesPerPurge = 8
	// tombstoneBytes is more than one takes.
	tombstoneBytes = 1 << 10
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
	return c.PruneWatched(ctx, olderThan, func(int, int) {})
}

// PruneWatched is Prune that says after each session how many it has purged, out of about how many.
func (c *Client) PruneWatched(ctx context.Context, olderThan time.Duration, watch func(purged, total int)) (PruneReport, error) {
	if olderThan < 0 {
		return PruneReport{}, invalid(errors.New("the age to prune at cannot be negative"))
	}
	p := &pruning{j: c.j, watch: watch, sessions: map[string]*control.Holding{}, ends: map[string]uint64{}}
	before, err := retention.StoredBytes(ctx, c.j)
	if err == nil {
		err = p.run(ctx, time.Now().Add(-olderThan))
	}
	if err != nil {
		return p.report, fmt.Errorf("prune: %w", err)
	}
	after, err := retention.StoredBytes(ctx, c.j)
	p.report.FreedBytes = max(before-after, 0)
	return p.report, err
}

// pruning is one prune. It keeps no state between runs: each finds in the stream what is left to do.
type pruning struct {
	j     *journal.Journal
	watch func(purged, total int)
	total int
	// sessions holds every session that began by the position known.
	sessions map[string]*control.Holding
	known    uint64
	readers  []retention.Reader // those that may still need something

	mu     sync.Mutex
	report PruneReport
	// kept holds the sessions whose events are in the stream and stay there.
	kept map[string]bool
	// ends holds the position after the messages of those that got their tombstone in this run.
	ends map[string]uint64
}

func (p *pruning) run(ctx context.Context, idleSince time.Time) error {
	if err := p.askArchives(ctx, idleSince); err != nil {
		return err
	}
	inputs, err := retention.Count(ctx, p.j, p.j.Names().Subject("*", events.KindInput))
	if err != nil {
		return err
	}
	var due []*control.Holding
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
	if err := each(ctx, due, purgesAtOnce, p.spare); err != nil {
		return err
	}
	p.total = len(due) - p.report.Spared
	// Where room is short, those that free some go first.
	turn := func(h *control.Holding) uint64 {
		if p.kept[h.Session] {
			return math.MaxUint64
		}
		return h.First
	}
	slices.SortFunc(due, func(a, b *control.Holding) int { return cmp.Compare(turn(a), turn(b)) })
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
	readers, err := retention.Readers(ctx, p.j)
	if err != nil {
		return err
	}
	answered := false
	for _, reader := range readers {
		// The services have no use for a session with no call under way, whatever they have yet to acknowledge.
		if slices.ContainsFunc(p.j.Names().Consumers(), func(c topology.Consumer) bool { return c.Name == reader.Name }) {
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
	for request := (control.HoldingsRequest{IdleSince: idleSince}); ; {
		page, err := control.ListHoldings.Ask(ctx, p.j, archive, request)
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
func mergeHoldings(a, b *control.Holding) *control.Holding {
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
func (p *pruning) spare(ctx context.Context, h *control.Holding) error {
	for _, reader := range p.readers {
		last := h.Last
		if last == 0 {
			last = h.Tombstone - 1
		}
		unread, err := retention.Unread(ctx, p.j, reader, h.Session, last)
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

// round gives as many sessions their tombstones as there is room for, and purges them. It returns the rest.
func (p *pruning) round(ctx context.Context, due []*control.Holding) (left []*control.Holding, err error) {
	room, err := retention.AccountRoom(ctx, p.j)
	if err != nil {
		return nil, err
	}
	fit := min(max(room/tombstoneBytes, 1), int64(len(due)))
	full := each(ctx, due[:fit], tombstonesAtOnce, p.entomb)
	if full != nil && !errors.Is(full, journal.ErrFull) {
		return nil, full
	}
	var going []*control.Holding
	for _, h := range due {
		if h.Tombstone == 0 && h.Whole {
			left = append(left, h)
		} else if !p.kept[h.Session] {
			going = append(going, h)
		}
	}
	if len(going) == 0 && full != nil {
		return left, p.makeRoom(ctx, left, full)
	}
	return left, p.purge(ctx, going)
}

func (p *pruning) entomb(ctx context.Context, h *control.Holding) (err error) {
	if h.Tombstone != 0 {
		return nil
	}
	var end uint64
	if h.Tombstone, end, err = p.j.AppendTombstone(ctx, h.Session, h.Last, h.Length); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.Tombstone != 0 {
		p.report.Pruned++
		p.ends[h.Session] = end
		return nil
	}
	if p.kept[h.Session] {
		p.report.Spared--
	}
	h.Whole, p.kept[h.Session] = false, true // it has just been used again
	return nil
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
