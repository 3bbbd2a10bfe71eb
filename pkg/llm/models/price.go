package models

import (
	"slices"
	"time"
)

// Rate is a price in millionths of a US dollar for a million tokens. Multiplied
// by a number of tokens, it gives an exact cost in picodollars (1e-12).
type Rate int64

// Dollar is the rate of one US dollar for a million tokens.
const Dollar Rate = 1_000_000

// Rates has a rate for each kind of token. A nil rate is unknown, not free. Reasoning is billed as output.
type Rates struct {
	Input          *Rate `yaml:"input"`
	Output         *Rate `yaml:"output"`
	CacheRead      *Rate `yaml:"cacheRead"`
	CacheWrite     *Rate `yaml:"cacheWrite"`
	CacheWriteHour *Rate `yaml:"cacheWriteHour"` // for an entry that is kept for an hour
}

// Price is what a model costs.
type Price struct {
	Rates       `yaml:",inline"`
	LongContext *LongContext `yaml:"longContext"`
	OffPeak     *OffPeak     `yaml:"offPeak"`
}

// LongContext has the rates of the whole of a call whose prompt is longer than Above.
type LongContext struct {
	Above Tokens `yaml:"above"`
	Rates `yaml:",inline"`
}

// OffPeak has the rates at weekends and outside the peak hours.
type OffPeak struct {
	PeakHours []int `yaml:"peakHours"` // from 0 to 23, in UTC, Monday to Friday
	Rates     `yaml:",inline"`
}

// At returns the rates of a call. The prompt's tokens include the cached ones.
// A nil Price has no rates.
func (p *Price) At(promptTokens int, start time.Time) Rates {
	switch {
	case p == nil:
		return Rates{}
	case p.LongContext != nil && promptTokens > int(p.LongContext.Above):
		return p.LongContext.Rates
	case p.OffPeak != nil && p.OffPeak.covers(start.UTC()):
		return p.OffPeak.Rates
	default:
		return p.Rates
	}
}

func (o *OffPeak) covers(t time.Time) bool {
	return t.Weekday() == time.Saturday || t.Weekday() == time.Sunday || !slices.Contains(o.PeakHours, t.Hour())
}
