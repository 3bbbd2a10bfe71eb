package events

import (
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// Reservation is what an attempt set aside under budgets and a route's limits. Without a budget it has only its ID.
type Reservation struct {
	ID string `json:"id"`
	// USD is the attempt's worst case. The rest is what that was made of: the most for one token, and for a vendor's tools.
	USD        money.USD `json:"usd,omitzero"`
	InputRate  money.USD `json:"inputRate,omitzero"`
	OutputRate money.USD `json:"outputRate,omitzero"`
	Fees       money.USD `json:"fees,omitzero"`
}

// Charge returns what an attempt counts for in its budgets: its cost, and the worst case
// of whatever is unknown. usage is nil unless the attempt succeeded and reported that.
func (r *Reservation) Charge(cost money.Cost, usage *llm.Usage) money.USD {
	known, worst := cost.Total(), r.USD
	if usage != nil {
		worst = r.InputRate.Times(usage.PromptTokens()).Add(r.OutputRate.Times(usage.OutputTokens)).Add(r.Fees)
	}
	if known.Unknown == 0 || known.USD.Compare(worst) > 0 {
		return known.USD
	}
	return worst
}

// Hold says what a call was queued for before an attempt.
type Hold string

// The holds.
const (
	HoldRetryAfter Hold = "retry-after" // the provider asked that of another call
	HoldRequests   Hold = "requests-per-minute"
	HoldTokens     Hold = "tokens-per-minute"
	HoldBudget     Hold = "budget" // other calls' reservations
)
