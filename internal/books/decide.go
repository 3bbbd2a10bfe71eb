package books

import (
	"cmp"
	"slices"
	"time"
)

// maxOpen bounds an account's reservations, so that its record fits in a message.
const maxOpen = 8000

// Claim asks to reserve an attempt's worst case, in all its accounts or in none. Asking again changes nothing but the date.
type Claim struct {
	// Position is that of the event which made the attempt due. It names the attempt, and is its place in a queue.
	Position uint64
	// ID is random, and is stored in the llm/attempt.
	ID      string
	Charges []Charge
	// Holder is the owner token of a command's own caller, which works for one session. With no caller
	// for all sessions, nobody settles a dead one's reservations, so such a claim does not wait for them.
	Holder string
}

// Charge is a claim's amount in one account.
type Charge struct {
	Account
	Amount Amount
	// New says that the account is unlikely to have a record, which saves reading it.
	New bool
}

// Settlement closes a position's reservation in one account, once the log shows what became of it. Repeating it changes nothing.
type Settlement struct {
	Account
	Position uint64
	// ID is that of the claim under which the attempt was made, or empty if none was.
	ID string
	// Used takes the place of the amount that was reserved. If it is nil, that is kept.
	Used *Amount
}

// Answer is what becomes of a claim.
type Answer int

// The answers, from best to worst.
const (
	Granted Answer = iota
	// Queued says that there may be room later: reservations, earlier claims or the last minute are in the way.
	Queued
	// Refused says that a budget's spending alone leaves no room.
	Refused
)

// Verdict is an Answer with its grounds.
type Verdict struct {
	Answer Answer
	// Charge is the index of the charge that has no room, and Spent what its account has spent.
	Charge int
	Spent  Amount
}

// tally is an account while a group of claims is decided.
type tally struct {
	*record
	spent, reserved Amount
	ahead           Amount   // what earlier claims wait for
	others          []queued // other callers' claims that are not yet in ahead, in order
	waiting         []queued // this caller's
	changed         bool
}

// decide applies a caller's settlements and then its claims, which are in order of position, to the
// records of their accounts. It returns a verdict for each claim, and the keys of the records that must be stored.
func decide(records map[string]*record, caller string, settlements []Settlement, claims []Claim, now time.Time) (verdicts []Verdict, changed []string) {
	tallies := map[string]*tally{}
	open := func(a Account) *tally {
		if tallies[a.Key] == nil {
			records[a.Key].advance(a.Period, now)
			tallies[a.Key] = &tally{record: records[a.Key]}
		}
		return tallies[a.Key]
	}
	for _, s := range settlements {
		if t := open(s.Account); t.settle(s) {
			t.changed = true
		}
	}
	for _, claim := range claims {
		for _, charge := range claim.Charges {
			open(charge.Account)
		}
	}
	for _, t := range tallies {
		t.begin(caller)
	}
	for _, claim := range claims {
		verdicts = append(verdicts, decideClaim(tallies, claim))
	}
	for key, t := range tallies {
		if t.setQueue(caller, t.waiting) || t.changed {
			changed = append(changed, key)
		}
	}
	return verdicts, changed
}

func (t *tally) begin(caller string) {
	t.spent, t.reserved = t.sums()
	for other, q := range t.Queues {
		if other != caller {
			t.others = append(t.others, q.Claims...)
		}
	}
	slices.SortFunc(t.others, func(a, b queued) int { return cmp.Compare(a.Position, b.Position) })
}

// decideClaim queues a claim only where it has no room, so that one customer's wait does not hold up a route.
func decideClaim(tallies map[string]*tally, claim Claim) (verdict Verdict) {
	answers := make([]Answer, len(claim.Charges))
	for i, charge := range claim.Charges {
		t := tallies[charge.Key]
		if answers[i] = t.answer(claim.Position, charge); answers[i] > verdict.Answer {
			verdict = Verdict{answers[i], i, t.spent}
		}
	}
	for i, charge := range claim.Charges {
		t := tallies[charge.Key]
		more := t.lacks(claim.Position, charge.Amount)
		switch {
		case verdict.Answer == Granted:
			t.reserve(claim, more)
			t.reserved, t.changed = t.reserved.plus(more), true
		case verdict.Answer == Queued && answers[i] == Queued:
			t.ahead, t.waiting = t.ahead.plus(more), append(t.waiting, queued{claim.Position, more})
		}
	}
	return verdict
}

// answer grants what fits beside all earlier claims, so that a later one never delays them.
func (t *tally) answer(position uint64, charge Charge) Answer {
	for ; len(t.others) > 0 && t.others[0].Position < position; t.others = t.others[1:] {
		t.ahead = t.ahead.plus(t.others[0].Amount)
	}
	_, held := t.Open[position]
	more := t.lacks(position, charge.Amount)
	switch {
	case held && more == Amount{}:
		return Granted
	case charge.Period != minute && t.spent.plus(charge.Amount).exceeds(charge.Limit):
		return Refused
	case t.spent.plus(t.reserved).plus(t.ahead).plus(more).exceeds(charge.Limit), len(t.Open) >= maxOpen:
		return Queued
	default:
		return Granted
	}
}
