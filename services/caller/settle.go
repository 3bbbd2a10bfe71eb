package caller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// ending is what the log says of the attempt that a trigger made due. The zero value says that none was made.
type ending struct {
	reservation *events.Reservation
	reply       llm.Reply
}

func (j *job) touch(account books.Account) {
	if !slices.ContainsFunc(j.accounts, func(a books.Account) bool { return a.Key == account.Key }) {
		j.accounts = append(j.accounts, account)
	}
}

// stored notes chunks of the job's own attempt that are in the log, which saves reading them back.
func (j *job) stored(plan Plan, chunks []llm.Chunk) {
	for i := range chunks {
		switch chunk := &chunks[i]; {
		case chunk.Usage != nil:
			j.usage = chunk.Usage
		case chunk.Reason != nil && (len(j.accounts) > 0 || j.deliveries == 1): // otherwise only the log names the accounts of an earlier caller
			j.ending = &ending{plan.Attempt.Reservation, llm.Reply{Finish: chunk.Reason, Usage: j.usage, Cost: chunk.Cost}}
		}
	}
}

// settle closes whatever any caller has reserved for a trigger's attempt. The trigger is acknowledged
// only afterwards, so if this caller dies first, another reads the log and does it. seen may be nil.
func (c *caller) settle(t worker.Trigger, seen *job) error {
	if seen == nil {
		seen = &job{}
	}
	if seen.ending == nil {
		routes := c.Routes()
		if len(seen.accounts) == 0 && !routes.keepsBooks() {
			return nil
		}
		if err := c.readEnding(c.storing, routes, t, seen); errors.Is(err, journal.ErrNoSession) || errors.Is(err, journal.ErrPruned) {
			return nil // what it cost is not known, so its reservation stays
		} else if err != nil {
			return err
		}
	}
	if len(seen.accounts) == 0 {
		return nil
	}
	return c.capacity.Load().books.Settle(c.storing, seen.ending.settlements(t.Position, seen.accounts))
}

// readEnding gives a job its ending, and the accounts in which another caller would have reserved.
func (c *caller) readEnding(ctx context.Context, routes Routes, t worker.Trigger, seen *job) error {
	var (
		state events.State
		due   bool
	)
	for e, err := range c.j.Events(ctx, t.Session()) {
		if err != nil {
			return err
		}
		_ = state.Apply(e) // a breach has no effect
		call := state.Call
		switch was := due; {
		case call != nil && call.QueuedAt == t.Position && call.Phase == events.Finished:
			for _, account := range routes.ByName[call.Attempt.Route].Limits.Accounts(call.Attempt.Route) {
				seen.touch(account)
			}
			seen.ending = &ending{call.Attempt.Reservation, call.Reply()}
			return nil
		case call != nil && call.QueuedAt == t.Position && (call.Phase == events.Queued || call.Phase == events.Streaming):
			if due = true; !was {
				seen.touchAll(routes, &state)
			}
		case was:
			seen.ending = &ending{}
			return nil
		}
	}
	if !due {
		return journal.ErrNoSession // it has been deleted and made again
	}
	return worker.Later(time.Second) // the read is behind
}

func (j *job) touchAll(routes Routes, s *events.State) {
	for _, p := range payersOf(routes.Budgets, s).budgets {
		j.touch(p.Account(p.value))
	}
	route := cmp.Or(s.Call.Route, routes.Default)
	for _, account := range routes.ByName[route].Limits.Accounts(route) {
		j.touch(account)
	}
}

// settlements says what the attempt has used of each account. What the log does not show stays as it was reserved.
func (e ending) settlements(position uint64, accounts []books.Account) []books.Settlement {
	var usage *llm.Usage // if it is final
	if e.reply.Finish != nil && e.reply.Finish.Succeeded() && e.reply.Usage != nil && *e.reply.Usage != (llm.Usage{}) {
		usage = e.reply.Usage
	}
	settlements := make([]books.Settlement, len(accounts))
	for i, account := range accounts {
		s := &settlements[i]
		s.Account, s.Position = account, position
		if e.reservation == nil {
			continue
		}
		s.ID = e.reservation.ID
		switch cost := e.reply.Cost; {
		case account.Kind == books.Money:
			s.Used = &books.Amount{USD: e.reservation.Charge(cost, usage)}
		case account.Kind == books.Tokens && usage != nil:
			s.Used = &books.Amount{Count: int64(usage.PromptTokens() + usage.OutputTokens)}
		case account.Kind == books.Tokens && e.reply.Usage == nil && cost.USD != nil && cost.USD.IsZero(): // it was refused
			s.Used = &books.Amount{}
		}
	}
	return settlements
}
