package events

import (
	"time"
)

// ToolOutcome marks a result that is llmbus's account of a tool call, and not what the tool returned.
type ToolOutcome string

// The outcomes. A result that the tool gave has none.
const (
	ToolNotRun  ToolOutcome = "not-run"
	ToolUnknown ToolOutcome = "unknown" // the tool may or may not have taken effect
)

// ToolRef names one tool call of the model's latest reply.
type ToolRef struct {
	ToolCallID string `json:"toolCallId"`
	Name       string `json:"name"`
	// Key is the same on every try, and unique across sessions. A model may use an id again.
	Key string `json:"key"`
}

// ToolCall is stored before a tool runs: none starts without one.
type ToolCall struct {
	Mark  Mark   `json:"llmbus"`
	RunID string `json:"runId"`
	ToolRef
	Owner      string `json:"owner"` // the runner's token
	Idempotent bool   `json:"idempotent,omitempty"`
	// Child is the session in which the tool runs, if it is a sub-agent.
	Child string `json:"child,omitempty"`
}

// ToolSuspended says that a started tool has let go of its process: its result
// will be given from outside, or it is a sub-agent whose own run waits.
type ToolSuspended struct {
	RunRef
	ToolRef
	For   WaitKind  `json:"for"`
	Until time.Time `json:"until,omitzero"` // when a sub-agent's first approval times out
}

// ApprovalRequested asks a person whether a tool call may run.
type ApprovalRequested struct {
	RunRef
	ToolRef
	Arguments string `json:"arguments"`
	// Why is set if the tool needs no approval as a rule, or there is more for the person to know.
	Why    string    `json:"why,omitempty"`
	Until  time.Time `json:"until,omitzero"` // when it times out
	Labels Labels    `json:"labels,omitempty"`
}

// ApprovalDecided answers an ApprovalRequested. It alone has the kind "approval", so permissions can say who may decide.
type ApprovalDecided struct {
	RunRef
	ToolRef
	// Arguments are those that were decided on. The event counts for no others.
	Arguments string `json:"arguments"`
	Approved  bool   `json:"approved"`
	By        string `json:"by,omitempty"`
	Reason    string `json:"reason,omitempty"`
}

// EventType implements Data.
func (*ToolCall) EventType() Type { return TypeToolCall }

// EventType implements Data.
func (*ToolSuspended) EventType() Type { return TypeToolSuspended }

// EventType implements Data.
func (*ApprovalRequested) EventType() Type { return TypeApprovalRequested }

// EventType implements Data.
func (*ApprovalDecided) EventType() Type { return TypeApprovalDecided }
