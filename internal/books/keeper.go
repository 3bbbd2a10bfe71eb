package books

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// poll is how long a record is taken to be up to date, and so how often waiting claims look again.
	poll = 100 * time.Millisecond
	// settleDelay is how long a settlement waits for a claim whose write it can share.
	settleDelay = 20 * time.Millisecond
	// maxGroup bounds the accounts of the new requests in one write, and those of the waiting ones. A batch has at most 1,000 messages.
	maxGroup = 400
	maxReads = 32
	maxYield = 10 * time.Millisecond
)

// Keeper is one caller's access to the books. It touches nothing until it is used.
type Keeper struct {
	j      *journal.Journal
	caller string
	wake   chan struct{}
	// Close stops the keeper, once nothing uses it.
	Close func()

	mu       sync.Mutex
	requests []*request

	// These belong to run.
	store   *store
	cache   map[string]*cached
	waiting []*request
}

type cached struct {
	record   *record
	sequence uint64
	at       time.Time // when it was read or written; zero for a guess that there is none
}

// request is a claim, or else some settlements.
type request struct {
	ctx         context.Context
	claim       *Claim
	waits       bool
	settlements []Settlement
	done        chan result
}

type result struct {
	Verdict
	err error
}

// NewKeeper starts a keeper.
func NewKeeper(j *journal.Journal) *Keeper {
	k := &Keeper{j: j, caller: events.NewID(), wake: make(chan struct{}, 1), cache: map[string]*cached{}}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { k.run(ctx) })
	k.Close = func() {
		cancel()
		running.Wait()
	}
	return k
}

// Try returns the verdict on a claim. A reservation is stored before it is granted. After an error, there may be one.
func (k *Keeper) Try(ctx context.Context, claim Claim) (Verdict, error) {
	return k.submit(&request{ctx: ctx, claim: &claim})
}

// Wait is Try, but keeps a claim in its queues until it is granted or refused.
func (k *Keeper) Wait(ctx context.Context, claim Claim) (Verdict, error) {
	return k.submit(&request{ctx: ctx, claim: &claim, waits: true})
}

// Settle returns once the settlements are stored.
func (k *Keeper) Settle(ctx context.Context, settlements []Settlement) error {
	_, err := k.submit(&request{ctx: ctx, settlements: settlements})
	return err
}

func (k *Keeper) submit(r *request) (Verdict, error) {
	r.done = make(chan result, 1)
	k.mu.Lock()
	k.requests = append(k.requests, r)
	k.mu.Unlock()
	if r.claim != nil {
		k.signal()
	} else {
		defer time.AfterFunc(settleDelay, k.signal).Stop()
	}
	select {
	case result := <-r.done:
		return result.Verdict, result.err
	case <-r.ctx.Done():
		return Verdict{}, context.Cause(r.ctx)
	}
}

func (k *Keeper) signal() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// run does group commit: a group is whatever arrived during the previous write, and the claims that wait.
func (k *Keeper) run(ctx context.Context) {
	for {
		var again <-chan time.Time
		if len(k.waiting) > 0 {
			again = time.After(poll)
		}
		select {
		case <-k.wake:
		case <-again:
		case <-ctx.Done():
			return
		}
		start := time.Now()
		k.answer(ctx, k.take())
		// Writes back to back would never let another caller's through.
		_ = backoff.Sleep(ctx, min(time.Since(start), maxYield))
	}
}

func (k *Keeper) take() []*request {
	k.mu.Lock()
	defer k.mu.Unlock()
	old, fresh := fitting(k.waiting), fitting(k.requests)
	group := slices.Concat(k.waiting[:old], k.requests[:fresh])
	k.waiting, k.requests = slices.Delete(k.waiting, 0, old), slices.Delete(k.requests, 0, fresh)
	if len(k.requests) > 0 {
		k.signal()
	}
	return slices.DeleteFunc(group, func(r *request) bool { return r.ctx.Err() != nil })
}

// fitting returns how many of the first requests have maxGroup accounts between them.
func fitting(requests []*request) (n int) {
	for keys := map[string]bool{}; n < len(requests) && len(keys) < maxGroup; n++ {
		for _, charge := range requests[n].accounts() {
			keys[charge.Key] = true
		}
	}
	return n
}

// accounts lists what a request touches, as charges.
func (r *request) accounts() (charges []Charge) {
	if r.claim != nil {
		return r.claim.Charges
	}
	for _, s := range r.settlements {
		charges = append(charges, Charge{Account: s.Account})
	}
	return charges
}

func (k *Keeper) answer(ctx context.Context, group []*request) {
	verdicts, err := k.commit(ctx, group)
	for _, r := range group {
		if verdict := verdicts[r]; err == nil && r.waits && verdict.Answer == Queued {
			k.waiting = append(k.waiting, r)
		} else {
			r.done <- result{verdict, err}
		}
	}
}

// commit decides and stores a group. After a write that lost or got no answer it reads the records and
// decides again, which is safe since claims and settlements can be repeated.
func (k *Keeper) commit(ctx context.Context, group []*request) (map[*request]Verdict, error) {
	var (
		asking      = slices.DeleteFunc(slices.Clone(group), func(r *request) bool { return r.claim == nil })
		claims      []Claim
		settlements []Settlement
		verdicts    []Verdict
	)
	slices.SortFunc(asking, func(a, b *request) int { return cmp.Compare(a.claim.Position, b.claim.Position) })
	for _, r := range asking {
		claims = append(claims, *r.claim)
	}
	for _, r := range group {
		settlements = append(settlements, r.settlements...)
	}
	guessNew := true
	try := func() error {
		records, err := k.load(ctx, group, guessNew)
		if guessNew = false; err != nil {
			return err
		}
		k.markOrphans(ctx, records, claims)
		var changed []string
		if verdicts, changed = decide(records, k.caller, settlements, claims, time.Now()); len(changed) == 0 {
			return nil
		}
		return k.write(ctx, changed)
	}
	err := k.j.Conn().Retry(ctx, func() error {
		err := try()
		for tries := 0; errors.Is(err, journal.ErrConflict) && tries < 8; tries++ {
			err = try()
		}
		if errors.Is(err, journal.ErrConflict) {
			return natsconn.ErrUnavailable // which has Retry back off
		}
		return err
	})
	byRequest := make(map[*request]Verdict, len(verdicts))
	for i, verdict := range verdicts {
		byRequest[asking[i]] = verdict
	}
	return byRequest, err
}

// load returns the records of a group's accounts. One that is out of date can only lose its write, or make a claim wait for a poll.
func (k *Keeper) load(ctx context.Context, group []*request, guessNew bool) (records map[string]*record, err error) {
	if k.store == nil {
		if k.store, err = openStore(ctx, k.j); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	maps.DeleteFunc(k.cache, func(_ string, c *cached) bool { return now.Sub(c.at) >= poll })
	var reads errgroup.Group
	reads.SetLimit(maxReads)
	records = map[string]*record{}
	for _, r := range group {
		for _, charge := range r.accounts() {
			c := cmp.Or(k.cache[charge.Key], &cached{record: &record{}})
			k.cache[charge.Key], records[charge.Key] = c, c.record
			if guessed := charge.New && guessNew && !r.waits; c.at.IsZero() && !guessed {
				c.at = now
				reads.Go(func() (err error) {
					c.sequence, err = k.store.read(ctx, charge.Key, c.record)
					return err
				})
			}
		}
	}
	if err = reads.Wait(); err != nil {
		clear(k.cache)
	}
	return records, err
}

func (k *Keeper) write(ctx context.Context, keys []string) error {
	if err := k.store.write(ctx, keys, k.cache); err != nil {
		clear(k.cache)
		return err
	}
	now := time.Now()
	for _, key := range keys {
		k.cache[key].at = now
	}
	return nil
}
