package retention

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
)

// Policy says how long after its last event a session is pruned, and deleted. Zero means never.
type Policy struct {
	Prune  time.Duration `yaml:"prune"`
	Delete time.Duration `yaml:"delete"`
}

// sweepEvery is a tenth of the shorter age, from 100 ms to an hour.
func (p Policy) sweepEvery() time.Duration {
	shorter := min(cmp.Or(p.Prune, p.Delete), cmp.Or(p.Delete, p.Prune))
	return min(max(shorter/10, 100*time.Millisecond), time.Hour)
}

// policyPoll is how soon a changed policy is noticed. The first sweep comes as soon, so that frequent restarts do not put it off.
const policyPoll = 5 * time.Second

// Enforce applies the current policy until ctx ends. Any number of processes may:
// each tombstone is a conditional append, and the work behind it can be done twice.
func Enforce(ctx context.Context, j *journal.Journal, current func() Policy) {
	var swept Policy
	var due time.Time
	for pause := policyPoll; ; pause = policyPoll {
		if p := current(); p != (Policy{}) {
			pause = min(pause, p.sweepEvery())
		}
		// The jitter keeps processes that started together apart.
		if backoff.Sleep(ctx, pause/2+rand.N(pause)) != nil {
			return
		}
		if p := current(); p != swept || time.Now().After(due) {
			p.sweep(ctx, j)
			swept, due = p, time.Now().Add(p.sweepEvery())
		}
	}
}

// sweep prunes first, since a pruned session is far cheaper to delete.
func (p Policy) sweep(ctx context.Context, j *journal.Journal) {
	quiet := func(int, int) {}
	report := func(done string, sessions int, err error) {
		if err != nil && ctx.Err() == nil {
			j.Logger().Warn("retention will try again", "error", err)
		}
		if sessions > 0 {
			j.Logger().Info("retention "+done+" sessions", "count", sessions)
		}
	}
	if p.Prune > 0 {
		pruned, err := Prune(ctx, j, p.Prune, quiet)
		report("pruned", pruned.Pruned, err)
	}
	if p.Delete > 0 {
		deleted, err := DeleteMany(ctx, j, Selection{OlderThan: p.Delete}, quiet)
		report("deleted", len(deleted.Deleted), err)
		if len(deleted.Unreached) > 0 {
			j.Logger().Warn("archives whose recorders are not running keep the deleted sessions until a sweep finds them there", "consumers", deleted.Unreached)
		}
	}
}
