package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Errors for a tool to return, as they are or wrapped.
var (
	// ErrSuspend leaves the call open until [Session.Resolve] gives its result. Meanwhile it holds nothing.
	ErrSuspend = runner.ErrSuspend
	// ErrOutcomeUnknown says that the tool cannot tell whether it took effect. It counts as an interruption.
	ErrOutcomeUnknown = runner.ErrOutcomeUnknown
)

// Tool is a Go function that the model may call. It gets only arguments that satisfy
// its Parameters. An error from Run, or a panic, goes to the model as the result.
type Tool struct {
	llm.Tool
	Run func(ctx context.Context, arguments json.RawMessage) (string, error)

	// Idempotent lets a call that was interrupted run again, with the same key. Otherwise
	// the model is told that its outcome is unknown, and a repeat of it waits for a person.
	Idempotent bool
	// Timeout, if set, ends the tool's context and the wait for it. Its outcome is then unknown.
	Timeout time.Duration
	// Approval has a person decide before each call.
	Approval bool
	// ApprovalTimeout, if set, is how long they have. The model is then told that the call was not run.
	ApprovalTimeout time.Duration

	agent *Agent // in the place of Run
}

// ToolCall is what a tool may know of the call that it serves.
type ToolCall = runner.ToolCall

// ToolCallFrom returns the call that a tool's context belongs to. Outside a tool it returns the zero value.
func ToolCallFrom(ctx context.Context) ToolCall { return runner.ToolCallFrom(ctx) }

// NewTool makes a tool of a function whose arguments are a struct. The schema comes from the struct's
// `json` tags, with `jsonschema` tags as descriptions. A field is required unless it is omitempty or omitzero.
// It panics if the struct cannot be described, as with a channel field.
func NewTool[Args any](name, description string, run func(context.Context, Args) (string, error)) Tool {
	return Tool{
		Tool: llm.Tool{Name: name, Description: description, Parameters: mustSchema[Args](name)},
		Run: func(ctx context.Context, arguments json.RawMessage) (string, error) {
			var args Args
			if err := json.Unmarshal(arguments, &args); err != nil {
				return "", fmt.Errorf("bad arguments: %w", err)
			}
			return run(ctx, args)
		},
	}
}

// WithTools returns a client whose agents call run in the place of every tool but a sub-agent. It serves bustest.
func (c *Client) WithTools(run runner.ToolFunc) *Client {
	return &Client{j: c.j, close: func() {}, tools: run}
}

func schemaOf[T any]() (json.RawMessage, error) {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		return nil, err
	}
	return json.Marshal(schema)
}

func mustSchema[Args any](tool string) json.RawMessage {
	schema, err := schemaOf[Args]()
	if err != nil {
		panic(fmt.Sprintf("bus.NewTool(%q): %v", tool, err))
	}
	return schema
}

func (t Tool) compile(client *Client, queue bool) (compiled *runner.Tool, err error) {
	compiled = &runner.Tool{Run: t.Run, Idempotent: t.Idempotent, Approval: t.Approval, Timeout: t.Timeout, ApprovalTimeout: t.ApprovalTimeout}
	if compiled.Schema, err = runner.CompileSchema(t.Parameters); err != nil {
		return nil, fmt.Errorf("its parameters are no JSON Schema that arguments can be checked against: %w", err)
	}
	switch {
	case t.Timeout < 0 || t.ApprovalTimeout < 0:
		err = errors.New("a timeout cannot be negative")
	case t.agent != nil:
		compiled.Idempotent = false // a repeat is a new task, whose tools have new keys
		compiled.Agent, err = t.agent.compile(client, Request{Queue: queue})
		err = errors.Join(err, validateAgentName(t.agent.Name))
	case t.Run == nil:
		err = errors.New("it has no Run function")
	case client != nil && client.tools != nil: // ServeTools has no client
		compiled.Run = client.tools
	}
	return compiled, err
}
