package events

import (
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

func TestWhatAnAttemptIsCharged(t *testing.T) {
	r := Reservation{USD: money.Dollars(100), InputRate: money.Dollars(1), OutputRate: money.Dollars(2), Fees: money.Dollars(10)}
	usage := &llm.Usage{InputTokens: 1, CacheReadTokens: 2, CacheWriteTokens: 3, OutputTokens: 4}
	atLeast := func(dollars int64) money.Cost { return money.Cost{USD: new(money.Dollars(dollars)), Partial: true} }
	for name, c := range map[string]struct {
		cost  money.Cost
		usage *llm.Usage
		want  int64
	}{
		"known":            {money.Exactly(money.Dollars(7)), usage, 7},
		"refused":          {money.Free(), nil, 0},
		"lost":             {money.Cost{}, nil, 100},
		"cut":              {atLeast(7), nil, 100},
		"past its bound":   {atLeast(101), nil, 101},
		"not wholly known": {atLeast(7), usage, 6 + 8 + 10},
	} {
		if got := r.Charge(c.cost, c.usage); got != money.Dollars(c.want) {
			t.Errorf("%s: $%s, want $%d", name, got, c.want)
		}
	}
}

func TestASessionsRoot(t *testing.T) {
	var parent *Header
	child := &Header{ID: "a", RootSession: parent.RootAbove()}
	for _, id := range []string{"b", "c", "d"} {
		parent, child = child, &Header{ID: id, ParentSession: child.ID, RootSession: child.RootAbove()}
		if parent.Root() != "a" || child.Root() != "a" {
			t.Errorf("the root of %+v is %s", child, child.Root())
		}
	}
}
