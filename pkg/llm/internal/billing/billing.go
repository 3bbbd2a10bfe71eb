// Package billing works out what an attempt cost, from what the provider said and a price.
package billing

import (
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/money"
)

// Attempt is what is known of an attempt that reached the provider and was not refused.
type Attempt struct {
	Start    time.Time
	Usage    *llm.Usage
	Response llm.Response
	// Natives are the reply's blocks of kinds that only its dialect knows.
	Natives []llm.RawJSON
	// Cut says that the reply broke off, so that any usage is only the count so far.
	Cut bool

	Price *models.Price
	// OwnPrice says that the price is the user's, and so holds whatever the service tier.
	OwnPrice bool
}

// Cost returns the provider's own figure, or else the price of the tokens.
func (a Attempt) Cost() money.Cost {
	said := statement{usage: []byte(a.Response.Usage.JSON), rest: []byte(a.Response.Native.JSON)}
	if cost := said.cost(); cost.USD != nil {
		cost.Partial = cost.Partial || a.Cut
		return cost
	}
	if a.Usage == nil || a.Price == nil || said.hasAny(discounts) && !a.OwnPrice {
		return money.Cost{}
	}
	u := *a.Usage
	prompt := u.InputTokens + u.CacheReadTokens + u.CacheWriteTokens
	rates := a.Price.At(prompt, a.Start)
	if prompt+u.OutputTokens == 0 && !isFree(rates) { // some servers write zeros for counts that they lack
		return money.Cost{}
	}
	amount, whole := priceTokens(u, min(said.hourWrites(), u.CacheWriteTokens), rates)
	uncounted := a.Cut && !isFree(rates)
	unpriced := said.hasAny(otherCharges) || said.hasAdvisor() || hasBilledTool(a.Natives)
	surcharged := said.hasAny(surcharges) && !a.OwnPrice
	return money.Cost{USD: &amount, Partial: !whole || uncounted || unpriced || surcharged}
}

func isFree(r models.Rates) bool { return *r.Input == 0 && *r.Output == 0 }

// priceTokens returns the price of the tokens that have a rate, and whether all have.
func priceTokens(u llm.Usage, hourWrites int, rates models.Rates) (amount money.USD, whole bool) {
	whole = true
	for _, kind := range []struct {
		tokens int
		rate   *models.Rate
	}{
		{u.InputTokens, rates.Input},
		{u.OutputTokens, rates.Output},
		{u.CacheReadTokens, rates.CacheRead},
		{u.CacheWriteTokens - hourWrites, rates.CacheWrite},
		{hourWrites, rates.CacheWriteHour},
	} {
		if kind.rate != nil {
			amount = amount.Add(kind.rate.Of(kind.tokens))
		} else if kind.tokens > 0 && !isFree(rates) {
			whole = false
		}
	}
	return amount, whole
}
