package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// maxResultBytes leaves room in a write for the request that follows a result.
const maxResultBytes = llm.MaxRequestBytes * 3 / 4

// ToolCall is what a tool may know of the call that it serves.
type ToolCall struct {
	Session string // a sub-agent's own, if the tool is a sub-agent's
	RunID   string
	ID      string // as the model gave it
	Name    string
	// Key is the same on every try, and unique across sessions. Give it to the other system as its idempotency key.
	Key string
}

// ToolFunc runs a tool.
type ToolFunc = func(ctx context.Context, arguments json.RawMessage) (string, error)

type toolCallKey struct{}

// ToolCallFrom returns the call that a tool's context belongs to, or the zero value.
func ToolCallFrom(ctx context.Context) ToolCall {
	call, _ := ctx.Value(toolCallKey{}).(ToolCall)
	return call
}

// report is how a tool's goroutine ended. With nothing but its call, the tool was interrupted, and the log is left to say so.
type report struct {
	call events.ToolRef

	result  *llm.Message
	outcome events.ToolOutcome
	size    int
	cost    *money.Bill // of a sub-agent that has ended

	waitsFor events.WaitKind
	until    time.Time

	failure *llm.Failure // a sub-agent's, which its parent's run shares
	err     error        // the bus failed a sub-agent
}

// reportOf turns what a tool returned into a report.
func reportOf(call events.ToolRef, text string, err error) report {
	r := report{call: call}
	switch {
	case errors.Is(err, ErrSuspend):
		r.waitsFor = events.WaitResult
		return r
	case errors.Is(err, ErrOutcomeUnknown):
		r.outcome = events.ToolUnknown
	case errors.Is(err, ErrNotRun):
		r.outcome = events.ToolNotRun
	}
	if err != nil {
		text = err.Error()
	}
	result := llm.ToolResult(call.ToolCallID, llm.Text(text))
	result.Content[0].IsError = err != nil
	if r.size = encodedSize(text); r.size > maxResultBytes {
		result = llm.ToolError(call.ToolCallID, fmt.Sprintf("The tool ran, but what it returned is past the limit of %d MiB.", maxResultBytes>>20))
	}
	r.result = &result
	return r
}

// encodedSize is exact where it could matter: an escape takes at most six bytes.
func encodedSize(text string) int {
	if len(text) < maxResultBytes/6 {
		return len(text)
	}
	encoded, _ := json.MarshalWithOption(text, json.DisableHTMLEscape()) // a string always encodes
	return len(encoded)
}

// errTimeout is the cause of a tool's context that has outlasted the tool's Timeout.
var errTimeout = errors.New("the tool's timeout passed")

// withTimeout runs a tool, but does not wait for it past its Timeout.
func (t *Tool) withTimeout(ctx context.Context, call events.ToolRef, run func(context.Context) report) report {
	var expired <-chan time.Time
	if t.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, t.Timeout, errTimeout)
		defer cancel()
		expired = time.After(t.Timeout)
	}
	done := make(chan report, 1)
	go func() {
		r := reportOf(call, "", errors.New("the tool's goroutine exited")) // by runtime.Goexit
		defer func() { done <- r }()
		r = run(ctx)
	}()
	select {
	case r := <-done:
		if r.result != nil || r.waitsFor != "" || !errors.Is(context.Cause(ctx), errTimeout) {
			return r
		}
	case <-expired:
	}
	return reportOf(call, "", fmt.Errorf("the tool did not return within %v, so %w", t.Timeout, ErrOutcomeUnknown))
}

// invoke runs a tool's function. An error after ctx has ended says nothing of what the tool did, so it is no result.
func (t *Tool) invoke(ctx context.Context, logger *slog.Logger, c events.OpenToolCall) (r report) {
	defer func() {
		if panicked := recover(); panicked != nil {
			logger.Error("a tool panicked", "tool", c.Name, "session", ToolCallFrom(ctx).Session, "panic", panicked, "stack", string(debug.Stack()))
			r = reportOf(c.ToolRef, "", fmt.Errorf("the tool panicked: %v", panicked))
		}
	}()
	text, err := t.Run(ctx, argumentsOf(c))
	switch notRun := errors.Is(err, ErrNotRun); {
	case notRun && c.Starts > 0:
		err = fmt.Errorf("an earlier try was interrupted, so %w. Of this try: %w", ErrOutcomeUnknown, err)
	case err != nil && ctx.Err() != nil && !notRun && !errors.Is(err, ErrSuspend):
		return report{call: c.ToolRef}
	}
	return reportOf(c.ToolRef, text, err)
}
