// Package remotetool is both ends of a tool call over NATS: one request and one reply, in JSON.
package remotetool

import (
	"encoding/json"

	"github.com/llmbus/llmbus/pkg/events"
)

// request asks for one try of a tool call.
type request struct {
	Name       string          `json:"name"`
	Arguments  json.RawMessage `json:"arguments"`
	Key        string          `json:"key"`
	Session    string          `json:"session"`
	RunID      string          `json:"runId"`
	ToolCallID string          `json:"toolCallId"`
	// TimeoutMs is how long the caller will wait. It is no time of day, so clocks need not agree.
	TimeoutMs int64 `json:"timeoutMs,omitempty"`
}

// reply has a Result, unless it suspends the call.
type reply struct {
	Result  json.RawMessage    `json:"result,omitempty"` // a string is its text, and any other value its JSON
	IsError bool               `json:"isError,omitempty"`
	Outcome events.ToolOutcome `json:"outcome,omitempty"`
	Suspend bool               `json:"suspend,omitempty"`
}
