package events

import (
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// RunState is the state of an agent's run.
type RunState struct {
	Started *RunStarted
	// Position is that of its start, or of its resumption after a failure. A stop request stored before it does not apply.
	Position uint64
	Trace    string
	Labels   Labels // the session's and the run's own
	Deadline time.Time

	Owner   string      // the token of its runner; empty while it has none
	Waiting *RunWaiting // nil unless it waits
	Ended   *RunEnded   // nil while it is under way

	Spent    money.Total // on its calls and its sub-agents
	Steps    int         // its model calls that succeeded
	LastCall string      // the id of its latest call that has an outcome
	// Failure is that call's. A new runner clears it, and so tries the step again.
	Failure *llm.Failure

	prompt []llm.Message // until a call with it succeeds
	answer *llm.Message
}

// Ref names the run.
func (r *RunState) Ref() RunRef { return r.Started.RunRef }

// UnderWay reports whether there is a run that has not ended. It may be waiting.
func (r *RunState) UnderWay() bool { return r != nil && r.Ended == nil }

// Answered reports whether the model has given its final answer.
func (r *RunState) Answered() bool { return r.answer != nil }

// Resumable reports whether the run has failed, and may go on if nothing else has been said since.
func (r *RunState) Resumable() bool {
	return r.Ended != nil && r.Ended.Failure != nil && !r.Ended.Cancelled
}

// End returns the event that ends the run with that failure, unless it has its answer already.
func (r *RunState) End(failure *llm.Failure, cancelled bool) *RunEnded {
	ended := &RunEnded{RunRef: r.Ref(), CallID: r.LastCall, Steps: r.Steps, Labels: r.Labels, Cost: new(r.Spent.Bill())}
	if r.answer != nil {
		ended.Text = r.answer.Text()
	} else {
		ended.Failure, ended.Cancelled = failure, cancelled
	}
	return ended
}

// FindRun looks a run up by its id, or returns nil. A fork does not inherit its parent's runs.
func (s *State) FindRun(id string) *RunState {
	if s.Run != nil && s.Run.Started.RunID == id {
		return s.Run
	}
	return s.runs[id]
}

// takeRunEvent folds in one of the event types that only a run has.
func (s *State) takeRunEvent(e Event) error {
	switch d := e.Data.(type) {
	case *RunStarted:
		return s.startRun(e, d)
	case *RunResumed:
		return s.resumeRun(e, d)
	case *RunClaimed:
		return s.inRun(e, d.RunID, func() error {
			s.Run.Owner, s.Run.Failure = d.Owner, nil
			return nil
		})
	case *RunWaiting:
		return s.inRun(e, d.RunID, func() error { return s.waitRun(d) })
	case *RunEnded:
		return s.inRun(e, d.RunID, func() error { return s.endRun(d) })
	case *ToolCall:
		return s.inToolCall(e, d.RunID, d.ToolRef, func(c *OpenToolCall) error {
			err := c.start(d, s.Run.Owner)
			if err == nil {
				s.Run.noteSubAgent(c)
			}
			return err
		})
	case *ToolSuspended:
		return s.inToolCall(e, d.RunID, d.ToolRef, func(c *OpenToolCall) error { return c.suspend(d) })
	case *ApprovalRequested:
		return s.inToolCall(e, d.RunID, d.ToolRef, func(c *OpenToolCall) error { return c.request(d) })
	case *ApprovalDecided:
		return s.inToolCall(e, d.RunID, d.ToolRef, func(c *OpenToolCall) error { return c.decide(d) })
	default:
		return breach("%s stands outside any call", e.Type())
	}
}

func (s *State) inRun(e Event, id string, apply func() error) error {
	if s.runUnderWay() != id || id == "" {
		return breach("%s names run %.140q, which is not under way", e.Type(), id)
	}
	return apply()
}

// runUnderWay returns the id of the run that is under way, if any.
func (s *State) runUnderWay() string {
	if !s.Run.UnderWay() {
		return ""
	}
	return s.Run.Started.RunID
}

func (s *State) startRun(e Event, d *RunStarted) error {
	switch {
	case s.Run.UnderWay():
		return breach("run %.140s starts while run %s is under way", d.RunID, s.runUnderWay())
	case d.RunID == "" || s.FindRun(d.RunID) != nil:
		return breach("run id %.140q is empty or used twice", d.RunID)
	}
	s.retireRun()
	s.Run = &RunState{
		Started: d, Position: e.Position, Trace: e.Trace, Labels: s.Header.Labels.With(d.Labels),
		Deadline: d.Deadline, prompt: slices.Clip(s.pending),
	}
	return nil
}

func (s *State) waitRun(d *RunWaiting) error {
	if s.Run.Waiting != nil || !slices.ContainsFunc(s.ToolCalls, OpenToolCall.Waits) {
		return breach("run %s waits already, or has nothing to wait for", d.RunID)
	}
	s.Run.Waiting = d
	// Only a process that started a run for itself stays with it.
	if s.Run.Started.Served || s.Run.Started.Root != nil {
		s.Run.Owner = ""
	}
	return nil
}

func (s *State) resumeRun(e Event, d *RunResumed) error {
	r := s.Run
	switch {
	case r == nil || r.Started.RunID != d.RunID || r.Waiting == nil && !r.Resumable():
		return breach("run %.140q is neither waiting nor the latest run with a failure to resume from", d.RunID)
	case r.Waiting != nil:
		r.Waiting = nil
	default:
		r.Ended, r.Failure, r.Position, r.Deadline = nil, nil, e.Position, d.Deadline
	}
	return nil
}

func (s *State) endRun(d *RunEnded) error {
	if (d.Failure == nil) != s.Run.Answered() {
		return breach("run %s must end with a failure if it has no answer, and only then", d.RunID)
	}
	s.Run.Ended, s.Run.Waiting, s.Run.Owner = d, nil, ""
	s.pending = nil // a prompt that no call answered is not history
	return nil
}

// retireRun moves the latest run, which has ended, among those that can no longer be resumed.
func (s *State) retireRun() {
	if s.Run == nil {
		return
	}
	if s.runs == nil {
		s.runs = map[string]*RunState{}
	}
	s.Run.prompt = nil
	s.runs[s.Run.Started.RunID] = s.Run
	s.Run, s.ToolCalls = nil, nil
}

// concludeStep folds the outcome of one of the run's calls into it.
func (s *State) concludeStep(outcome Event) {
	r := s.Run
	r.LastCall, r.Spent = s.Call.Request.CallID, r.Spent.Add(CallSpent(outcome.Data))
	if failed, ok := outcome.Data.(*Failed); ok {
		r.Failure = &failed.Failure
		return
	}
	m := outcome.Data.(*Message)
	r.Steps++
	r.Failure, r.prompt = nil, nil
	s.ToolCalls = s.openToolCalls(m.Message, outcome.Seq)
	if len(s.ToolCalls) == 0 && m.Finish.Kind != llm.FinishPaused {
		r.answer = &m.Message
	}
}

// leaveParent ends a fork's seed. The parent's runs stay the parent's, and so do its
// open tool calls: it may run them yet, so the fork knows nothing of their outcome.
func (s *State) leaveParent() {
	s.Run, s.runs, s.ToolCalls = nil, nil, nil
	for i := range s.unknown {
		s.unknown[i].Key = ""
	}
}
