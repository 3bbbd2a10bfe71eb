package bus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// Call is a call that has been accepted. It is safe for concurrent use.
type Call struct {
	session *Session
	record  events.CallRecord
	queue   bool // wait even for a service that is not running
	// deadline is the call's own, if this process stored it.
	deadline   time.Time
	chunksOnly bool // see control.Terms

	follower atomic.Pointer[journal.Follower] // listening since before the call, for its first reader
	cleanup  runtime.Cleanup
	ended    atomic.Pointer[Outcome]
}

// Outcome is how a call ended: with a Message or with a Failure, never both.
type Outcome struct {
	Session string `json:"session"`
	events.CallRef
	Attempts int `json:"attempts"`
	// Route and Model are those of the last attempt, which after a fallback are not the request's.
	Route string `json:"route,omitempty"`
	Model string `json:"model,omitempty"`
	// Member is set if the route has a pool.
	Member string `json:"member,omitempty"`

	Message *llm.Message `json:"message,omitempty"`
	Finish  *llm.Finish  `json:"finish,omitempty"`
	Usage   *llm.Usage   `json:"usage,omitempty"` // of the winning attempt; nil if unknown
	// Bill is the cost of all the call's attempts or, in the outcome of a run, of all its steps and sub-agents.
	money.Bill
	// Response has the provider's own ids, model name, stop reason and account of usage.
	Response *llm.Response `json:"response,omitempty"`

	Failure  *llm.Failure            `json:"failure,omitempty"`
	Failures []events.AttemptFailure `json:"failures,omitempty"`
}

// Text returns the text of the answer.
func (o Outcome) Text() string {
	if o.Message == nil {
		return ""
	}
	return o.Message.Text()
}

// Err returns the failure as an error, or nil.
func (o Outcome) Err() error {
	if o.Failure == nil {
		return nil
	}
	return o.Failure
}

// Ref returns the call's id, turn and step.
func (c *Call) Ref() events.CallRef { return c.record.CallRef }

// Session returns the call's session.
func (c *Call) Session() *Session { return c.session }

// Cancel asks for the call to end as ABORTED, and returns once that request is
// stored. An answer that is already complete stands.
func (c *Call) Cancel(ctx context.Context) error {
	return control.Cancel(ctx, c.session.client.j, c.session.id, c.record.CallID)
}

// Wait returns the call's outcome. If the call failed, the error is its
// *llm.Failure. If ctx ends first, the call carries on.
func (c *Call) Wait(ctx context.Context) (Outcome, error) {
	outcome, err := c.outcome(ctx)
	if err != nil {
		return outcome, err
	}
	return outcome, outcome.Err()
}

func (c *Call) outcome(ctx context.Context) (Outcome, error) {
	if known := c.ended.Load(); known != nil {
		return known.clone(), nil
	}
	var (
		last followed
		err  error
	)
	if c.record.Outcome != 0 {
		last.Record, err = c.session.client.j.Record(ctx, c.record.Outcome)
	} else {
		for last, err = range c.records(ctx) {
			continue
		}
	}
	if err != nil {
		return Outcome{}, err
	}
	return c.conclude(ctx, last.Record)
}

func (c *Call) conclude(ctx context.Context, r journal.Record) (Outcome, error) {
	e, err := c.session.client.j.Peek(ctx, &r)
	if err != nil {
		return Outcome{}, err
	}
	c.session.client.j.Observe(&r)
	outcome := Outcome{Session: c.session.id, Bill: events.CallSpent(e.Data).Bill()}
	var last events.AttemptRef
	switch d := e.Data.(type) {
	case *events.Message:
		last, outcome.Message, outcome.Finish, outcome.Usage = d.AttemptRef, &d.Message, &d.Finish, d.Usage
		outcome.Response = d.Response
	case *events.Failed:
		last, outcome.Failure, outcome.Failures = d.AttemptRef, &d.Failure, d.Failures
	}
	outcome.CallRef, outcome.Attempts, outcome.Route, outcome.Model = last.CallRef, last.Attempt, last.Route, last.Model
	outcome.Member = last.Member
	c.ended.Store(&outcome)
	return outcome.clone(), nil
}

// followed is a record, and whether the next has arrived too.
type followed struct {
	journal.Record
	more bool
}

// records yields what follows the call's request, and ends with its outcome or an error.
func (c *Call) records(ctx context.Context) iter.Seq2[followed, error] {
	return func(yield func(followed, error) bool) {
		follower, err := c.follow()
		if err != nil {
			yield(followed{}, err)
			return
		}
		defer follower.Close()
		due := watchdog{call: c, service: control.Caller}
		for {
			r, err := follower.Next(ctx)
			if err == nil && r.Type() != events.TypeChunk { // a reader that only waits need not decode the chunks
				_, err = c.session.client.j.Peek(ctx, &r)
			}
			switch {
			case errors.Is(err, journal.ErrForeign):
				continue
			case errors.Is(err, journal.ErrQuiet):
				err = due.check(ctx)
				if err == nil {
					continue
				}
			case r.Type() == events.TypePruned:
				err = fmt.Errorf("session %s: %w", c.session.id, ErrPruned)
			case r.Type() == events.TypeHeader: // of a new session with the same id
				err = fmt.Errorf("session %s was deleted: %w", c.session.id, ErrNoSession)
			}
			if !yield(followed{r, follower.Buffered()}, err) || err != nil || r.Type().Kind() == events.KindOutcome {
				return
			}
			due = watchdog{call: c, service: serviceAfter(r)}
		}
	}
}

func (c *Call) follow() (*journal.Follower, error) {
	if follower := c.follower.Swap(nil); follower != nil {
		c.cleanup.Stop()
		return follower, nil
	}
	follower, err := c.session.client.j.Follow(c.session.id)
	if err == nil {
		follower.Seek(c.record.Request, false)
	}
	return follower, err
}

func serviceAfter(r journal.Record) control.Service {
	switch t := r.Type(); {
	case r.EndsAttempt():
		return control.Assembler
	case t == events.TypeRequestError, t == events.TypeRetry:
		return control.Retrier
	default:
		return control.Caller
	}
}

// watchdog notices that the service that a call waits for has gone.
type watchdog struct {
	call    *Call
	service control.Service
	missed  time.Time
}

func (w *watchdog) check(ctx context.Context) error {
	if w.call.queue {
		return nil
	}
	s := w.call.session
	_, err := control.Ping(ctx, s.client.j, w.service, s.id)
	switch {
	case !errors.Is(err, ErrNotRunning):
		w.missed = time.Time{}
	case w.missed.IsZero():
		w.missed = time.Now()
	case time.Since(w.missed) > control.AbsenceGrace:
		return fmt.Errorf("%w; call %s is stored, and carries on then", err, w.call.record.CallID)
	}
	return nil
}
