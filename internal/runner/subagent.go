package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Task is the arguments of a sub-agent's tool.
type Task struct {
	Task string `json:"task" jsonschema:"what to do, with all that is needed to do it: the agent sees nothing else of this conversation"`
}

// newChild returns the runner of a sub-agent's run, in the call's child session.
func (r *runner) newChild(sub *Agent, parent events.RunState, c events.OpenToolCall) *runner {
	var args Task
	_ = json.Unmarshal(argumentsOf(c), &args) // they satisfy the tool's schema
	root := cmp.Or(parent.Started.Root, &events.RunLink{Session: r.session, RunID: r.runID, Agent: parent.Started.Agent})
	child := newRunner(r.j, sub, c.Child(), c.Key, r.drain)
	child.start = &Start{
		Header: events.Header{ID: c.Child(), ParentSession: r.session, RootSession: r.rootAbove, ParentToolCall: c.Key, Labels: r.labels, Client: r.client},
		Run: events.RunStarted{
			RunRef: events.RunRef{RunID: c.Key, Agent: sub.Name, Root: root}, Labels: parent.Started.Labels, Deadline: parent.Deadline,
		},
		Messages: []llm.Message{llm.User(llm.Text(args.Task))}, Trace: parent.Trace,
	}
	return child
}

// serveParent drives a sub-agent's run from wherever that has got to, as its parent's tool call.
func (r *runner) serveParent(ctx context.Context, call events.ToolRef) report {
	var run events.RunState
	err := r.start.complete()
	if err == nil {
		run, err = r.drive(ctx)
	}
	switch {
	case isGone(err):
		return reportOfGoneChild(call)
	case errors.Is(err, input.ErrInvalid):
		return reportOf(call, "", fmt.Errorf("the sub-agent could not start: %w", err))
	case ctx.Err() != nil && !run.Answered():
		return report{call: call}
	case errors.Is(err, journal.ErrFull):
		return report{call: call, failure: llm.Failf(llm.CodeStorageFull, "%v", err)}
	case err != nil:
		return report{call: call, err: err}
	default:
		ended := reportOfChild(call, run)
		if run.Ended != nil {
			ended.cost = run.Ended.Cost
		}
		return ended
	}
}

func reportOfChild(call events.ToolRef, run events.RunState) report {
	switch end := run.Ended; {
	case run.Waiting != nil:
		return report{call: call, waitsFor: run.Waiting.For, until: run.Waiting.Until}
	case end == nil:
		return report{call: call} // it was handed on with its parent
	case end.Failure == nil:
		return reportOf(call, end.Text, nil)
	case !end.Cancelled && mayPass(end.Failure.Code):
		// Told of it, the parent's model would start the work afresh. Resuming the parent resumes it instead.
		return report{call: call, failure: end.Failure}
	case end.Steps > 0:
		return reportOf(call, "", fmt.Errorf("the sub-agent failed midway (%w), so %w", end.Failure, ErrOutcomeUnknown))
	default:
		return reportOf(call, "", fmt.Errorf("the sub-agent failed: %w", end.Failure))
	}
}

// mayPass reports whether a failure is not the task's own, so that the same step may succeed later.
func mayPass(code llm.Code) bool {
	switch code {
	case events.CodeTooManySteps, llm.CodeContextWindow, llm.CodeContentFilter, llm.CodeInvalidRequest:
		return false
	default:
		return true
	}
}

// canGoOn reports whether a suspended sub-agent has anything to do or to report. It watches the sessions that it reads.
func (r *runner) canGoOn(ctx context.Context, child pausedChild) (ready bool, err error) {
	if child.agent == nil {
		return true, nil
	}
	if err := r.watcher.watch(child.session); err != nil {
		return false, err
	}
	var own []pausedChild
	err = r.j.View(ctx, child.session, func(s *events.State) {
		ready = s.Run == nil || s.Run.Waiting == nil || passed(s.Run.Waiting.Until, time.Now())
		own = child.agent.pausedChildren(s)
	})
	for _, grandchild := range own {
		if err == nil && !ready {
			ready, err = r.canGoOn(ctx, grandchild)
		}
	}
	return ready, err
}
