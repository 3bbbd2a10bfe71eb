package caller

import "github.com/llmbus/llmbus/pkg/llm/models"

// quote returns the price that an attempt on a route would be charged by, or nil if that is not known.
func (c *caller) quote(name, model string) (price *models.Price, hasRoute bool) {
	route, hasRoute := c.Routes().ByName[name]
	if route.Replay != nil {
		return &models.Price{Rates: models.Rates{Input: new(models.Rate), Output: new(models.Rate)}}, true
	}
	price, _ = route.Models.PriceOf(route.Price, model, "")
	return price, hasRoute
}
