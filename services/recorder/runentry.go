package recorder

import (
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// runEntry is what the index knows of an agent's run that is under way. Like its entry, it is never changed.
type runEntry struct {
	State control.SessionState
	// Asked has the ids of the tool calls that await approval, which they may while other tools run.
	Asked []string `json:",omitempty"`
	Owner string   `json:",omitempty"` // the token of its runner
}

func (r *runEntry) in(state control.SessionState) *runEntry {
	if r == nil {
		return &runEntry{State: state}
	}
	return &runEntry{state, r.Asked, r.Owner}
}

func (r *runEntry) asking(id string) *runEntry {
	return &runEntry{r.State, append(slices.Clip(r.Asked), id), r.Owner}
}

func (r *runEntry) notAsking(id string) *runEntry {
	return &runEntry{r.State, slices.DeleteFunc(slices.Clone(r.Asked), func(asked string) bool { return asked == id }), r.Owner}
}

// applyToRun folds in an event's effect on the session's run, if it has any.
func (e *entry) applyToRun(event events.Event) {
	switch d := event.Data.(type) {
	case *events.RunStarted:
		e.Run, e.Agent, e.Failure = &runEntry{State: control.SessionQueued}, d.Agent, ""
		e.RunnerStays = !d.Served && d.Root == nil
		e.Tags = e.Tags.withLabels(tagCallLabel, d.Labels)
	case *events.RunResumed:
		e.Run, e.Failure = e.Run.in(control.SessionQueued), ""
	case *events.RunEnded:
		e.Run, e.State, e.Failure = nil, control.SessionSucceeded, ""
		e.OutOfBudget = d.Failure != nil && d.Failure.Code == llm.CodeBudgetExceeded
		if d.Failure != nil {
			e.State, e.Failure, e.Tags = control.SessionFailed, d.Failure.Code, e.Tags.with(tagCode, string(d.Failure.Code))
		}
	default:
		if e.Run != nil {
			e.Run = e.Run.after(event)
		}
	}
}

func (r *runEntry) after(event events.Event) *runEntry {
	switch d := event.Data.(type) {
	case *events.RunClaimed:
		claimed := *r
		claimed.Owner = d.Owner
		if r.State == control.SessionQueued {
			claimed.State = control.SessionRunning
		}
		return &claimed
	case *events.Request:
		return &runEntry{State: control.SessionRunning, Owner: r.Owner}
	case *events.ToolCall:
		return r.in(control.SessionRunning).notAsking(d.ToolCallID)
	case *events.ToolResult:
		return r.notAsking(d.Message.Source.CallID)
	case *events.ApprovalRequested:
		return r.asking(d.ToolCallID)
	case *events.ApprovalDecided:
		return r.notAsking(d.ToolCallID)
	case *events.ToolSuspended:
		if d.For == events.WaitApproval {
			return r.asking(d.ToolCallID)
		}
	case *events.RunWaiting:
		if d.For == events.WaitApproval {
			return r.in(control.SessionAwaitingApproval)
		}
		return r.in(control.SessionAwaitingResult)
	}
	return r
}

// longestBudgetPeriod is how long a run may have to wait for its budget to be reset.
const longestBudgetPeriod = 31 * 24 * time.Hour

// mayGoOn reports whether a prune must keep the session for its run. One that a budget stopped ages only once that has been reset.
func (e *entry) mayGoOn(idleSince time.Time) bool {
	awaitsBudget := e.OutOfBudget && e.UpdatedAt > idleSince.Add(-longestBudgetPeriod).UnixMilli()
	return e.Tombstone == 0 && (e.Run != nil || awaitsBudget)
}

// shownState is the state of the call under way, or else of the run under way, or else how the last of either ended.
func (e *entry) shownState() control.SessionState {
	switch {
	case e.busy() || e.Run == nil || e.Tombstone != 0:
		return e.State
	case len(e.Run.Asked) > 0:
		return control.SessionAwaitingApproval
	default:
		return e.Run.State
	}
}

// runner returns the token of the runner without which the session would not go on as it is shown to, if any.
func (e *entry) runner() string {
	if e.busy() || e.Run == nil {
		return ""
	}
	if state := e.shownState(); state == control.SessionRunning || state == control.SessionQueued && e.RunnerStays {
		return e.Run.Owner
	}
	return ""
}
