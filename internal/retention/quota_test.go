package retention_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
)

func TestAReserveRefusesCallsAndItsSecondHalfEndsAttempts(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct {
		used, limit    int64
		refuses, stops bool
	}{
		{799, 1000, false, false},
		{800, 1000, true, false},
		{899, 1000, true, false},
		{900, 1000, true, true},
		{5000, 1000, true, true},
		{99 * gib, 100 * gib, false, false},
		{100*gib - 512<<20, 100 * gib, true, false},
		{100*gib - 256<<20, 100 * gib, true, true},
	} {
		quotas := retention.Quotas{{Name: "large", Limit: 1000 * gib}, {Name: "tight", Used: c.used, Limit: c.limit}}
		refuses, stops := quotas.Refusal(journal.Size{}) != nil, quotas.Cutoff() != nil
		if refuses != c.refuses || stops != c.stops {
			t.Errorf("%d of %d: refuses %t, stops %t", c.used, c.limit, refuses, stops)
		}
	}
}
