package bus

import (
	"context"
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/control"
)

type (
	// BudgetQuery picks what [Client.Budgets] returns. The zero value picks all that has been used in its period.
	BudgetQuery = books.Query
	// Balance is how one value of a label, or one session, stands against a budget.
	Balance = books.Balance
)

// Budgets returns the balances under the budgets that the callers have, budget by budget and the most spent first.
// A budget that nobody has used has one row, for the empty value. The values come from
// the recorder: with none, only one that the query names is known.
func (c *Client) Budgets(ctx context.Context, query BudgetQuery) ([]Balance, error) {
	return books.Balances(ctx, c.j, query, func(ctx context.Context, per string, since time.Time) ([]string, error) {
		values, err := c.valuesOf(ctx, per, SessionFilter{Since: since})
		if errors.Is(err, ErrNotRunning) {
			return nil, nil
		}
		return values, err
	})
}

func (c *Client) valuesOf(ctx context.Context, per string, filter SessionFilter) (values []string, err error) {
	for s, err := range c.Sessions(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if per == books.PerSession {
			values = append(values, s.ID, s.Parent)
		} else if value := books.LabelValue(s.Labels, per); value != "" {
			values = append(values, value)
		}
	}
	if per == books.PerSession {
		return values, nil
	}
	// A call may have a label that its session lacks.
	key := control.LabelPrefix + per
	rows, err := c.Usage(ctx, UsageQuery{Filter: filter, By: []string{key}})
	for _, row := range rows {
		if value := row.Keys[key]; value != nil {
			values = append(values, *value)
		}
	}
	return values, err
}
