package retention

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
	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// Tombstones in flight together share their fsyncs.
	tombstonesAtOnce = 512
	// tombstoneBytes is more than one takes.
	tombstoneBytes = 1 << 10
)

// Progress is told how much of a long job is done.
type Progress func(done, total int)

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

// Prune drops from the stream every session that has had no event for olderThan, has no
// call under way, and is whole in a running recorder's archive. progress counts purged sessions.
func Prune(ctx context.Context, j *journal.Journal, olderThan time.Duration, progress Progress) (PruneReport, error) {
	if olderThan < 0 {
		return PruneReport{}, input.Invalid(errors.New("the age to prune at cannot be negative"))
	}
	p := &pruner{j: j, progress: progress, sessions: map[string]*control.FileStatus{}, kept: map[string]bool{}, ends: map[string]uint64{}}
	before, err := StoredBytes(ctx, j)
	if err == nil {
		err = p.run(ctx, time.Now().Add(-olderThan))
	}
	if err != nil {
		return p.report, fmt.Errorf("prune: %w", err)
	}
	after, err := StoredBytes(ctx, j)
	p.report.FreedBytes = max(before-after, 0)
	return p.report, err
}

// pruner is one prune. No state outlives it: the next finds in the stream what is left to do.
type pruner struct {
	j        *journal.Journal
	progress Progress
	total    int
	// sessions is what the archives have of every session that began by the position known.
	sessions  map[string]*control.FileStatus
	known     uint64
	consumers []consumer // those that may still need a message

	mu     sync.Mutex
	report PruneReport
	// kept holds the sessions whose events are in the stream and stay there.
	kept map[string]bool
	// ends holds the position after the last message of each session that got its tombstone in this run.
	ends map[string]uint64
}

func (p *pruner) run(ctx context.Context, idleSince time.Time) error {
	if err := p.askArchives(ctx, idleSince); err != nil {
		return err
	}
	due, err := p.findDue(ctx)
	if err != nil {
		return err
	}
	if err := forEach(ctx, due, purgesAtOnce, p.keepIfUnread); err != nil {
		return err
	}
	slices.Sort(p.report.WaitingFor)
	p.total = len(due) - p.report.Spared
	// Where space is short, sessions that free some go first.
	order := func(s *control.FileStatus) uint64 {
		if p.kept[s.Session] {
			return math.MaxUint64
		}
		return s.First
	}
	slices.SortFunc(due, func(a, b *control.FileStatus) int { return cmp.Compare(order(a), order(b)) })
	for len(due) > 0 {
		if due, err = p.pruneSome(ctx, due); err != nil {
			return err
		}
	}
	return errors.Join(p.purgeStops(ctx), p.purgeObjects(ctx))
}

// askArchives has each running recorder fsync its files, and merges what they hold.
func (p *pruner) askArchives(ctx context.Context, idleSince time.Time) error {
	consumers, err := listConsumers(ctx, p.j)
	if err != nil {
		return err
	}
	for _, c := range consumers {
		err := control.ErrNotRunning
		if c.archive != "" {
			err = p.askArchive(ctx, c.archive, idleSince)
		}
		if errors.Is(err, control.ErrNotRunning) {
			p.consumers = append(p.consumers, c)
		} else if err != nil {
			return err
		}
	}
	if len(p.consumers) == len(consumers) {
		return fmt.Errorf("only what a recorder holds can go, and the recorder is %w: start `llmbus serve`", control.ErrNotRunning)
	}
	return nil
}

func (p *pruner) askArchive(ctx context.Context, archive string, idleSince time.Time) error {
	for request := (control.CheckRequest{IdleSince: idleSince}); ; {
		page, err := control.CheckFiles.Ask(ctx, p.j, archive, request)
		if err != nil {
			return err
		}
		for _, s := range page.Files {
			p.sessions[s.Session] = merge(p.sessions[s.Session], &s)
		}
		if p.known == 0 || page.Known < p.known {
			p.known = page.Known
		}
		if page.Next.ID == "" {
			return nil
		}
		request.After = page.Next
	}
}

// merge marks a session as safe to prune only if both archives say so. An archive that began after the session was purged is ignored.
func merge(a, b *control.FileStatus) *control.FileStatus {
	onlyTombstone := func(s *control.FileStatus) bool { return s.Last == 0 && s.Tombstone != 0 && !s.Whole }
	switch {
	case a == nil, onlyTombstone(a):
		return b
	case onlyTombstone(b):
		return a
	}
	a.Idle = a.Idle && b.Idle && a.Last == b.Last
	a.Whole = a.Whole && b.Whole && a.Idle
	return a
}

// findDue returns the sessions that are idle, safe in a file, and still have events in the stream.
func (p *pruner) findDue(ctx context.Context) (due []*control.FileStatus, err error) {
	inputs, err := Count(ctx, p.j, p.j.Names().Subject("*", events.KindInput))
	if err != nil {
		return nil, err
	}
	for id, s := range p.sessions {
		switch {
		case inputs[id] == 0:
			delete(p.sessions, id) // it was deleted
		case s.Tombstone != 0 && inputs[id] == 1:
			s.Last = 0 // only its tombstone is left
		case s.Whole:
			due = append(due, s)
		case s.Idle:
			p.kept[id] = true
			p.report.Unrecorded++
		default:
			p.kept[id] = true
		}
	}
	return due, nil
}

// keepIfUnread keeps a session's events if a consumer has yet to read one.
func (p *pruner) keepIfUnread(ctx context.Context, s *control.FileStatus) error {
	for _, c := range p.consumers {
		unread, err := c.hasUnread(ctx, p.j, s.Session, cmp.Or(s.Last, s.Tombstone-1))
		if err != nil {
			return err
		}
		if !unread {
			continue
		}
		p.mu.Lock()
		p.kept[s.Session] = true
		p.report.Spared++
		if !slices.Contains(p.report.WaitingFor, c.name) {
			p.report.WaitingFor = append(p.report.WaitingFor, c.name)
		}
		p.mu.Unlock()
		break
	}
	return nil
}

// pruneSome appends as many tombstones as there is space for, and purges their sessions. It returns the rest.
func (p *pruner) pruneSome(ctx context.Context, due []*control.FileStatus) (left []*control.FileStatus, err error) {
	fit, err := p.tombstonesThatFit(ctx)
	if err != nil {
		return nil, err
	}
	full := forEach(ctx, due[:min(max(fit, 1), len(due))], tombstonesAtOnce, p.appendTombstone)
	if full != nil && !errors.Is(full, journal.ErrFull) {
		return nil, full
	}
	var purgeable []*control.FileStatus
	for _, s := range due {
		if s.Tombstone == 0 && s.Whole {
			left = append(left, s)
		} else if !p.kept[s.Session] {
			purgeable = append(purgeable, s)
		}
	}
	if len(purgeable) > 0 || full == nil {
		return left, p.purgeEvents(ctx, purgeable)
	}
	if freed, err := p.purgeChunks(ctx, left); !freed {
		return nil, errors.Join(err, full)
	}
	return left, nil
}

// tombstonesThatFit asks the account, since at its limit the server stores part of a batch and does not answer.
func (p *pruner) tombstonesThatFit(ctx context.Context) (int, error) {
	account, err := topology.ReadAccount(ctx, p.j.Conn())
	if err != nil {
		return 0, err
	}
	config := p.j.Stream().CachedInfo().Config
	tier := account.Tier(config.Storage, config.Replicas)
	if tier.Limit <= 0 {
		return math.MaxInt, nil
	}
	return int(max(tier.Limit-tier.Used, 0) / tombstoneBytes), nil
}

func (p *pruner) appendTombstone(ctx context.Context, s *control.FileStatus) (err error) {
	if s.Tombstone != 0 {
		return nil
	}
	var end uint64
	if s.Tombstone, end, err = p.j.AppendTombstone(ctx, s.Session, s.Last, s.Length); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.Tombstone != 0 {
		p.report.Pruned++
		p.ends[s.Session] = end
		return nil
	}
	// The session has just been used again.
	if p.kept[s.Session] {
		p.report.Spared--
	}
	s.Whole = false
	p.kept[s.Session] = true
	return nil
}

// forEach starts do on the items, a number at once, until one fails. Those begun run to their end.
func forEach[T any](ctx context.Context, items []T, atOnce int, do func(context.Context, T) error) error {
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
