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

// Stop is a durable request to end a call or an agent's run: at once, or at its deadline. It is
// stored outside the session's conditional range, so it never waits for the writer.
// It applies only to a call stored before it, because a deleted session's ids can come again.
type Stop struct {
	Session  string    `json:"-"`
	CallID   string    `json:"callId,omitempty"`
	RunID    string    `json:"runId,omitempty"` // in the place of CallID
	Deadline time.Time `json:"deadline,omitzero"`
	Orphaned bool      `json:"orphaned,omitempty"` // the call's gateway is gone
	Lost     bool      `json:"lost,omitempty"`     // the store has lost the call's later events
}

// Failure returns how the call ends.
func (s Stop) Failure() *llm.Failure {
	if s.Orphaned {
		return llm.Failf(llm.CodeAborted, "the gateway that held the client's connection is gone")
	}
	if s.Lost {
		return llm.Failf(llm.CodeAborted, "the NATS store lost the end of the call")
	}
	if s.Deadline.IsZero() {
		return llm.Failf(llm.CodeAborted, "the call was cancelled")
	}
	return llm.Failf(llm.CodeDeadline, "the call's deadline passed")
}

// ParseStop reads a message from a stop subject.
func ParseStop(subject string, body []byte) (Stop, error) {
	var s Stop
	if err := json.Unmarshal(body, &s); err != nil {
		return s, fmt.Errorf("%w: not a stop request: %w", ErrForeign, err)
	}
	s.Session, _ = events.SplitSubject(subject)
	return s, nil
}

// runDeadline returns the stop request of an event that gives a run a deadline.
func runDeadline(e events.Event) (stop Stop, ok bool) {
	switch d := e.Data.(type) {
	case *events.RunStarted:
		stop = Stop{Session: e.Session, RunID: d.RunID, Deadline: d.Deadline}
	case *events.RunResumed:
		stop = Stop{Session: e.Session, RunID: d.RunID, Deadline: d.Deadline}
	}
	return stop, !stop.Deadline.IsZero()
}

func (j *Journal) stopMessage(s Stop) *nats.Msg {
	body, _ := json.Marshal(s) // the request that holds the same deadline has been encoded
	return &nats.Msg{Subject: j.names.Stop(s.Session), Data: body, Header: nats.Header{}}
}

// RequestStop stores a request to end a call.
func (j *Journal) RequestStop(ctx context.Context, s Stop) error {
	return j.conn.Retry(ctx, func() error { return j.AppendBeside(ctx, j.stopMessage(s)) })
}
