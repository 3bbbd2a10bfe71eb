package bus

import (
	"context"
	"errors"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Errors to test for with errors.Is. A call that was accepted and then failed gives a *llm.Failure instead.
var (
	// ErrInvalid marks input that was refused. Nothing was stored.
	ErrInvalid = input.ErrInvalid
	// ErrNotRunning says that a service which the call needs is not running.
	ErrNotRunning = control.ErrNotRunning
	// ErrBusy says that another call or a run is under way, to a request with NoWait.
	ErrBusy = runner.ErrBusy
	// ErrIDReused says that the id of a call or a run already belongs to a different request.
	ErrIDReused = runner.ErrIDReused
	// ErrNoCall says that the session has no call with that id, or none under way.
	ErrNoCall = errors.New("no such call")
	// ErrNoSession says that nothing was ever stored under the id, or that it was deleted.
	ErrNoSession = journal.ErrNoSession
	// ErrPruned says that the session is now only a file, and takes no more events.
	ErrPruned = journal.ErrPruned
	// ErrTooLarge is the ErrInvalid of a request past llm.MaxRequestBytes.
	ErrTooLarge = journal.ErrTooLarge
	// ErrForeign says that a message on the log's subjects is no part of any log.
	ErrForeign = journal.ErrForeign
)

func invalid(err error) error { return input.Invalid(err) }

// refusal turns the journal's reasons for not storing something into this package's errors.
func refusal(err error) error {
	switch {
	case errors.Is(err, journal.ErrTooLarge), errors.Is(err, journal.ErrNotJSON):
		return invalid(err)
	case errors.Is(err, journal.ErrFull):
		return llm.Failf(llm.CodeStorageFull, "%v", err)
	default:
		return err
	}
}

// CodeUnavailable is the code that FailureOf gives to trouble with the bus itself. It is never stored.
const CodeUnavailable llm.Code = "UNAVAILABLE"

// FailureOf words any error of this package as a failure, for a reply in JSON.
func FailureOf(err error) *llm.Failure {
	if failure, ok := errors.AsType[*llm.Failure](err); ok {
		return failure
	}
	code := CodeUnavailable
	switch {
	case errors.Is(err, context.Canceled):
		code = llm.CodeAborted
	case errors.Is(err, context.DeadlineExceeded):
		code = llm.CodeDeadline
	case errors.Is(err, ErrTooManySteps):
		code = events.CodeTooManySteps
	case errors.Is(err, ErrNoRun), errors.Is(err, ErrNoToolCall), errors.Is(err, ErrInvalid), errors.Is(err, ErrBusy), errors.Is(err, ErrNoCall), errors.Is(err, ErrNoSession), errors.Is(err, ErrPruned):
		code = llm.CodeInvalidRequest
	}
	return &llm.Failure{Code: code, Message: err.Error()}
}
