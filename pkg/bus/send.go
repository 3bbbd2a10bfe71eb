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

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const maxNameLength = 1024

// Request is one model call. The session supplies the history.
type Request struct {
	// ID makes the call idempotent: sending the same request with it again joins the first call.
	ID    string
	Route string // default: the caller's defaultRoute
	Model string // default: the route's model

	System string
	// SystemBlocks follow System. They are for a system prompt in parts, each with its own cache mark.
	SystemBlocks []llm.Block
	// Messages is what is new: a prompt, or the results of tool calls.
	// Assistant messages among them, and all before those, become history at once.
	Messages []llm.Message
	Tools    []llm.Tool
	Options  llm.Options

	Labels map[string]string
	// Deadline ends the call as DEADLINE, whether it is queued, streaming or waiting to retry.
	// If it passes while another call has the session, the failure is the same and nothing is stored.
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

// Send stores a call and returns without waiting for its reply. Once stored,
// the call runs to exactly one outcome, whatever happens to ctx or to this process.
func (s *Session) Send(ctx context.Context, req Request) (*Call, error) {
	return s.SendOnTerms(ctx, req, control.Terms{})
}

// SendOnTerms is Send for llmbus's own gateway, which alone can give terms.
func (s *Session) SendOnTerms(ctx context.Context, req Request, terms control.Terms) (*Call, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	req.Traceparent = traceparent(ctx, req.Traceparent)
	sub, err := req.submission()
	if err != nil {
		return nil, invalid(err)
	}
	sub.Request.Gateway = terms.Gateway
	// A call that has been made can be joined by its id even when no new one could be.
	refused := s.admit(ctx, req.Queue)
	if refused != nil && req.ID == "" {
		return nil, refused
	}
	return s.send(ctx, req, sub, terms, refused)
}

func (s *Session) admit(ctx context.Context, queue bool) error {
	_, err := s.client.caller(ctx, s.id)
	if queue && errors.Is(err, ErrNotRunning) {
		return nil
	}
	return err
}

// unconfirmedError says that a context ended before the server had said whether it stored a call.
type unconfirmedError struct {
	error
	callID string
}

func (e unconfirmedError) Unwrap() error { return e.error }

func (s *Session) send(ctx context.Context, req Request, sub events.Submission, terms control.Terms, refused error) (*Call, error) {
	// Listening first means that nothing of the reply has to be read back.
	follower, err := s.client.j.Follow(s.id)
	if err != nil {
		return nil, err
	}
	call := &Call{session: s, queue: req.Queue, chunksOnly: terms.ChunksOnly}
	var submitted bool
	onBusy := whenBusy{wait: !req.NoWait && refused == nil, queue: req.Queue, deadline: req.Deadline}
	stored, err := s.write(ctx, onBusy, func(state *events.State) ([]events.Event, error) {
		var known bool
		submitted = false
		if terms.Admit != nil && state.Header != nil {
			if err := terms.Admit(state.Header); err != nil {
				return nil, err
			}
		}
		call.record, known = state.FindCall(sub.Request.CallID)
		if known {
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
		if terms.Complete != nil {
			if err := terms.Complete(state, &sub); err != nil {
				return nil, err
			}
		}
		if terms.Check != nil && state.Call == nil {
			if err := terms.Check(); err != nil {
				return nil, err
			}
		}
		data, err := state.Submit(sub)
		submitted = err == nil
		input := journal.Data(data...)
		for i := range input {
			input[i].Trace = req.Traceparent
		}
		if err == nil && state.Header == nil && terms.Open != nil {
			opening := s.opening()
			terms.Open(opening.Data.(*events.Header))
			input = append([]events.Event{opening}, input...)
		}
		return input, invalid(err)
	})
	if errors.Is(err, ErrBusy) {
		err = cmp.Or(refused, err)
	}
	if len(stored) == 0 {
		follower.Close()
		switch {
		case err == nil:
			return call, nil
		case submitted && ctx.Err() != nil:
			return nil, unconfirmedError{err, sub.Request.CallID}
		default:
			return nil, err
		}
	}
	request := stored[len(stored)-1]
	call.record = events.CallRecord{CallRef: request.Data.(*events.Request).CallRef, Request: request.Position}
	call.deadline = req.Deadline
	follower.Seek(request.Position, true)
	call.follower.Store(follower)
	call.cleanup = runtime.AddCleanup(call, (*journal.Follower).Close, follower) // for a call that nobody follows
	return call, nil
}

func (r Request) submission() (events.Submission, error) {
	sub := events.Submission{Messages: r.Messages, Request: events.Request{
		CallRef: events.CallRef{CallID: r.ID}, Route: r.Route, Model: r.Model,
		System: r.System, SystemBlocks: r.SystemBlocks, Tools: r.Tools, Options: r.Options, Labels: r.Labels,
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
