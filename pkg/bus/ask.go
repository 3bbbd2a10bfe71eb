package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/llm"
)

// cancelTimeout bounds storing the cancel of a call whose context has ended.
const cancelTimeout = 5 * time.Second

// Ask makes a call and returns its outcome. If the call fails, the error is a
// *llm.Failure. If ctx ends first, so does the call, and the error is ctx's.
func (s *Session) Ask(ctx context.Context, req Request) (Outcome, error) {
	return s.Stream(ctx, req, nil)
}

// Stream is Ask that shows each update to watch on the way.
func (s *Session) Stream(ctx context.Context, req Request, watch func(Update)) (Outcome, error) {
	if deadline, ok := ctx.Deadline(); ok && (req.Deadline.IsZero() || deadline.Before(req.Deadline)) {
		req.Deadline = deadline
	}
	call, err := s.Send(ctx, req)
	if unconfirmed, ok := errors.AsType[unconfirmedError](err); ok {
		err = errors.Join(err, s.abort(ctx, unconfirmed.callID, req.Deadline))
	}
	if err != nil {
		return Outcome{}, withContextError(ctx, overdue(ctx, err))
	}
	outcome, err := call.watch(ctx, watch)
	if outcome.CallID == "" && ctx.Err() != nil {
		err = withContextError(ctx, errors.Join(err, s.abort(ctx, call.record.CallID, call.deadline)))
	}
	return outcome, overdue(ctx, err)
}

// watch is Wait that shows each update on the way, unless show is nil.
func (c *Call) watch(ctx context.Context, show func(Update)) (_ Outcome, err error) {
	if show == nil {
		return c.Wait(ctx)
	}
	var u Update
	for u, err = range c.Updates(ctx) {
		if u.Kind != "" {
			show(u)
		}
	}
	if u.Outcome == nil {
		return Outcome{}, err
	}
	return *u.Outcome, err
}

// abort cancels a call whose context has ended, unless its own deadline ends it anyway.
func (s *Session) abort(ended context.Context, callID string, deadline time.Time) error {
	if !deadline.IsZero() && !deadline.After(time.Now()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), cancelTimeout)
	defer cancel()
	return control.Cancel(ctx, s.client.j, s.id, callID)
}

// overdue gives the same error whether a context or its call was the first to notice their shared deadline.
func overdue(ctx context.Context, err error) error {
	deadline, limited := ctx.Deadline()
	if failure, ok := errors.AsType[*llm.Failure](err); ok && failure.Code == llm.CodeDeadline && limited && !deadline.After(time.Now()) {
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	}
	return err
}

// withContextError makes an error that is the cause of ctx's end also match ctx.Err().
func withContextError(ctx context.Context, err error) error {
	if ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)) || errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}
