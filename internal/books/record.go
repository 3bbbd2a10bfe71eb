package books

import (
	"maps"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// abandonedAfter is when a reservation that nobody has settled is no longer worth waiting for, and counts as spent.
	abandonedAfter = llm.DefaultAttemptTimeout + time.Minute
	// queueLifetime is how long a caller's waiting claims keep their places once it has gone silent.
	queueLifetime = 3 * time.Second
	// maxSkew is how far a caller follows a clock that is ahead of its own.
	maxSkew = time.Minute
)

// record is an account as it is stored. Times are Unix milliseconds.
type record struct {
	Opened  int64 `json:"opened"`
	Updated int64 `json:"updated"`
	// Spent has one entry or, for a route, one for each second.
	Spent []entry `json:"spent,omitempty"`
	// Open holds the reservations, by Claim.Position.
	Open map[uint64]reservation `json:"open,omitempty"`
	// Queues holds the claims that wait for room, by caller.
	Queues map[string]queue `json:"queues,omitempty"`
}

type entry struct {
	At int64 `json:"at"`
	Amount
}

// reservation has several ids if several callers set out to make its attempt. The log lets only one of them.
type reservation struct {
	entry
	IDs    []string `json:"ids"`
	Holder string   `json:"holder,omitempty"`
	// orphaned says that no running process will settle it.
	orphaned bool
}

type queue struct {
	Until  int64    `json:"until"`
	Claims []queued `json:"claims"`
}

type queued struct {
	Position uint64 `json:"position"`
	Amount
}

// advance moves the record on to now, and drops what no longer counts. It does not
// move back for a slow clock, which would open a period again that has been dropped.
func (r *record) advance(period Period, now time.Time) {
	if ms := now.UnixMilli(); r.Updated < ms || r.Updated > ms+maxSkew.Milliseconds() {
		r.Updated = ms
	}
	if r.Opened == 0 {
		r.Opened = r.Updated
	}
	start := period.start(time.UnixMilli(r.Updated)).UnixMilli()
	r.Spent = slices.DeleteFunc(r.Spent, func(e entry) bool { return e.At < start })
	maps.DeleteFunc(r.Open, func(_ uint64, open reservation) bool { return open.At < start })
	maps.DeleteFunc(r.Queues, func(_ string, q queue) bool { return q.Until < r.Updated })
}

// sums returns what is spent, and what is reserved and may yet come back.
func (r *record) sums() (spent, reserved Amount) {
	for _, e := range r.Spent {
		spent = spent.plus(e.Amount)
	}
	for _, open := range r.Open {
		if open.orphaned || r.Updated-open.At > abandonedAfter.Milliseconds() {
			spent = spent.plus(open.Amount)
		} else {
			reserved = reserved.plus(open.Amount)
		}
	}
	return spent, reserved
}

// lacks returns how much of an amount is not yet reserved for a position.
func (r *record) lacks(position uint64, amount Amount) Amount {
	if held := r.Open[position].Amount; amount.exceeds(held) {
		return amount.minus(held)
	}
	return Amount{}
}

// reserve dates the reservation anew, and adds more to it.
func (r *record) reserve(claim Claim, more Amount) {
	open := r.Open[claim.Position]
	open.entry, open.Holder, open.orphaned = entry{r.Updated, open.plus(more)}, claim.Holder, false
	if !slices.Contains(open.IDs, claim.ID) {
		open.IDs = append(open.IDs, claim.ID)
	}
	if r.Open == nil {
		r.Open = map[uint64]reservation{}
	}
	r.Open[claim.Position] = open
}

// settle reports whether there was a reservation. Only the one that the attempt was made under is
// charged: a caller that wakes from a pause may reserve again for an attempt that has been settled.
func (r *record) settle(s Settlement) bool {
	open, found := r.Open[s.Position]
	delete(r.Open, s.Position)
	if !slices.Contains(open.IDs, s.ID) {
		return found
	}
	if s.Used != nil {
		open.Amount = *s.Used
	}
	i := slices.IndexFunc(r.Spent, func(e entry) bool { return s.Period != minute || e.At/1000 == open.At/1000 })
	if i < 0 {
		r.Spent = append(r.Spent, open.entry)
	} else {
		r.Spent[i] = entry{max(r.Spent[i].At, open.At), r.Spent[i].plus(open.Amount)}
	}
	return true
}

// setQueue replaces a caller's waiting claims, and reports whether the record has changed.
func (r *record) setQueue(caller string, claims []queued) bool {
	old := r.Queues[caller]
	switch {
	case slices.Equal(old.Claims, claims) && (len(claims) == 0 || old.Until-r.Updated > queueLifetime.Milliseconds()*2/3):
		return false
	case len(claims) == 0:
		delete(r.Queues, caller)
		return true
	case r.Queues == nil:
		r.Queues = map[string]queue{}
	}
	r.Queues[caller] = queue{r.Updated + queueLifetime.Milliseconds(), claims}
	return true
}
