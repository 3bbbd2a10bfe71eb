// Package runner drives agents' runs. A run's state is the fold of its session's log, and
// decide, a pure function, says what follows from it. Everything else here is the I/O around
// that: one conditional append for each decision, the tools' goroutines, and the waits.
package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmbus/llmbus/pkg/events"
)

// Errors that callers branch on.
var (
	ErrBusy       = errors.New("the session has a call or a run under way")
	ErrIDReused   = errors.New("the call id or run id was already used for a different request")
	ErrNoRun      = errors.New("no such run")
	ErrNoToolCall = errors.New("no such tool call is waiting")
	// ErrSuspend and ErrOutcomeUnknown are for a tool to return.
	ErrSuspend        = errors.New("the tool's result will be given later")
	ErrOutcomeUnknown = errors.New("it is not known whether the tool call took effect")
)

// Agent is the code of an agent as this process has it. None of it is taken from the log.
type Agent struct {
	Name string
	// Request has the route, model, system prompt, tools and options of each step.
	Request  events.Request
	Tools    map[string]*Tool
	Parallel bool
	MaxSteps int

	TracerProvider trace.TracerProvider // may be nil

	// Await returns once a model call has its outcome, good or bad.
	Await func(ctx context.Context, session string, call events.CallRecord) error
}

// Tool is a function, or a sub-agent, that the model may call.
type Tool struct {
	Run   func(ctx context.Context, arguments json.RawMessage) (string, error)
	Agent *Agent // in the place of Run

	Schema                   *jsonschema.Resolved // nil: any JSON
	Idempotent, Approval     bool
	Timeout, ApprovalTimeout time.Duration
}

// CompileSchema prepares a tool's parameters for checking. It returns nil if there are none.
func CompileSchema(parameters json.RawMessage) (*jsonschema.Resolved, error) {
	if len(parameters) == 0 || string(parameters) == "null" {
		return nil, nil
	}
	var schema jsonschema.Schema
	if err := json.Unmarshal(parameters, &schema); err != nil {
		return nil, err
	}
	// The validator refuses every instance under a draft that it does not know.
	if draft7 := "http://json-schema.org/draft-07/schema#"; schema.Schema != draft7 {
		schema.Schema = ""
	}
	return schema.Resolve(nil)
}

// CheckJSON reports why text is not JSON that satisfies the schema, which may be nil.
func CheckJSON(schema *jsonschema.Resolved, text []byte) error {
	var value any
	if err := json.Unmarshal(text, &value); err != nil || schema == nil {
		return err
	}
	return schema.Validate(value)
}

func argumentsOf(c events.OpenToolCall) json.RawMessage {
	return json.RawMessage(cmp.Or(c.Arguments, "{}"))
}

// check returns what to tell the model of a call that cannot be run, or "".
func (a *Agent) check(c events.OpenToolCall) string {
	tool := a.Tools[c.Name]
	if tool == nil {
		return fmt.Sprintf("there is no tool named %q", c.Name)
	}
	if err := CheckJSON(tool.Schema, argumentsOf(c)); err != nil {
		return "bad arguments: " + err.Error()
	}
	return ""
}
