package runner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// facts are what a runner knows that the log does not say.
type facts struct {
	runID string
	owner string // the runner's token
	now   time.Time
	// stays says that the runner keeps the run while it waits.
	stays bool
	// callDeadline bounds the next model call, besides the run's own deadline.
	callDeadline time.Time

	dead    string          // a runner that was found to be gone
	running map[string]bool // the keys of the tools that this runner has started, and that have not reported
	reports []report        // of tools that have returned, for the log
	ready   map[string]bool // the sessions of suspended sub-agents that can go on
	// checked is the run's last call when its stop requests were last read. A cancel
	// cannot enter the log during a call, so they are read after each, before any tool starts.
	checked   string
	cancelled bool

	failure  *llm.Failure // the run is to end with it, once its tools have returned
	final    bool         // and is not to be resumed
	draining bool         // start nothing: the run is to be left to another runner
}

// action is what a runner does once a plan's events are stored.
type action int

const (
	decideAgain action = iota
	checkStops
	checkOwner // another runner has the run, unless it is gone
	awaitCall
	awaitTools
	awaitInput // the run waits for a person or a result
	leave
	ended
)

// plan is a decision, besides the events in its draft.
type plan struct {
	then     action
	run      events.RunState // as the events leave it
	call     events.CallRecord
	start    []events.OpenToolCall // the tools to run
	children []events.RunLink      // the sub-agents that have no result yet
	closed   []events.RunLink      // those that the events give one
	paused   []pausedChild
	dropped  []report // too late for the log
}

// decide adds to d, a draft of s, what follows in a run. It does no I/O.
func (a *Agent) decide(s *events.State, d *draft, f *facts) (plan, error) {
	if d.Run == nil || d.Run.Started.RunID != f.runID {
		retired := s.FindRun(f.runID)
		if retired == nil {
			return plan{}, fmt.Errorf("run %s: %w", f.runID, ErrNoRun)
		}
		return plan{then: ended, run: *retired, dropped: f.reports}, nil
	}
	p := planner{Agent: a, d: d, f: f}
	p.record()
	p.then = p.next()
	p.run, p.children, p.paused = *d.Run, childrenOf(d.State), a.pausedChildren(d.State)
	p.closed = slices.DeleteFunc(childrenOf(s), func(child events.RunLink) bool { return slices.Contains(p.children, child) })
	return p.plan, nil
}

type planner struct {
	*Agent
	plan
	d *draft
	f *facts
}

// record adds what tools have reported. That needs no claim on the run: a result
// is true whoever has the run now, as long as nobody has answered or restarted its call.
func (p *planner) record() {
	for _, r := range p.f.reports {
		open := slices.ContainsFunc(p.d.ToolCalls, func(c events.OpenToolCall) bool {
			return c.ToolRef == r.call && c.Started != nil && c.Started.Owner == p.f.owner
		})
		switch {
		case r.result != nil && open:
			result := p.d.NewResult(*r.result, r.outcome)
			result.Cost = r.cost
			p.d.add(result)
		case r.result != nil:
			p.dropped = append(p.dropped, r)
		case r.waitsFor != "" && open && p.d.Run.UnderWay():
			p.d.add(&events.ToolSuspended{RunRef: p.d.Run.Ref(), ToolRef: r.call, For: r.waitsFor, Until: r.until})
		}
	}
}

func (p *planner) next() action {
	run, f := p.d.Run, p.f
	mine := run.Owner == f.owner
	taken := !mine && run.Owner != "" && run.Owner != f.dead
	switch {
	case run.Ended != nil:
		return ended
	case f.draining, f.failure != nil && taken:
		return leave
	case taken:
		return checkOwner
	case p.d.Call != nil:
		p.call, _ = p.d.FindCall(p.d.Call.Request.CallID)
		return awaitCall
	case f.cancelled:
		return p.end(cancelledFailure(), true)
	case passed(run.Deadline, f.now):
		return p.end(deadlineFailure(), false)
	case run.LastCall != f.checked:
		return checkStops
	case f.failure != nil:
		return p.halt()
	}
	if run.Waiting != nil && (passed(run.Waiting.Until, f.now) || len(f.ready) > 0) {
		p.d.wake()
	}
	if !mine && (run.Waiting == nil || f.stays) {
		p.d.add(&events.RunClaimed{RunID: f.runID, Owner: f.owner})
	}
	switch {
	case run.Waiting != nil:
		return awaitInput
	case run.Answered() || run.Failure != nil:
		return p.end(run.Failure, false)
	case run.Steps >= p.MaxSteps:
		return p.end(llm.Failf(events.CodeTooManySteps, "the model is still calling tools after %d steps", run.Steps), false)
	}
	return p.step()
}

// halt ends the run with the runner's own failure. A run that waits and can be asked for again is left waiting.
func (p *planner) halt() action {
	switch {
	case len(p.f.running) > 0:
		return awaitTools
	case p.d.Run.Waiting != nil && !p.f.final:
		return leave
	default:
		return p.end(p.f.failure, p.f.final)
	}
}

func (p *planner) end(failure *llm.Failure, cancelled bool) action {
	p.d.add(p.d.Run.End(failure, cancelled))
	return ended
}

// step sees to the open tool calls and, once each has its result, makes the next model call.
func (p *planner) step() action {
	switch {
	case !p.advanceTools():
		return decideAgain
	case len(p.f.running)+len(p.start) > 0:
		return awaitTools
	case len(p.d.ToolCalls) > 0:
		p.d.add(p.waitOf(p.d.State))
		return awaitInput
	}
	data, err := p.d.NextStep(p.request())
	if err != nil {
		return p.end(llm.Failf(llm.CodeInvalidRequest, "%v", err), false)
	}
	p.d.add(data...)
	p.call.CallRef = data[len(data)-1].(*events.Request).CallRef
	return awaitCall
}

// request returns the next step's, from the agent as it is now and what the run's starter asked for.
func (p *planner) request() events.Request {
	run, r := p.d.Run, p.Request
	asked := run.Started
	r.Route, r.Model = cmp.Or(asked.Route, r.Route), cmp.Or(asked.Model, r.Model)
	if asked.System != "" || len(asked.SystemBlocks) > 0 {
		r.System, r.SystemBlocks = asked.System, asked.SystemBlocks
	}
	r.Labels, r.Deadline = asked.Labels, earlier(run.Deadline, p.f.callDeadline)
	if asked.Options != nil {
		r.Options = *asked.Options
	}
	if choice := r.Options.ToolChoice; choice != nil && choice.Mode == llm.ToolRequired && run.Steps > 0 {
		r.Options.ToolChoice = nil // or the model could never stop
	}
	return r
}

// waitOf returns the event of a run whose open tool calls all wait, or stand behind one that does.
func (a *Agent) waitOf(s *events.State) *events.RunWaiting {
	w := &events.RunWaiting{RunRef: s.Run.Ref(), For: events.WaitResult, Labels: s.Run.Labels}
	for _, c := range a.due(s) {
		switch {
		case c.AwaitsApproval():
			w.For, w.Until = events.WaitApproval, earlier(w.Until, c.Requested.Until)
		case c.Suspended != nil && c.Suspended.For == events.WaitApproval:
			w.For, w.Until = events.WaitApproval, earlier(w.Until, c.Suspended.Until)
		}
	}
	return w
}

// due returns the open tool calls whose turn it is.
func (a *Agent) due(s *events.State) []events.OpenToolCall {
	if a.Parallel {
		return s.ToolCalls
	}
	return s.ToolCalls[:min(len(s.ToolCalls), 1)]
}

// pausedChild is a suspended sub-agent, which goes on once its own run can.
type pausedChild struct {
	session string
	agent   *Agent // nil if this deploy lacks it
}

func (a *Agent) pausedChildren(s *events.State) (paused []pausedChild) {
	for _, c := range a.due(s) {
		if c.Suspended == nil || c.Child() == "" || c.AwaitsApproval() {
			continue
		}
		child := pausedChild{session: c.Child()}
		if tool := a.Tools[c.Name]; tool != nil {
			child.agent = tool.Agent
		}
		paused = append(paused, child)
	}
	return paused
}

// childrenOf returns the runs of the sub-agents that have no result yet.
func childrenOf(s *events.State) (children []events.RunLink) {
	for _, c := range s.ToolCalls {
		if c.Child() != "" {
			children = append(children, events.RunLink{Session: c.Child(), RunID: c.Key})
		}
	}
	return children
}

func cancelledFailure() *llm.Failure { return llm.Failf(llm.CodeAborted, "the run was cancelled") }

func deadlineFailure() *llm.Failure { return llm.Failf(llm.CodeDeadline, "the run's deadline passed") }

// passed and earlier take the zero time as never.
func passed(t, now time.Time) bool { return !t.IsZero() && !t.After(now) }

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
