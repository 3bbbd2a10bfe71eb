package bus

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// cancelTimeout bounds storing the cancel of a call whose context has ended.
	cancelTimeout = 5 * time.Second
	maxNameLength = 1024
)

// Request is one model call. The session supplies the history.
type Request struct {
	// ID makes the call idempotent: sending the same request with it again joins the first call.
	ID    string
	Route string // default: the caller's defaultRoute
	Model string // default: the route's model

	System string
	// Messages is what is new: a prompt, or the results of tool calls.
	// Assistant messages among them, and all before those, become history at once.
	Messages []llm.Message
	Tools    []llm.Tool
	Options  llm.Options

	Labels map[string]string
	// Deadline ends the call as DEADLINE, whether it is queued, streaming or waiting to retry.
	Deadline time.Time
	// Traceparent is the W3C trace context that the call's events carry. If it is
	// empty or invalid, that of the OpenTelemetry span in the call's context is taken.
	Traceparent string

	// Queue accepts the call with no caller running, and lets it wait for one.
	Queue bool
	// NoWait gives ErrBusy if another call is under way, rather than waiting for its end.
	NoWait bool
	// Reconcile is for a client that holds the whole conversation itself. Given
	// the history, which it must not change, it says how much of it to keep and
	// what follows, in the place of Messages. It may run more than once.
	Reconcile func(history []llm.Message) (keep int, messages []llm.Message)
}

// Prompt returns the request of one user message.
func Prompt(text string) Request { return Request{Messages: []llm.Message{llm.User(llm.Text(text))}} }

// Ask makes a call and returns its outcome. If the call fails, the error is a
// *llm.Failure. If ctx ends first, the call is cancelled.
func (s *Session) Ask(ctx context.Context, req Request) (Outcome, error) {
	return s.Stream(ctx, req, nil)
}

// Stream is Ask that shows each update to watch on the way.
func (s *Session) Stream(ctx context.Context, req Request, watch func(Update)) (Outcome, error) {
	if deadline, ok := ctx.Deadline(); ok && req.Deadline.IsZero() {
		req.Deadline = deadline
	}
	call, err := s.Send(ctx, req)
	if err != nil {
		return Outcome{}, err
	}
	return call.see(ctx, watch)
}

// see follows a call to its end, and cancels it if ctx ends first.
func (c *Call) see(ctx context.Context, watch func(Update)) (outcome Outcome, err error) {
	if watch == nil {
		outcome, err = c.Wait(ctx)
	} else {
		var u Update
		for u, err = range c.Updates(ctx) {
			if u.Kind != "" {
				watch(u)
			}
		}
		if u.Outcome != nil {
			outcome = *u.Outcome
		}
	}
	if outcome.CallID == "" && errors.Is(ctx.Err(), context.Canceled) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		err = errors.Join(err, c.Cancel(ctx))
	}
	return outcome, err
}

// Send stores a call and returns without waiting for its reply. Once stored,
// the call runs to exactly one outcome, whatever happens to ctx or to this process.
func (s *Session) Send(ctx context.Context, req Request) (*Call, error) {
	req.Traceparent = traceparent(ctx, req.Traceparent)
	sub, err := req.submission()
	if err != nil {
		return nil, invalid(err)
	}
	if err := s.admit(ctx, req.Queue); err != nil {
		if req.ID == "" {
			return nil, err
		}
		// A call that has been made can be joined even when no new one could be.
		return s.send(ctx, req, sub, err)
	}
	return s.send(ctx, req, sub, nil)
}

func (s *Session) admit(ctx context.Context, queue bool) error {
	caller, err := s.client.caller(ctx, s.id)
	if err == nil && caller.Refusal != nil {
		return caller.Refusal
	}
	if queue && errors.Is(err, ErrNotRunning) {
		return nil
	}
	return err
}

func (s *Session) send(ctx context.Context, req Request, sub events.Submission, refused error) (*Call, error) {
	// Listening first means that nothing of the reply has to be read back.
	follower, err := s.client.j.Follow(s.id)
	if err != nil {
		return nil, err
	}
	call := &Call{session: s, patient: req.Queue}
	stored, err := s.write(ctx, !req.NoWait && refused == nil, func(state *events.State) ([]events.Event, error) {
		var known bool
		if call.record, known = state.FindCall(sub.Request.CallID); known {
			if call.record.Digest != sub.Request.Digest {
				return nil, invalid(fmt.Errorf("call %s: %w", req.ID, ErrIDReused))
			}
			return nil, nil
		}
		if req.Reconcile != nil {
			var keep int
			keep, sub.Messages = req.Reconcile(state.History())
			sub.Keep = &keep
		}
		if refused != nil {
			return nil, refused
		}
		data, err := state.Submit(sub)
		input := journal.Data(data...)
		for i := range input {
			input[i].Trace = req.Traceparent
		}
		return input, invalid(err)
	})
	if errors.Is(err, ErrBusy) {
		err = cmp.Or(refused, err)
	}
	if len(stored) == 0 {
		follower.Close()
		if err != nil {
			return nil, err
		}
		return call, nil
	}
	request := stored[len(stored)-1]
	call.record = events.CallRecord{CallRef: request.Data.(*events.Request).CallRef, Request: request.Position}
	follower.Seek(request.Position, true)
	call.follower.Store(follower)
	call.cleanup = runtime.AddCleanup(call, (*journal.Follower).Close, follower) // for a call that nobody follows
	return call, nil
}

func (r Request) submission() (events.Submission, error) {
	sub := events.Submission{Messages: r.Messages, Request: events.Request{
		CallRef: events.CallRef{CallID: r.ID}, Route: r.Route, Model: r.Model,
		System: r.System, Tools: r.Tools, Options: r.Options, Labels: r.Labels,
	}}
	if err := sub.Request.Labels.Validate(); err != nil {
		return sub, err
	}
	if len(r.Route) > maxNameLength || len(r.Model) > maxNameLength {
		return sub, fmt.Errorf("a route or model is longer than the limit of %d bytes", maxNameLength)
	}
	if r.ID == "" {
		sub.Request.CallID = events.NewID()
	} else {
		if err := events.ValidateID("call", r.ID); err != nil {
			return sub, err
		}
		digest := sha256.New()
		if err := json.NewEncoder(digest).Encode(sub); err != nil {
			return sub, err
		}
		sub.Request.Digest = hex.EncodeToString(digest.Sum(nil)[:16])
	}
	sub.Request.Deadline = r.Deadline.UTC()
	return sub, nil
}
