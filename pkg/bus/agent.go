package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	defaultMaxSteps = 25
	defaultMaxRuns  = 64
	// maxAgentName keeps a name fit for a tool, at every provider, and for a consumer.
	maxAgentName = 64
)

// ErrTooManySteps says that the model was still calling tools at the limit.
var ErrTooManySteps = errors.New("the model is still calling tools at the step limit")

// Agent is a tool loop whose every step is in the log. A run that is resumed reads
// where it stands from there, so a deploy may change anything here but the name.
type Agent struct {
	// Name is needed to serve the agent, or to use it as a tool: 1 to 64 of A-Z a-z 0-9 _ -.
	Name string
	// System, Route, Model and Options apply where a run's request gives none.
	System  string
	Route   string
	Model   string
	Options llm.Options

	Tools []Tool
	// Parallel runs the tool calls of one reply at the same time. Otherwise each waits for the one before it.
	Parallel bool
	MaxSteps int // the most model calls that one run makes; default 25
	MaxRuns  int // the most runs that one Serve drives at once, not counting those that wait; default 64
	// Watch, if set, sees the updates of each model call. Under Serve, it is called for many runs at once.
	Watch func(Update)
	// TracerProvider makes a span for each try of a tool. The default is that of the span in Run's context, if any.
	TracerProvider trace.TracerProvider
}

// Run makes calls in this process, and runs the tools that their answers ask for, until the model
// stops. It returns the last call's outcome. While a tool awaits approval or its result, so does Run.
//
// If req has an ID, calling Run again joins that run, or resumes it after a crash or
// a failure. No stored call is made again, and no finished tool runs again.
// If ctx ends first, so do the model call and the tools' contexts, and the error is ctx's.
func (a Agent) Run(ctx context.Context, s *Session, req Request) (Outcome, error) {
	var watched string // the last call whose end Watch has seen
	if show := a.Watch; show != nil {
		a.Watch = func(u Update) {
			if u.Kind == Done {
				watched = u.Outcome.CallID
			}
			show(u)
		}
	}
	agent, err := a.compile(s.client, req)
	if err != nil {
		return Outcome{}, invalid(err)
	}
	start := s.runStart(ctx, a.Name, req)
	start.CallDigest = agent.Request.Digest
	agent.Request.Digest = ""
	start.Admit = func(ctx context.Context) error { return s.admit(ctx, req.Queue) }
	ended, err := runner.Run(ctx, s.client.j, agent, start)
	if err != nil {
		return Outcome{}, withContextError(ctx, refusal(err))
	}
	// A program may show the answer through Watch alone, also one that was stored before this Run.
	if a.Watch != nil && ended.Failure == nil && watched != ended.CallID {
		call, err := s.Join(ctx, ended.CallID)
		if err != nil {
			return Outcome{}, withContextError(ctx, err)
		}
		return call.watch(ctx, a.Watch)
	}
	outcome, err := s.outcomeOfRun(context.WithoutCancel(ctx), ended)
	return outcome, overdue(ctx, err)
}

// Serve is a worker: it takes the runs that are started for the agent's name, until ctx ends. Any number of processes
// may serve one name. When ctx ends it lets the running tools finish, leaves their runs to other workers, and returns nil.
func (a Agent) Serve(ctx context.Context, client *Client) error {
	agent, err := a.compile(client, Request{Queue: true})
	if err = errors.Join(err, validateAgentName(a.Name)); err != nil {
		return invalid(err)
	}
	return runner.Serve(ctx, client.j, agent, cmp.Or(a.MaxRuns, defaultMaxRuns))
}

// AsTool returns the agent as a tool of its own name, for another agent. Each call gives it a
// task in a child session, and its answer is the result. It resumes, waits and is cancelled with its parent.
func (a Agent) AsTool(description string) Tool {
	return Tool{Tool: llm.Tool{Name: a.Name, Description: description, Parameters: mustSchema[runner.Task](a.Name)}, agent: &a}
}

func validateAgentName(name string) error {
	if events.ValidateID("agent", name) != nil || len(name) > maxAgentName {
		return fmt.Errorf("bad agent name %.80q: want 1 to %d of A-Z a-z 0-9 _ -", name, maxAgentName)
	}
	return nil
}

// compile checks the agent, and returns it with req laid over its own settings.
func (a Agent) compile(client *Client, req Request) (*runner.Agent, error) {
	if a.MaxSteps < 0 || a.MaxRuns < 0 {
		return nil, errors.New("an agent's MaxSteps and MaxRuns cannot be negative")
	}
	agent := &runner.Agent{
		Name: a.Name, Tools: map[string]*runner.Tool{}, Parallel: a.Parallel, MaxSteps: cmp.Or(a.MaxSteps, defaultMaxSteps),
		TracerProvider: a.TracerProvider,
		Await: func(ctx context.Context, session string, call events.CallRecord) error {
			outcome, err := (&Call{session: &Session{client: client, id: session}, record: call, queue: req.Queue}).watch(ctx, a.Watch)
			if outcome.Failure != nil {
				return nil // the runner reads the failure from the log
			}
			return err
		},
	}
	if req.System == "" && len(req.SystemBlocks) == 0 {
		req.System = a.System
	}
	req.Route, req.Model = cmp.Or(req.Route, a.Route), cmp.Or(req.Model, a.Model)
	req.Options, req.Tools = *cmp.Or(givenOptions(req.Options), &a.Options), slices.Clone(req.Tools)
	for _, tool := range a.Tools {
		if agent.Tools[tool.Name] != nil {
			return nil, fmt.Errorf("two tools are named %.80q", tool.Name)
		}
		compiled, err := tool.compile(client, req.Queue)
		if err != nil {
			return nil, fmt.Errorf("tool %.80q: %w", tool.Name, err)
		}
		agent.Tools[tool.Name], req.Tools = compiled, append(req.Tools, tool.Tool)
	}
	sub, err := req.submission()
	agent.Request = sub.Request
	return agent, err
}
