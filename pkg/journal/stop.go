package journal

import (
	"context"
	"fmt"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Stop is a durable request to end a call: at once, or at its deadline. It is
// stored outside the session's conditional range, so it never waits for the writer.
// It applies only to a call stored before it, because a deleted session's ids can come again.
type Stop struct {
	Session  string    `json:"-"`
	CallID   string    `json:"callId"`
	Deadline time.Time `json:"deadline,omitzero"`
}

// Failure returns how the call ends.
func (s Stop) Failure() *llm.Failure {
	if s.Deadline.IsZero() {
		return llm.Failf(llm.CodeAborted, "the call was cancelled")
	}
	return llm.Failf(llm.CodeDeadline, "the call's deadline passed")
}

// ParseStop reads a message from a stop subject.
func ParseStop(subject string, body []byte) (Stop, error) {
	var s Stop
	if err := json.Unmarshal(body, &s); err != nil {
		return s, fmt.Errorf("%w: not a stop request: %w", ErrUnreadable, err)
	}
	s.Session, _ = events.SplitSubject(subject)
	return s, nil
}

func (j *Journal) stopMessage(s Stop) *nats.Msg {
	body, _ := json.Marshal(s) // the request that holds the same deadline has been encoded
	return &nats.Msg{Subject: j.names.Stop(s.Session), Data: body, Header: nats.Header{}}
}

// Cancel stores a request to end a call now.
func (j *Journal) Cancel(ctx context.Context, session, callID string) error {
	return j.RequestStop(ctx, Stop{Session: session, CallID: callID})
}

// Cancelled reports whether the session's latest stop request cancels the call whose request is at that position.
func (j *Journal) Cancelled(ctx context.Context, session, callID string, request uint64) (bool, error) {
	r, err := j.lastOn(ctx, j.names.Stop(session))
	if err != nil || r.Position <= request {
		return false, err
	}
	s, err := ParseStop(r.Subject, r.Body)
	return err == nil && s.CallID == callID && s.Deadline.IsZero(), nil
}

// RequestStop stores a request to end a call.
func (j *Journal) RequestStop(ctx context.Context, s Stop) error {
	msgs := []*nats.Msg{j.stopMessage(s)}
	return j.withOverdraft(ctx, msgs, func() error {
		return j.Persist(ctx, func() error {
			_, err := j.appender.append(ctx, msgs)
			return err
		})
	})
}
