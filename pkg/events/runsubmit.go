package events

import (
	"errors"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// ErrRunUnderWay says that a session takes no other call or run until its run has ended.
var ErrRunUnderWay = errors.New("the session has a run under way")

// Draft returns a copy to which a writer can apply its events one by one, to decide each from those
// before it. A request must be the last, and is not applied. The copy knows only the latest run.
func (s *State) Draft() *State {
	draft := *s
	draft.history, draft.pending, draft.inputSeqs = s.History(), slices.Clip(s.pending), slices.Clip(s.inputSeqs)
	draft.ToolCalls, draft.unknown, draft.runs = slices.Clone(s.ToolCalls), slices.Clone(s.unknown), nil
	if s.Run != nil {
		draft.Run = new(*s.Run)
	}
	return &draft
}

// SubmitRun returns the events that start a run on an idle session: the submission's input, then started. It changes nothing.
func (s *State) SubmitRun(sub Submission, started *RunStarted) ([]Data, error) {
	sub.Request.CallID = NewID() // the request is only checked
	data, err := s.submitClosing(sub)
	if err != nil {
		return nil, err
	}
	data[len(data)-1] = started
	return data, nil
}

// NextStep returns the events that make the next model call of the run under way. It changes nothing.
func (s *State) NextStep(request Request) ([]Data, error) {
	r := s.Run
	request.RunID, request.CallID = r.Started.RunID, r.Started.RunID
	if _, used := s.calls[request.CallID]; used {
		request.CallID = NewID()
	}
	sub := Submission{Request: request}
	if len(s.pending) == 0 {
		sub.Messages = r.prompt // a failure has dropped it
	}
	return s.submitClosing(sub)
}

// submitClosing is Submit that closes unanswered tool calls even where no new message does.
func (s *State) submitClosing(sub Submission) ([]Data, error) {
	if len(sub.Messages) > 0 || sub.Keep != nil {
		return s.Submit(sub)
	}
	closing, draft := s.closeUnanswered(), s.Draft()
	for _, d := range closing {
		_ = draft.Apply(Event{Seq: draft.Next, Data: d}) // each answers an open call
	}
	data, err := draft.Submit(sub)
	return append(closing, data...), err
}

// Turn describes a turn by its last call.
type Turn struct {
	LastCall CallRecord
	// Unfinished says that the turn is the session's latest, and that the model has not given its final answer in it.
	Unfinished bool
	// PromptDropped says that its first call failed, so that nothing of it is history.
	PromptDropped bool
}

// TurnOf describes the turn that a call belongs to, in an idle session.
func (s *State) TurnOf(call CallRecord) Turn {
	t := Turn{LastCall: call}
	for _, c := range s.calls {
		if c.Turn == call.Turn && c.Step > t.LastCall.Step {
			t.LastCall = c
		}
	}
	if t.LastCall.CallRef != s.last {
		return t
	}
	t.PromptDropped = s.lastFailed && s.last.Step == 1
	t.Unfinished = s.lastFailed || len(s.history.unanswered()) > 0 || len(s.history) > 0 && s.history[len(s.history)-1].Role != llm.RoleAssistant
	return t
}
