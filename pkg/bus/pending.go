package bus

import (
	"context"

	"github.com/llmbus/llmbus/internal/runner"
)

// ErrNoToolCall says that no such tool call is waiting: it was answered or timed out, or its run has ended.
var ErrNoToolCall = runner.ErrNoToolCall

type (
	// Pending is a tool call that waits for a person's approval, or for its result.
	Pending = runner.Pending
	// Decision says which tool call is decided, by whom and why.
	Decision = runner.Decision
)

// Pending returns the tool calls that the session's run, or one of its sub-agents, waits for.
func (s *Session) Pending(ctx context.Context) ([]Pending, error) {
	return runner.ListPending(ctx, s.client.j, s.id)
}

// Approve lets a tool call that awaits approval run, and returns that call. It needs no running worker.
func (s *Session) Approve(ctx context.Context, decision Decision) (Pending, error) {
	return runner.Decide(ctx, s.client.j, s.id, true, decision)
}

// Deny refuses a tool call that awaits approval, and returns that call. The model is told, with the reason.
func (s *Session) Deny(ctx context.Context, decision Decision) (Pending, error) {
	return runner.Decide(ctx, s.client.j, s.id, false, decision)
}

// Resolve gives a tool call that returned ErrSuspend what its function would have returned.
// toolCall is its key or id. Only the first result counts, and a second gives ErrNoToolCall.
func (s *Session) Resolve(ctx context.Context, toolCall, result string, failure error) error {
	_, err := runner.Resolve(ctx, s.client.j, s.id, toolCall, result, failure)
	return refusal(err)
}
