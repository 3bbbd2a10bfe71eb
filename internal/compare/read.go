// Package compare says how the answers in two sets of sessions differ, call by call. It knows nothing of NATS.
package compare

import (
	"errors"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// Session is the calls that one session made and saw end. What a fork inherited is its parent's.
type Session struct {
	// Name is how a report shows it: its id or its file.
	Name string
	// ID, File, Path and Prompt find its counterpart. File is absolute, and Path is within the folder that was named.
	ID, File, Path, Prompt string
	Calls                  []Call
	// Rerun marks a rerun's answers, which leave out the calls that cannot be asked again.
	Rerun bool
}

// Call is what came of one call.
type Call struct {
	// Number counts the session's calls from 1.
	Number int    `json:"-"`
	ID     string `json:"callId"`
	// Route and Model are those of its last attempt.
	Route     string         `json:"route,omitempty"`
	Model     string         `json:"model,omitempty"`
	Finish    llm.FinishKind `json:"finish,omitempty"`
	Failure   *llm.Failure   `json:"failure,omitempty"`
	Text      string         `json:"text,omitempty"`
	ToolCalls []ToolCall     `json:"toolCalls,omitempty"`
	Spent
	// Billed is the usage of its last attempt that had any, which is what asking once takes.
	Billed *llm.Usage `json:"-"`
	// Unrepeatable says why it cannot be asked again, if so.
	Unrepeatable string `json:"-"`
}

// ToolCall is a tool call without its id, which differs every time.
type ToolCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// Spent adds up tokens and money over all attempts, and time from each request to its outcome.
type Spent struct {
	Usage llm.Usage `json:"usage"`
	// UsageUnknown counts the answers that gave no usage.
	UsageUnknown int `json:"usageUnknown,omitempty"`
	money.Total
	DurationMs int64 `json:"durationMs"`
	// DurationUnknown counts the calls of logs that have no times.
	DurationUnknown int `json:"durationUnknown,omitempty"`
}

// Add returns the sum.
func (s Spent) Add(t Spent) Spent {
	return Spent{s.Usage.Add(t.Usage), s.UsageUnknown + t.UsageUnknown, s.Total.Add(t.Total), s.DurationMs + t.DurationMs, s.DurationUnknown + t.DurationUnknown}
}

// Read reads a session's log. If asked is not nil, it gets the state at each call's request, and may complete the call.
func Read(log iter.Seq2[events.Event, error], asked func(*events.State, *Call)) (Session, error) {
	var (
		s       Session
		state   events.State
		call    Call
		request events.Event
	)
	for e, err := range log {
		if h, ok := e.Data.(*events.Header); ok && h.IsHarness() {
			err = errors.New("a log of DeepSeek Harness does not hold its requests")
		}
		if err == nil {
			err = state.Apply(e)
		}
		switch {
		case errors.Is(err, events.ErrBreach): // it has no effect, for any reader
			continue
		case err != nil:
			return s, err
		case e.Seq < state.Header.SeedLength:
			s.ID = state.Header.ID
			continue
		}
		switch d := e.Data.(type) {
		case *events.UserMessage:
			if len(s.Calls) == 0 {
				s.Prompt += llm.Message(*d).Text()
			}
		case *events.Request:
			call, request = Call{Number: len(s.Calls) + 1, ID: d.CallID, Unrepeatable: unrepeatable(state.RequestParts())}, e
			if asked != nil {
				asked(&state, &call)
			}
		case *events.RequestError:
			call.addAttempt(&d.AttemptEnd)
		case *events.Message:
			call.answer(d)
			s.Calls = append(s.Calls, call.ended(d.AttemptRef, request, e))
		case *events.Failed:
			call.Failure = &d.Failure
			s.Calls = append(s.Calls, call.ended(d.AttemptRef, request, e))
		}
	}
	return s, nil
}

func (c *Call) addAttempt(end *events.AttemptEnd) {
	c.Total = c.Total.Add(end.Spent())
	if end.Usage != nil {
		c.Usage, c.Billed = c.Usage.Add(*end.Usage), end.Usage
	}
}

func (c *Call) answer(m *events.Message) {
	c.addAttempt(&m.AttemptEnd)
	c.Finish, c.Text = m.Finish.Kind, m.Message.Text()
	if m.Usage == nil {
		c.UsageUnknown = 1
	}
	for _, b := range m.Message.ToolCalls() {
		c.ToolCalls = append(c.ToolCalls, ToolCall{b.Name, b.Arguments})
	}
}

func (c *Call) ended(last events.AttemptRef, request, outcome events.Event) Call {
	c.Route, c.Model = last.Route, last.Model
	if request.Time.IsZero() || outcome.Time.IsZero() {
		c.DurationUnknown = 1
	} else {
		c.DurationMs = max(outcome.Time.Sub(request.Time).Milliseconds(), 0)
	}
	return *c
}
