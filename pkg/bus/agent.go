package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/llmbus/llmbus/pkg/llm"
)

const defaultMaxSteps = 25

// ErrTooManySteps says that the model was still calling tools at the limit.
var ErrTooManySteps = errors.New("the model is still calling tools at the step limit")

// Tool is a Go function that the model may call. An error from Run goes to the model as the result.
type Tool struct {
	llm.Tool
	Run func(ctx context.Context, arguments json.RawMessage) (string, error)
}

// NewTool makes a tool of a function whose arguments are a struct. The schema
// comes from the struct's `json` tags, with `jsonschema` tags as descriptions.
// It panics if the struct cannot be described, as with a channel field.
func NewTool[Args any](name, description string, run func(context.Context, Args) (string, error)) Tool {
	schema, err := jsonschema.For[Args](nil)
	var parameters []byte
	if err == nil {
		parameters, err = json.Marshal(schema)
	}
	if err != nil {
		panic(fmt.Sprintf("bus.NewTool(%q): %v", name, err))
	}
	return Tool{
		Tool: llm.Tool{Name: name, Description: description, Parameters: parameters},
		Run: func(ctx context.Context, arguments json.RawMessage) (string, error) {
			var args Args
			if err := json.Unmarshal(arguments, &args); err != nil {
				return "", fmt.Errorf("bad arguments: %w", err)
			}
			return run(ctx, args)
		},
	}
}

// Agent is a tool loop.
type Agent struct {
	Tools    []Tool
	MaxSteps int          // the most calls that one Run makes; default 25
	Watch    func(Update) // optional
}

// Run makes calls, and runs the tools that their answers ask for, until the
// model stops. It goes on after a pause. Only the winning attempt of a call can run a tool. If req has an
// ID, running it again after a crash repeats no step whose results were stored.
func (a Agent) Run(ctx context.Context, s *Session, req Request) (Outcome, error) {
	req.Tools = slices.Clone(req.Tools)
	for _, tool := range a.Tools {
		req.Tools = append(req.Tools, tool.Tool)
	}
	id := req.ID
	outcome, err := s.Stream(ctx, req, a.Watch)
	req.Reconcile = nil
	if choice := req.Options.ToolChoice; choice != nil && choice.Mode == llm.ToolRequired {
		req.Options.ToolChoice = nil // or the model could never stop
	}
	for step := 2; err == nil && (len(outcome.Message.ToolCalls()) > 0 || outcome.Finish.Kind == llm.FinishPaused); step++ {
		if step > cmp.Or(a.MaxSteps, defaultMaxSteps) {
			return outcome, ErrTooManySteps
		}
		if id != "" {
			req.ID = id + "-" + strconv.Itoa(step)
		}
		outcome, err = a.step(ctx, s, req, outcome.Message.ToolCalls())
	}
	return outcome, err
}

func (a Agent) step(ctx context.Context, s *Session, req Request, calls []llm.Block) (Outcome, error) {
	if req.ID != "" {
		if made, err := s.Join(ctx, req.ID); err == nil {
			return made.see(ctx, a.Watch)
		} else if !errors.Is(err, ErrNoCall) {
			return Outcome{}, err
		}
	}
	req.Messages = nil
	for _, call := range calls {
		req.Messages = append(req.Messages, a.answer(ctx, call))
	}
	return s.Stream(ctx, req, a.Watch)
}

func (a Agent) answer(ctx context.Context, call llm.Block) llm.Message {
	i := slices.IndexFunc(a.Tools, func(t Tool) bool { return t.Name == call.Name })
	if i < 0 {
		return llm.ToolError(call.ID, fmt.Sprintf("there is no tool named %q", call.Name))
	}
	result, err := a.Tools[i].Run(ctx, json.RawMessage(cmp.Or(call.Arguments, "{}")))
	if err != nil {
		return llm.ToolError(call.ID, err.Error())
	}
	return llm.ToolResult(call.ID, llm.Text(result))
}
