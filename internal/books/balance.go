package books

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/money"
)

// Balance is how one value of a label, or one session, stands against a budget.
type Balance struct {
	Per string `json:"per"`
	// Value is empty for the calls that lack the label. It is nil if no session has it any longer, since the books keep only its hash.
	Value  *string `json:"value"`
	Period Period  `json:"period,omitempty"`

	Limit money.USD `json:"limitUsd"`
	Spent money.USD `json:"spentUsd"`
	// Reserved is the worst case of the attempts under way.
	Reserved money.USD `json:"reservedUsd"`
	Left     money.USD `json:"leftUsd"`
	// Since is when the count began: with the period, or with the value's first call under the budget.
	Since    time.Time `json:"since,omitzero"`
	ResetsAt time.Time `json:"resetsAt,omitzero"`
}

// Query picks balances. The zero value picks all that have been used in their periods.
type Query struct {
	// Per picks the budgets for that label, or for "session".
	Per string
	// Value picks one value, even if it has spent nothing. For a session, give the id of its tree's root.
	Value *string
}

// Values lists the values that a budget's Per has had since a time.
type Values func(ctx context.Context, per string, since time.Time) ([]string, error)

// Balances reads the books: budget by budget, and the most spent first. One that nobody has used has a row for the empty value.
func Balances(ctx context.Context, j *journal.Journal, q Query, values Values) ([]Balance, error) {
	balances := []Balance{}
	s, err := openStore(ctx, j)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return balances, nil
	}
	var budgets []Budget
	if err == nil {
		_, err = s.read(ctx, budgetsKey, &budgets)
	}
	if err != nil {
		return nil, err
	}
	for _, b := range budgets {
		var some []Balance
		switch {
		case b.Check() != nil, q.Per != "" && q.Per != b.Per:
		case q.Value != nil:
			var r record
			_, err = s.read(ctx, b.Account(*q.Value).Key, &r)
			some = []Balance{b.balance(&r, q.Value)}
		default:
			some, err = s.balances(ctx, b, values)
		}
		if err != nil {
			return nil, err
		}
		balances = append(balances, some...)
	}
	return balances, nil
}

func (s *store) balances(ctx context.Context, b Budget, values Values) ([]Balance, error) {
	byKey := map[string]*Balance{}
	err := s.each(ctx, b.prefix()+".*", func(key string, r *record) {
		if balance := b.balance(r, nil); len(r.Spent)+len(r.Open) > 0 {
			byKey[key] = &balance
		}
	})
	if err != nil || len(byKey) == 0 {
		return []Balance{b.balance(&record{}, new(""))}, err
	}
	known, err := values(ctx, b.Per, b.Period.start(time.Now()))
	if err != nil {
		return nil, err
	}
	var balances []Balance
	for _, value := range append(known, "") {
		if key := b.Account(value).Key; byKey[key] != nil {
			byKey[key].Value = &value
			balances = append(balances, *byKey[key])
			delete(byKey, key)
		}
	}
	for _, unnamed := range byKey {
		balances = append(balances, *unnamed)
	}
	slices.SortStableFunc(balances, func(a, b Balance) int { return b.Spent.Compare(a.Spent) })
	return balances, nil
}

func (b Budget) balance(r *record, value *string) Balance {
	now, opened := time.Now(), r.Opened
	r.advance(b.Period, now)
	spent, reserved := r.sums()
	balance := Balance{Per: b.Per, Value: value, Period: b.Period, Limit: *b.USD, Spent: spent.USD, Reserved: reserved.USD, ResetsAt: b.Period.End(now)}
	if used := spent.USD.Add(reserved.USD); used.Compare(*b.USD) < 0 {
		balance.Left = b.USD.Sub(used)
	}
	if opened != 0 {
		balance.Since = time.UnixMilli(max(opened, b.Period.start(now).UnixMilli())).UTC()
	}
	return balance
}
