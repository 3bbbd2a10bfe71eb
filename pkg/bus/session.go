package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Session is one conversation: a linear log with one call under way at a time.
// It is safe for concurrent use, and any number of processes may hold the same one.
type Session struct {
	client *Client
	id     string
	labels events.Labels
}

// NewSession returns a session with a fresh id. Nothing is stored until it is first used.
func (c *Client) NewSession(labels map[string]string) *Session {
	return &Session{c, c.j.NewSession(), labels}
}

// Session opens the session with that id, or resumes it. The labels apply only if it is new.
func (c *Client) Session(id string, labels map[string]string) (*Session, error) {
	if err := events.ValidateID("session", id); err != nil {
		return nil, invalid(err)
	}
	return &Session{c, id, labels}, nil
}

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// History returns the messages that the next call builds on. They are yours to change.
func (s *Session) History(ctx context.Context) (history []llm.Message, err error) {
	err = s.view(ctx, func(state *events.State) error {
		history = cloneEach(state.History(), cloneMessage)
		return nil
	})
	return history, err
}

// Replace puts messages, a summary for instance, in the place of History()[start:end]
// from now on. The range may not part a tool call from its result. The log keeps everything.
func (s *Session) Replace(ctx context.Context, start, end int, messages ...llm.Message) error {
	_, err := s.write(ctx, whenBusy{wait: true}, func(state *events.State) ([]events.Event, error) {
		replace, err := state.Replace(start, end, messages)
		return journal.Data(replace), invalid(err)
	})
	return err
}

// Record adds an event of the agent's own to the log, between calls. data becomes its JSON.
func (s *Session) Record(ctx context.Context, eventType string, data any) error {
	custom, err := events.NewCustom(events.Type(eventType), data)
	if err != nil {
		return invalid(err)
	}
	_, err = s.write(ctx, whenBusy{wait: true}, func(*events.State) ([]events.Event, error) { return journal.Data(custom), nil })
	return err
}

// Current returns the call under way, or ErrNoCall.
func (s *Session) Current(ctx context.Context) (*Call, error) {
	return s.find(ctx, func(state *events.State) string {
		if state.Call == nil {
			return ""
		}
		return state.Call.Request.CallID
	})
}

// Join returns the call with that id, running or ended, or ErrNoCall.
func (s *Session) Join(ctx context.Context, callID string) (*Call, error) {
	return s.find(ctx, func(*events.State) string { return callID })
}

func (s *Session) find(ctx context.Context, pick func(*events.State) string) (call *Call, err error) {
	err = s.view(ctx, func(state *events.State) error {
		record, ok := state.FindCall(pick(state))
		switch {
		case state.Header == nil:
			return fmt.Errorf("session %s: %w (%w)", s.id, ErrNoSession, ErrNoCall)
		case !ok:
			return fmt.Errorf("session %s: %w", s.id, ErrNoCall)
		}
		call = &Call{session: s, record: record}
		return nil
	})
	return call, err
}

func (s *Session) view(ctx context.Context, look func(*events.State) error) error {
	var looked error
	err := s.client.j.View(ctx, s.id, func(state *events.State) {
		looked = s.usable(state)
		if looked == nil {
			looked = look(state)
		}
	})
	return errors.Join(err, looked)
}

func (s *Session) usable(state *events.State) error {
	if state.Pruned {
		return fmt.Errorf("session %s: %w: fork it to carry on", s.id, ErrPruned)
	}
	return nil
}
