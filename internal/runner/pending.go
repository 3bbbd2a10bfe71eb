package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// maxDecisionBytes bounds who decided and why, together.
const maxDecisionBytes = 16 << 10

// Pending is a tool call that waits for a person's approval, or for its result.
type Pending struct {
	Session   string          `json:"session"` // a sub-agent's own, if the call is a sub-agent's
	RunID     string          `json:"runId"`
	Agent     string          `json:"agent,omitempty"`
	ID        string          `json:"toolCallId"`
	Key       string          `json:"key"`
	Name      string          `json:"name"`
	Arguments string          `json:"arguments,omitempty"`
	For       events.WaitKind `json:"for"`
	// Why is what else the person should know, such as that the call may have taken effect already.
	Why   string    `json:"why,omitempty"`
	Until time.Time `json:"until,omitzero"` // when the approval times out

	running bool // it has started, and has yet to suspend
}

// Decision is a person's word on a tool call.
type Decision struct {
	// ToolCall is the call's key or id. It may be empty if just one call awaits approval.
	// The key is the safer: it names one call with its arguments, and a model may use an id again.
	ToolCall string
	By       string
	Reason   string // on a denial, the model is told it
}

// ListPending returns what a session's run and its sub-agents wait for.
func ListPending(ctx context.Context, j *journal.Journal, session string) ([]Pending, error) {
	calls, err := openCalls(ctx, j, session)
	return slices.DeleteFunc(calls, func(p Pending) bool { return p.running }), err
}

func openCalls(ctx context.Context, j *journal.Journal, session string) (calls []Pending, err error) {
	var (
		children []events.RunLink
		missing  error
	)
	err = j.View(ctx, session, func(s *events.State) {
		missing, calls = gone(s, session), pendingIn(s, time.Now())
		if s.Run.UnderWay() {
			children = childrenOf(s)
		}
	})
	if err = errors.Join(err, missing); err != nil {
		return nil, err
	}
	for _, child := range children {
		more, err := openCalls(ctx, j, child.Session)
		if err != nil && !isGone(err) {
			return nil, err
		}
		calls = append(calls, more...)
	}
	return calls, nil
}

// pendingIn lists a session's own calls that can take a decision or a result.
func pendingIn(s *events.State, now time.Time) (calls []Pending) {
	if !s.Run.UnderWay() {
		return nil
	}
	for _, c := range s.ToolCalls {
		p := Pending{
			Session: s.Header.ID, RunID: s.Run.Started.RunID, Agent: s.Run.Started.Agent,
			ID: c.ToolCallID, Key: c.Key, Name: c.Name, Arguments: c.Arguments,
		}
		switch {
		case c.AwaitsApproval() && !passed(c.Requested.Until, now):
			p.For, p.Why, p.Until = events.WaitApproval, c.Requested.Why, c.Requested.Until
		case c.Started != nil && c.Child() == "" && !c.AwaitsApproval():
			// Its result may come from outside before its runner has stored that it is suspended.
			p.For, p.running = events.WaitResult, c.Suspended == nil
		default:
			continue
		}
		calls = append(calls, p)
	}
	return calls
}

// pick returns the one call of that kind that name, a key or an id or nothing, leaves.
func pick(calls []Pending, kind events.WaitKind, name string) (Pending, error) {
	calls = slices.DeleteFunc(calls, func(p Pending) bool { return p.For != kind || !p.isNamed(name) })
	switch {
	case len(calls) == 1:
		return calls[0], nil
	case len(calls) == 0 && name == "":
		return Pending{}, fmt.Errorf("%w for its %s", ErrNoToolCall, kind)
	case len(calls) == 0:
		return Pending{}, fmt.Errorf("%.140q: %w for its %s: it may have been answered, or have timed out", name, ErrNoToolCall, kind)
	}
	var names []string
	for _, p := range calls {
		names = append(names, fmt.Sprintf("%s (%.64q)", p.Key, p.Name))
	}
	return Pending{}, input.Invalid(fmt.Errorf("%d tool calls are waiting, so name one: %s", len(calls), strings.Join(names, ", ")))
}

// isNamed never takes a key for an id, since a model that has seen one call's key could give it to another as its id.
func (p Pending) isNamed(name string) bool {
	switch {
	case name == "":
		return !p.running
	case events.IsToolKey(name):
		return name == p.Key
	default:
		return name == p.ID
	}
}

// answer appends what event returns for a waiting call, in whichever session that is, and wakes its run.
func answer(ctx context.Context, j *journal.Journal, session string, kind events.WaitKind, name string, event func(*draft, Pending) events.Data) (Pending, error) {
	calls, err := openCalls(ctx, j, session)
	if err != nil {
		return Pending{}, err
	}
	call, err := pick(calls, kind, name)
	if err == nil {
		_, err = write(ctx, j, call.Session, func(s *events.State, d *draft) error {
			if _, err := pick(pendingIn(s, time.Now()), kind, call.Key); err != nil {
				return err
			}
			d.add(event(d, call))
			d.wake()
			return nil
		})
	}
	if err != nil {
		return Pending{}, fmt.Errorf("session %s: %w", session, err)
	}
	return call, nil
}

// Decide approves or denies a tool call of a session's run or of one of its sub-agents, and returns that call.
func Decide(ctx context.Context, j *journal.Journal, session string, approved bool, decision Decision) (Pending, error) {
	if len(decision.By)+len(decision.Reason) > maxDecisionBytes {
		return Pending{}, input.Invalid(fmt.Errorf("who decided and why are past the limit of %d KiB", maxDecisionBytes>>10))
	}
	return answer(ctx, j, session, events.WaitApproval, decision.ToolCall, func(d *draft, call Pending) events.Data {
		return &events.ApprovalDecided{
			RunRef: d.Run.Ref(), ToolRef: call.ref(), Arguments: call.Arguments, Approved: approved, By: decision.By, Reason: decision.Reason,
		}
	})
}

// Resolve gives a suspended tool call what its function would have returned.
func Resolve(ctx context.Context, j *journal.Journal, session, toolCall, result string, failure error) (Pending, error) {
	if errors.Is(failure, ErrSuspend) {
		return Pending{}, input.Invalid(errors.New("a result cannot suspend its tool call again"))
	}
	return answer(ctx, j, session, events.WaitResult, toolCall, func(d *draft, call Pending) events.Data {
		r := reportOf(call.ref(), result, failure)
		return d.NewResult(*r.result, r.outcome)
	})
}

func (p Pending) ref() events.ToolRef {
	return events.ToolRef{ToolCallID: p.ID, Name: p.Name, Key: p.Key}
}
