package timeline

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/services/gateway"
)

const (
	balancesPerBudget = 5
	// A budget for each session is shown for the latest few.
	budgetedSessions = 20
)

// budget is a limit, with those who are nearest to it.
type budget struct {
	Per      string        `json:"per"`
	Period   books.Period  `json:"period,omitempty"`
	Limit    money.USD     `json:"limitUsd"`
	ResetsAt time.Time     `json:"resetsAt,omitzero"`
	Balances []bus.Balance `json:"balances"`
	More     int           `json:"more"`
}

// budgets answers with the budgets that the principal may see.
func (s server) budgets(w *reply, r *http.Request) error {
	ctx, shown := r.Context(), []budget{}
	all, err := s.client.Budgets(ctx, bus.BudgetQuery{Value: new("")}) // a row for each
	if err != nil {
		return err
	}
	for _, b := range all {
		balances, err := s.balances(ctx, b.Per)
		if err != nil {
			return err
		}
		balances = slices.DeleteFunc(balances, func(other bus.Balance) bool { return other.Period != b.Period || other.Limit != b.Limit })
		if len(balances) == 0 && !gateway.PrincipalOf(ctx).IsAdmin() {
			continue
		}
		balances = slices.DeleteFunc(balances, func(b bus.Balance) bool { return b.Spent.IsZero() && b.Reserved.IsZero() })
		slices.SortStableFunc(balances, func(a, b bus.Balance) int { return a.Left.Compare(b.Left) })
		listed := min(len(balances), balancesPerBudget)
		shown = append(shown, budget{b.Per, b.Period, b.Limit, b.ResetsAt, append([]bus.Balance{}, balances[:listed]...), len(balances) - listed})
	}
	return w.send(shown)
}

// balances returns those under the budgets for one label, or for sessions. A client gets its own sessions',
// and that of a label which its token fixes. Any other value's would hold what other clients have spent.
func (s server) balances(ctx context.Context, per string) ([]bus.Balance, error) {
	principal := gateway.PrincipalOf(ctx)
	value, fixed := principal.Labels()[per]
	switch {
	case per == books.PerSession:
		return s.sessionBalances(ctx, principal)
	case principal.IsAdmin():
		return books.Balances(ctx, s.j, bus.BudgetQuery{Per: per}, s.labelValues)
	case fixed:
		return s.client.Budgets(ctx, bus.BudgetQuery{Per: per, Value: &value})
	default:
		return nil, nil
	}
}

func (s server) sessionBalances(ctx context.Context, principal gateway.Principal) (all []bus.Balance, err error) {
	latest, err := s.summaries(ctx, principal.Restrict(bus.SessionFilter{Limit: budgetedSessions}))
	if err != nil {
		return nil, err
	}
	for _, session := range latest {
		balances, err := s.client.Budgets(ctx, bus.BudgetQuery{Per: books.PerSession, Value: &session.ID})
		if err != nil {
			return nil, err
		}
		all = append(all, balances...)
	}
	return all, nil
}

// labelValues names the values that have ended a call. Client.Budgets also lists every session, which is too slow to repeat.
func (s server) labelValues(ctx context.Context, per string, since time.Time) (values []string, err error) {
	key := control.LabelPrefix + per
	rows, err := s.client.Usage(ctx, bus.UsageQuery{Filter: bus.SessionFilter{Since: since}, By: []string{key}})
	for _, row := range rows {
		if value := row.Keys[key]; value != nil {
			values = append(values, *value)
		}
	}
	return values, err
}
