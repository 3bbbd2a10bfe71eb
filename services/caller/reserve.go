package caller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/internal/worstcase"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// payers is what a call counts against, besides its route.
type payers struct {
	budgets []payer
	// firstOfTree says that the attempt is the first in a session with no parent.
	firstOfTree bool
}

// payer is a budget, for the value that a call has.
type payer struct {
	books.Budget
	value string
}

func payersOf(budgets []books.Budget, s *events.State) payers {
	p := payers{firstOfTree: s.Header.ParentSession == "" && s.Call.Attempt == nil && len(s.History()) == 0}
	for _, b := range budgets {
		p.budgets = append(p.budgets, payer{b, b.ValueOf(s.Header, s.Call.Labels)})
	}
	return p
}

// String names the budget for people.
func (p payer) String() string {
	name := "the budget of " + p.USD.Display()
	if p.Period != "" {
		name += " a " + string(p.Period)
	}
	if p.value == "" {
		return fmt.Sprintf("%s for calls with no label %q", name, p.Per)
	}
	return fmt.Sprintf("%s for %s %q", name, p.Per, p.value)
}

// exceeded returns the failure of an attempt that does not fit.
func (p payer) exceeded(spent, needs books.Amount, bound worstcase.Bound) *llm.Failure {
	resets, advice := "It is never reset", ""
	if end := p.Period.End(time.Now()); !end.IsZero() {
		resets = "It resets at " + end.Format(time.RFC3339)
	}
	if !bound.Stated {
		advice = fmt.Sprintf(", since it has no maximum of output tokens and so may use %d", bound.Output)
	}
	return llm.Failf(llm.CodeBudgetExceeded, "%s has no room: %s is spent, and this call could cost %s%s. %s", p, spent.USD.Display(), needs.USD.Display(), advice, resets)
}

// reserve sets aside the worst case of a plan that has been prepared, or else makes it fail. Its errors include a wait.
func (c *caller) reserve(call context.Context, job *job, plan *Plan) error {
	payers, limited := job.payers, plan.Route.Limits.Accounts(plan.Attempt.Route)
	sends := plan.Route.Unusable == nil && !plan.Attempt.Replayed && (plan.prepared == nil || plan.prepared.Failure == nil)
	if len(payers.budgets)+len(limited) == 0 || !sends {
		return nil
	}
	bound := plan.bound()
	claim := books.Claim{Position: job.trigger.Position, ID: job.claim.ID}
	if claim.ID == "" {
		id := events.NewID()
		claim.ID = id[len(id)-8:]
	}
	if c.Session != "" {
		claim.Holder = c.owner.ID
	}
	reservation := &events.Reservation{ID: claim.ID}
	if len(payers.budgets) > 0 {
		price, own := plan.Route.Models.PriceOf(plan.Route.Price, plan.Request.Model, "")
		cost, err := bound.Cost(price, own, time.Now())
		if err != nil {
			plan.Route.Unusable = llm.Failf(llm.CodeBudgetExceeded, "%s cannot cover a call to %.140q on route %s, since %v", payers.budgets[0], plan.Request.Model, plan.Attempt.Route, err)
			return nil
		}
		reservation.USD, reservation.InputRate, reservation.OutputRate, reservation.Fees = cost.USD, cost.InputRate, cost.OutputRate, cost.Fees
	}
	for _, p := range payers.budgets {
		charge := books.Charge{Account: p.Account(p.value), Amount: books.Amount{USD: reservation.USD}, New: p.Per == books.PerSession && payers.firstOfTree}
		claim.Charges = append(claim.Charges, charge)
	}
	for _, account := range limited {
		count := 1
		if account.Kind == books.Tokens {
			count = bound.Tokens(int(account.Limit.Count))
		}
		claim.Charges = append(claim.Charges, books.Charge{Account: account, Amount: books.Amount{Count: int64(count)}})
	}
	job.claim, job.claimedAt = claim, time.Now()
	for _, charge := range claim.Charges {
		job.touch(charge.Account)
	}

	verdict, err := c.capacity.Load().books.Try(call, claim)
	switch {
	case call.Err() != nil:
		return errStopped
	case errors.Is(err, journal.ErrFull):
		plan.Route.Unusable = llm.Failf(llm.CodeStorageFull, "the books of budgets and limits cannot be written: %v", err)
	case err != nil:
		return err
	case verdict.Answer == books.Refused:
		plan.Route.Unusable = payers.budgets[verdict.Charge].exceeded(verdict.Spent, claim.Charges[verdict.Charge].Amount, bound)
	case verdict.Answer == books.Queued:
		job.heldBy = holds[claim.Charges[verdict.Charge].Kind]
		if job.heldBy != events.HoldBudget { // so that a route's queue holds no money, and polls no budget
			claim = underLimits(claim)
		}
		return c.awaitRoom(claim)
	default:
		plan.Attempt.Reservation = reservation
	}
	return nil
}

var holds = map[books.Kind]events.Hold{books.Money: events.HoldBudget, books.Requests: events.HoldRequests, books.Tokens: events.HoldTokens}

func (p Plan) bound() worstcase.Bound {
	model, _ := p.Route.Models.Lookup(p.Request.Model)
	if p.prepared == nil {
		return worstcase.Of(p.Request, rawjson.Marshal(p.Request), model)
	}
	return worstcase.Of(p.Request, p.prepared.Body, model)
}

// awaitRoom returns a wait that ends with a verdict on the claim, or with a reload, which may have changed its limits.
func (c *caller) awaitRoom(claim books.Claim) wait {
	current := c.capacity.Load().current
	return func(parent context.Context) error {
		ctx, cancel := context.WithCancel(parent)
		defer cancel()
		defer context.AfterFunc(current, cancel)()
		if _, err := c.capacity.Load().books.Wait(ctx, claim); current.Err() == nil {
			return err
		}
		return nil
	}
}

// underLimits returns the part of a claim that is for its route's limits.
func underLimits(claim books.Claim) books.Claim {
	claim.Charges = slices.DeleteFunc(slices.Clone(claim.Charges), func(c books.Charge) bool { return c.Kind == books.Money })
	return claim
}

// renewTurn reserves under the route's limits again if storing the attempt took long, since the minute counts from the reservation.
func (c *caller) renewTurn(call context.Context, job *job, plan *Plan) {
	if plan.Attempt.Reservation == nil || time.Since(job.claimedAt) < books.SendWithin {
		return
	}
	turn := underLimits(job.claim)
	if len(turn.Charges) == 0 {
		return
	}
	// If the call has been stopped, the adapter says so and sends nothing.
	if _, err := c.capacity.Load().books.Wait(call, turn); err != nil && call.Err() == nil {
		plan.Route.Unusable = llm.Failf(llm.CodeTransport, "the route's limits could not be read: %v", err)
	}
}

// announceBudgets notes a routing table's budgets in the books, for those who read them.
func (c *caller) announceBudgets(routes Routes) error {
	if c.Session != "" && len(routes.Budgets) == 0 { // a command that was given no configuration says nothing of them
		return nil
	}
	ctx, stop := c.j.Conn().UntilDenied(c.attempting)
	defer stop()
	if err := books.Announce(ctx, c.j, routes.Budgets); routes.keepsBooks() {
		return err
	}
	return nil // a caller that needs no books runs without their stream
}

// keepsBooks reports whether there is any budget or limit.
func (rs Routes) keepsBooks() bool {
	for _, route := range rs.ByName {
		if route.Limits != (books.Limits{}) {
			return true
		}
	}
	return len(rs.Budgets) > 0
}
