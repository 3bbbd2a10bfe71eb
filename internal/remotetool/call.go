package remotetool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"go.opentelemetry.io/otel/propagation"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// absenceGrace is how long a tool that nobody serves is asked for, since its process may be reconnecting.
	absenceGrace = 2 * time.Second
	absencePoll  = 100 * time.Millisecond
	// refusalTime is how soon the server says that a publish is forbidden.
	refusalTime = time.Second
)

// Call asks whoever serves subject to run the tool call that ctx belongs to. It never sends a request again that may have arrived.
func Call(ctx context.Context, conn *natsconn.Conn, subject, name string, arguments json.RawMessage) (string, error) {
	call := runner.ToolCallFrom(ctx)
	req := request{Name: name, Arguments: arguments, Key: call.Key, Session: call.Session, RunID: call.RunID, ToolCallID: call.ID}
	patience := absenceGrace
	deadline, bounded := ctx.Deadline()
	if bounded {
		patience = min(patience, time.Until(deadline)/2) // so that absence is reported before the timeout
	}
	for start := time.Now(); ; {
		if bounded {
			req.TimeoutMs = max(time.Until(deadline).Milliseconds(), 1)
		}
		answer, err := send(ctx, conn, subject, req)
		switch {
		case err == nil:
			return resultOf(answer)
		case !errors.Is(err, nats.ErrNoResponders):
			return "", err
		case time.Since(start)+absencePoll > patience || backoff.Sleep(ctx, absencePoll) != nil:
			return "", fmt.Errorf("no process serves the tool %q on %s, so %w", name, subject, runner.ErrNotRun)
		}
	}
}

func send(ctx context.Context, conn *natsconn.Conn, subject string, req request) (*nats.Msg, error) {
	body, err := json.Marshal(req)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", runner.ErrNotRun, err)
	}
	msg, trace := &nats.Msg{Subject: subject, Data: body, Header: nats.Header{}}, propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	for name, value := range trace {
		msg.Header.Set(name, value)
	}
	ctx, release := untilForbidden(ctx, conn, subject)
	defer release()
	answer, err := conn.RequestMsgWithContext(ctx, msg)
	switch {
	case err == nil, errors.Is(err, nats.ErrNoResponders):
		return answer, err
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, fmt.Errorf("its arguments are past the %d bytes of a NATS message, so %w", conn.MaxPayload(), runner.ErrNotRun)
	case errors.Is(context.Cause(ctx), nats.ErrPermissionViolation):
		return nil, fmt.Errorf("%w: %w", runner.ErrNotRun, context.Cause(ctx))
	default:
		return nil, fmt.Errorf("the tool gave no answer (%w), so %w", err, runner.ErrOutcomeUnknown)
	}
}

// untilForbidden returns a context that ends if the server refuses a publish on that subject, to which it gives no reply.
func untilForbidden(parent context.Context, conn *natsconn.Conn, subject string) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	briefly, stopTimer := context.WithTimeout(ctx, refusalTime)
	denied, stopWatching := conn.UntilDenied(briefly)
	context.AfterFunc(denied, func() {
		if cause := context.Cause(denied); strings.Contains(cause.Error(), "Publish to "+strconv.Quote(subject)) {
			cancel(cause)
		}
	})
	return ctx, func() {
		stopWatching()
		stopTimer()
		cancel(nil)
	}
}

// resultOf returns what a Go tool would have. A reply that cannot be read says nothing of what the tool did.
func resultOf(answer *nats.Msg) (string, error) {
	if code := answer.Header.Get(micro.ErrorCodeHeader); code != "" {
		return "", fmt.Errorf("the tool failed (%s): %s", code, answer.Header.Get(micro.ErrorHeader))
	}
	var r reply
	if err := json.Unmarshal(answer.Data, &r); err != nil || r.Result == nil && !r.Suspend && r.Outcome == "" {
		return "", fmt.Errorf(`the tool's reply %.200q is not a JSON object with a "result", so %w`, answer.Data, runner.ErrOutcomeUnknown)
	}
	text := string(r.Result)
	_ = json.Unmarshal(r.Result, &text) // any value but a string stays JSON
	switch {
	case r.Suspend:
		return "", runner.ErrSuspend
	case r.Outcome == events.ToolNotRun:
		return "", withText(runner.ErrNotRun, text)
	case r.Outcome != "":
		return "", withText(runner.ErrOutcomeUnknown, text)
	case r.IsError:
		return "", errors.New(text)
	default:
		return text, nil
	}
}

// withText returns an error that is outcome and says text, and says the outcome just once.
func withText(outcome error, text string) error {
	if before, after, said := strings.Cut(text, outcome.Error()); said || text == "" {
		return fmt.Errorf("%s%w%s", before, outcome, after)
	}
	return fmt.Errorf("%w: %s", outcome, text)
}
