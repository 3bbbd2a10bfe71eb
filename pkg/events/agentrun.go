package events

import (
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// CodeTooManySteps ends a run whose model was still calling tools at the step limit.
const CodeTooManySteps llm.Code = "TOO_MANY_STEPS"

// RunRef names an agent's run: the steps from one prompt to one answer.
type RunRef struct {
	Mark  Mark   `json:"llmbus"`
	RunID string `json:"runId"`
	Agent string `json:"agent,omitempty"`
	// Root is set in a sub-agent's run. It names the outermost run, whose runner drives this one.
	Root *RunLink `json:"root,omitempty"`
}

// RunLink names a run in another session.
type RunLink struct {
	Session string `json:"session"`
	RunID   string `json:"runId"`
	Agent   string `json:"agent,omitempty"`
}

// RunStarted begins a run. Its prompt is the input just before it.
type RunStarted struct {
	RunRef
	// Served says that the run is for the agent's workers. Otherwise the process that started it drives it.
	Served bool `json:"served,omitempty"`
	// In a served run, Route, Model, the system prompt and Options stand in for the agent's own.
	Route        string       `json:"route,omitempty"`
	Model        string       `json:"model,omitempty"`
	System       string       `json:"system,omitempty"`
	SystemBlocks []llm.Block  `json:"systemBlocks,omitempty"`
	Options      *llm.Options `json:"options,omitempty"`

	Labels   Labels    `json:"labels,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Digest tells a repeat of this run from another use of its id. It covers the agent's name and the prompt.
	Digest string `json:"digest,omitempty"`
}

// RunClaimed gives a run to a runner, and fences the one before it.
type RunClaimed struct {
	Mark  Mark   `json:"llmbus"`
	RunID string `json:"runId"`
	Owner string `json:"owner"` // a random token
}

// WaitKind says what a run waits for.
type WaitKind string

// The kinds of wait. A run that waits for both says WaitApproval.
const (
	WaitApproval WaitKind = "approval"
	WaitResult   WaitKind = "result"
)

// RunWaiting says that a run can do nothing until someone decides a tool call or gives its result.
type RunWaiting struct {
	RunRef
	For    WaitKind  `json:"for"`
	Until  time.Time `json:"until,omitzero"` // when the first approval times out
	Labels Labels    `json:"labels,omitempty"`
}

// RunResumed says that a run can go on, after a wait or a failure.
type RunResumed struct {
	RunRef
	// Deadline is the new deadline of a run that had failed.
	Deadline time.Time `json:"deadline,omitzero"`
}

// RunEnded ends a run, with an answer or with a Failure.
type RunEnded struct {
	RunRef
	CallID  string       `json:"callId,omitempty"` // its last model call, if it made one
	Steps   int          `json:"steps"`            // its model calls that succeeded
	Text    string       `json:"text,omitempty"`
	Failure *llm.Failure `json:"failure,omitempty"`
	// Cancelled makes the failure final. After any other, the run may be resumed.
	Cancelled bool   `json:"cancelled,omitempty"`
	Labels    Labels `json:"labels,omitempty"`
	// Cost is that of its calls and its sub-agents, from its first start.
	Cost *money.Bill `json:"cost,omitempty"`
}

// EventType implements Data.
func (*RunStarted) EventType() Type { return TypeRunStarted }

// EventType implements Data.
func (*RunClaimed) EventType() Type { return TypeRunClaimed }

// EventType implements Data.
func (*RunWaiting) EventType() Type { return TypeRunWaiting }

// EventType implements Data.
func (*RunResumed) EventType() Type { return TypeRunResumed }

// EventType implements Data.
func (*RunEnded) EventType() Type { return TypeRunEnded }
