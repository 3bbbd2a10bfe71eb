package models

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/money"
)

// Of returns what a number of tokens costs at the rate.
func (r Rate) Of(tokens int) money.USD { return money.Picodollars(int64(r)).Times(tokens) }

// PriceOf returns the price that a route has for a model, or nil if none is known.
// The route's own price, if not nil, holds for all its models. own reports whether the price is the user's.
//
// answered is the provider's name for the model that answered, if it gave one. Its price outranks
// the built-in price of the model that was asked for, but not one that the user gave that model.
func (t Table) PriceOf(route *Price, asked, answered string) (price *Price, own bool) {
	if route != nil {
		return route, true
	}
	price, own = t.price(asked)
	if other, otherOwn := t.price(answered); !own && answered != "" && other != nil {
		return other, otherOwn
	}
	return price, own
}

func (t Table) price(name string) (price *Price, own bool) {
	model, _ := t.Lookup(name)
	isBuiltin := slices.ContainsFunc(builtin().Rows, func(r row) bool { return r.Price == model.Price })
	return model.Price, model.Price != nil && !isBuiltin
}
