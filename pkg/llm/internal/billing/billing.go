// Package billing works out what an attempt cost, from what the provider said and a price.
package billing

import (
	"cmp"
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
	if a.Price == nil || said.hasAny(discounts) && !a.OwnPrice {
		return money.Cost{}
	}
	u := *cmp.Or(a.Usage, &llm.Usage{})
	prompt := u.PromptTokens()
	rates := a.Price.At(prompt, a.Start)
	amount, whole := priceTokens(u, min(said.hourWrites(), u.CacheWriteTokens), rates)
	switch {
	case *rates.Input == 0 && *rates.Output == 0 && amount.IsZero(): // however many tokens there were
		return money.Free()
	case prompt+u.OutputTokens == 0: // some servers write zeros for counts that they lack
		return money.Cost{}
	}
	unpriced := said.hasAny(otherCharges) || said.hasAdvisor() || hasBilledTool(a.Natives)
	surcharged := said.hasAny(surcharges) && !a.OwnPrice
	return money.Cost{USD: &amount, Partial: !whole || a.Cut || unpriced || surcharged}
}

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
		} else if kind.tokens > 0 {
			whole = false
		}
	}
	return amount, whole
}
