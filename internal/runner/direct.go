package runner

import (
	"context"
	"errors"
	"log/slog"

	"github.com/llmbus/llmbus/pkg/events"
)

// ErrNotRun is for a tool to return when it is sure that nothing was started.
var ErrNotRun = errors.New("the tool call was not run")

// Result is how a tool's function ended.
type Result struct {
	Text      string
	IsError   bool
	Outcome   events.ToolOutcome
	Suspended bool
}

// Call runs a tool's function for a run in another process, as that run's own runner would.
func (t *Tool) Call(ctx context.Context, logger *slog.Logger, call ToolCall, arguments string) Result {
	c := events.OpenToolCall{ToolRef: events.ToolRef{ToolCallID: call.ID, Name: call.Name, Key: call.Key}, Arguments: arguments}
	if err := CheckJSON(t.Schema, argumentsOf(c)); err != nil {
		return Result{Text: "bad arguments: " + err.Error(), IsError: true, Outcome: events.ToolNotRun}
	}
	ctx = context.WithValue(ctx, toolCallKey{}, call)
	r := t.withTimeout(ctx, c.ToolRef, func(ctx context.Context) report { return t.invoke(ctx, logger, c) })
	switch {
	case r.waitsFor != "":
		return Result{Suspended: true}
	case r.result == nil:
		return Result{Text: noteInterrupted, IsError: true, Outcome: events.ToolUnknown}
	}
	block := r.result.Content[0]
	return Result{Text: block.Content[0].Text, IsError: block.IsError, Outcome: r.outcome}
}
