package models

import (
	"testing"
	"time"
)

func TestPricesAreExact(t *testing.T) {
	for text, want := range map[string]Rate{
		"3": 3_000_000, "0.3": 300_000, ".5": 500_000, "0.003625": 3625, "'1.10'": 1_100_000,
		"0": 0, "0.25000000": 250_000, "010": 10_000_000, "999999.999999": 999_999_999_999,
	} {
		price := mustDecode(t, "m: {price: {output: 1, input: "+text+"}}")["m"].Price
		if *price.Input != want || price.CacheRead != nil {
			t.Errorf("%s = %d, want %d and no other rate", text, *price.Input, want)
		}
	}
}

func TestRatesOfACall(t *testing.T) {
	monday := time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		model  string
		prompt int
		start  time.Time
		output Rate
	}{
		{"gpt-6.2-sol", 272_000, monday, 10 * Dollar},
		{"gpt-6.2-sol", 272_001, monday, 15 * Dollar},
		{"deepseek-flash", 1, monday.Add(time.Hour - time.Second), 600_000},
		{"deepseek-flash", 1, monday.Add(time.Hour).In(time.FixedZone("", -8*3600)), 1_200_000},
		{"deepseek-flash", 1, monday.Add(4 * time.Hour), 600_000},
		{"deepseek-flash", 1, monday.Add(-22 * time.Hour), 600_000},
	} {
		if got := mustLookup(t, nil, c.model).Price.At(c.prompt, c.start).Output; *got != c.output {
			t.Errorf("%+v: output = %d", c, *got)
		}
	}
	if got := mustLookup(t, nil, "openrouter/auto").Price.At(1, monday); got != (Rates{}) {
		t.Errorf("an unknown price has rates %+v", got)
	}
}
