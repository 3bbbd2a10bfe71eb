package caller_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// At this price a token of output costs $1, and the mock counts one for four bytes.
const (
	dollarAToken = "price: {input: 0, output: 1000000}, " + rig.QuickRetries
	oneToken     = "four"
)

type budgeted struct {
	*rig.World
	t       *testing.T
	callers []*host.Group
}

func withBudget(t *testing.T, settings, budgets string, script ...mock.Step) *budgeted {
	t.Parallel()
	w := &budgeted{World: rig.Idle(t, "", script...), t: t}
	w.configure(settings, budgets)
	return w
}

func (w *budgeted) configure(settings, budgets string) {
	w.Pipeline.Caller.Routes = rig.Routes(w.t, "budgets: ["+budgets+"]\nroutes:\n"+rig.MockRoute("main", w.Provider, settings))
	for _, group := range w.callers {
		w.Must(group.Reload(w.Pipeline))
	}
}

// startReloadable runs the services, with callers that configure reloads.
func (w *budgeted) startReloadable(callers int) {
	w.Start("retrier", "assembler")
	for range callers {
		p := w.Pipeline
		p.Journal = w.Journal()
		group, err := p.Start(rig.Context(w.t), "caller")
		w.Must(err)
		w.t.Cleanup(func() { w.Must(group.Stop()) })
		w.callers = append(w.callers, group)
	}
}

func upTo(tokens int) bus.Request {
	req := rig.Queued("hi")
	req.Options.MaxTokens = tokens
	return req
}

func (w *budgeted) send(customer string, tokens int) *bus.Call {
	return rig.Send(w.t, w.Bus.NewSession(events.Labels{"customer": customer}), upTo(tokens))
}

// wantSpent waits until nothing is reserved for a value.
func (w *budgeted) wantSpent(value string, dollars int64) {
	w.t.Helper()
	for ctx := rig.Context(w.t); ; w.Must(backoff.Sleep(ctx, 10*time.Millisecond)) {
		balances, err := w.Bus.Budgets(ctx, bus.BudgetQuery{Value: &value})
		w.Must(err)
		if b := balances[0]; b.Reserved.IsZero() {
			if b.Spent != money.Dollars(dollars) {
				w.t.Errorf("%q has spent $%s, want $%d", value, b.Spent, dollars)
			}
			return
		}
	}
}

func (w *budgeted) wantRefused(call *bus.Call, words ...string) {
	w.t.Helper()
	outcome := rig.WantFailure(w.t, call, llm.CodeBudgetExceeded, 1)
	for _, word := range words {
		if !strings.Contains(outcome.Failure.Message, word) {
			w.t.Errorf("the failure does not say %q: %s", word, outcome.Failure.Message)
		}
	}
}

func wantHeld(t *testing.T, call *bus.Call, note string) {
	t.Helper()
	var analyzer explain.Analyzer
	for _, e := range rig.LogOf(t, call.Session()) {
		analyzer.Add(e)
	}
	if queued := analyzer.Analysis(time.Now()).Calls[0].Segments[0]; !strings.Contains(queued.Note, note) {
		t.Errorf("explain says %+v, want %q", queued, note)
	}
}

func TestCallsAtOnceOverTwoCallersBuyWhatTheBudgetCovers(t *testing.T) {
	say := mock.Say(oneToken)
	w := withBudget(t, dollarAToken, "{per: customer, usd: 5.5, period: day}", say, say, say, say, say, say)
	w.startReloadable(2)
	var calls []*bus.Call
	for range 40 {
		calls = append(calls, w.send("acme", 1))
	}
	bought := 0
	for _, call := range calls {
		if _, err := call.Wait(rig.Context(t)); err == nil {
			bought++
		} else {
			w.wantRefused(call, `$5.50 a day for customer "acme"`, books.Day.End(time.Now()).Format(time.RFC3339))
		}
	}
	if n := len(w.Provider.Requests()); bought != 5 || n != 5 {
		t.Errorf("%d answers for %d requests, want 5", bought, n)
	}
	w.wantSpent("acme", 5)
	rig.WantText(t, w.send("other", 1), oneToken, 1)
}

func TestACallWaitsForReservationsThatComeBack(t *testing.T) {
	gate := make(chan struct{})
	w := withBudget(t, dollarAToken, "{per: customer, usd: 5}", mock.Say(oneToken).WithGate(gate), mock.Say(oneToken))
	w.Start()
	rig.Until(t, w.send("acme", 4), bus.Streamed)
	second, overdue := w.send("acme", 4), upTo(4)
	overdue.Deadline = time.Now().Add(500 * time.Millisecond)
	rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(events.Labels{"customer": "acme"}), overdue), llm.CodeDeadline, 0)
	close(gate)
	rig.WantText(t, second, oneToken, 1)
	wantHeld(t, second, "budget")
	w.wantSpent("acme", 2)
}

func TestARefusalCostsNothingAndACutReplyItsReservation(t *testing.T) {
	w := withBudget(t, dollarAToken, "{per: customer, usd: 5}", mock.RateLimit.WithRetryAfter(0), mock.PartialEOF)
	w.Start()
	rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(nil), upTo(3)), llm.CodeBudgetExceeded, 3)
	w.wantSpent("", 3)
	w.wantRefused(rig.Send(t, w.Bus.NewSession(events.Labels{"team": "x"}), upTo(3)), "no label", "never reset")
	w.wantRefused(w.send("acme", 0), "no maximum")
}

func TestAnotherCallerSettlesFromTheLog(t *testing.T) {
	w := withBudget(t, dollarAToken, "{per: customer, usd: 9}", mock.Say(oneToken))
	j := w.Journal()
	dead := books.NewKeeper(j)
	defer dead.Close()
	// leave does what a caller would that died after reserving $4 and storing the events.
	leave := func(customer string, stored func(*events.State) []events.Data) *bus.Call {
		call := w.send(customer, 4)
		_, err := j.Update(rig.Context(t), call.Session().ID(), func(s *events.State) ([]events.Event, error) {
			charge := books.Charge{Account: w.Pipeline.Caller.Routes.Budgets[0].Account(customer), Amount: books.Amount{USD: money.Dollars(4)}}
			_, err := dead.Try(rig.Context(t), books.Claim{Position: s.Call.QueuedAt, ID: "dead", Charges: []books.Charge{charge}})
			data := stored(s)
			if len(data) > 0 {
				attempt := data[0].(*events.Attempt)
				attempt.Owner, attempt.Reservation = "gone/token", &events.Reservation{ID: "dead", USD: charge.Amount.USD}
			}
			return journal.Data(data...), err
		})
		w.Must(err)
		return call
	}
	finish := llm.FailedChunk(llm.Failf(llm.CodeContentFilter, "no"))
	finish.Cost = money.Exactly(money.Dollars(2))
	leave("finished", rig.Attempted(w.Pipeline.Caller.Routes, finish))
	lost := leave("lost", rig.Attempted(w.Pipeline.Caller.Routes, llm.Chunk{Type: llm.ChunkTextDelta, Text: "half"}))
	w.Start("retrier", "assembler")
	cancelled := leave("cancelled", func(*events.State) []events.Data { return nil })
	w.Must(cancelled.Cancel(rig.Context(t)))
	rig.WantFailure(t, cancelled, llm.CodeAborted, 0)
	w.Start("caller")
	rig.WantText(t, lost, oneToken, 2)
	w.wantSpent("finished", 2)
	w.wantSpent("lost", 4+1)
	w.wantSpent("cancelled", 0)
}

func TestACommandsOwnCallerDoesNotWaitForADeadOne(t *testing.T) {
	w := withBudget(t, dollarAToken, "{per: customer, usd: 5}")
	dead := books.NewKeeper(w.Journal())
	defer dead.Close()
	charge := books.Charge{Account: w.Pipeline.Caller.Routes.Budgets[0].Account("acme"), Amount: books.Amount{USD: money.Dollars(4)}}
	_, err := dead.Try(rig.Context(t), books.Claim{ID: "dead", Holder: "killed", Charges: []books.Charge{charge}})
	w.Must(err)
	session := w.Bus.NewSession(events.Labels{"customer": "acme"})
	w.Pipeline.Caller.Session = session.ID()
	w.Start()
	w.wantRefused(rig.Send(t, session, upTo(4)), "$4.00 is spent")
}

func TestForksShareTheirRootsBudget(t *testing.T) {
	say := mock.Say(oneToken)
	w := withBudget(t, dollarAToken, "{per: session, usd: 3}", say, say, say, say)
	w.Start()
	root := w.Bus.NewSession(nil)
	session := root
	for range 3 {
		rig.WantText(t, rig.Send(t, session, upTo(1)), oneToken, 1)
		var err error
		session, err = session.Fork(rig.Context(t), bus.ForkOptions{})
		w.Must(err)
	}
	w.wantRefused(rig.Send(t, session, upTo(1)), root.ID())
	w.wantSpent(root.ID(), 3)
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), upTo(1)), oneToken, 1)
}

func TestAModelWithNoPriceIsRefused(t *testing.T) {
	w := withBudget(t, "", "{per: customer, usd: 1000}")
	w.Start()
	w.wantRefused(w.send("acme", 1), "no price")
}

func TestARunGoesOnOnceItsBudgetIsRaised(t *testing.T) {
	w := withBudget(t, dollarAToken, "{per: session, usd: 0}", mock.Say(oneToken))
	w.startReloadable(1)
	agent, session, req := bus.Agent{Name: "desk"}, w.Bus.NewSession(nil), upTo(1)
	req.ID = "run"
	_, err := agent.Run(rig.Context(t), session, req)
	if failure, ok := errors.AsType[*llm.Failure](err); !ok || failure.Code != llm.CodeBudgetExceeded {
		t.Fatalf("the run ended in %v", err)
	}
	w.configure(dollarAToken, "{per: session, usd: 1}")
	if outcome, err := agent.Run(rig.Context(t), session, req); err != nil || outcome.Text() != oneToken {
		t.Errorf("the run went on to %q, %v", outcome.Text(), err)
	}
}

func TestCallsQueueUnderARoutesLimits(t *testing.T) {
	say := mock.Say(oneToken)
	w := withBudget(t, "limits: {requestsPerMinute: 2}", "", say, say, say)
	w.startReloadable(2)
	rig.WantText(t, w.send("", 1), oneToken, 1)
	rig.WantText(t, w.send("", 1), oneToken, 1)
	cancelled, queued, overdue := w.send("", 1), w.send("", 1), upTo(1)
	overdue.Deadline = time.Now().Add(500 * time.Millisecond)
	rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(nil), overdue), llm.CodeDeadline, 0)
	w.Must(cancelled.Cancel(context.Background()))
	rig.WantFailure(t, cancelled, llm.CodeAborted, 0)
	if n := len(w.Provider.Requests()); n != 2 {
		t.Errorf("%d requests under a limit of 2", n)
	}
	w.configure("limits: {requestsPerMinute: 3}", "")
	rig.WantText(t, queued, oneToken, 1)
	wantHeld(t, queued, "requests a minute")
}

func TestTokensThatWereNotUsedComeBack(t *testing.T) {
	say := mock.Say(oneToken)
	w := withBudget(t, "limits: {tokensPerMinute: 1000}", "", say, say, say)
	w.Start()
	for _, call := range []*bus.Call{w.send("", 800), w.send("", 800)} {
		rig.WantText(t, call, oneToken, 1)
	}
	tooMany := upTo(950)
	tooMany.Deadline = time.Now().Add(500 * time.Millisecond)
	rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(nil), tooMany), llm.CodeDeadline, 0)
}
