package events

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// maxInputEvents keeps one submission within one atomic write.
const maxInputEvents = 500

// Submission is what a client wants to ask.
type Submission struct {
	// Request has the call's id, route, model, options, system, tools, labels, deadline and digest.
	Request Request
	// Messages is the new input. Whatever precedes and includes its last
	// assistant message is taken as history that the session had not seen.
	Messages []llm.Message
	// Keep, if set, first cuts the history to that many messages.
	Keep *int
	// Amend stores history that the session had not seen in a history/amend, with the Revisions. It is for a history that is kept whole.
	Amend     bool       `json:",omitempty"`
	Revisions []Revision `json:",omitempty"`
}

// Submit returns the events that start a call on an idle session. It changes nothing.
func (s *State) Submit(sub Submission) ([]Data, error) {
	if s.Call != nil {
		return nil, fmt.Errorf("call %s is still under way", s.Call.Request.CallID)
	}
	if s.runUnderWay() != sub.Request.RunID {
		return nil, ErrRunUnderWay
	}
	if _, used := s.calls[sub.Request.CallID]; used {
		return nil, fmt.Errorf("call id %s is already in use", sub.Request.CallID)
	}
	if err := validateMessages(sub.Messages); err != nil {
		return nil, err
	}
	if err := (llm.Request{SystemBlocks: sub.Request.SystemBlocks, Tools: sub.Request.Tools, Options: sub.Request.Options}).CheckStorable(); err != nil {
		return nil, err
	}
	draft := s.Draft()
	draft.Header = cmp.Or(draft.Header, &Header{})
	var out []Data
	add := func(d Data) error {
		out = append(out, d)
		if len(out) > maxInputEvents {
			return fmt.Errorf("too many new user messages and tool results in one call: the limit is %d", maxInputEvents)
		}
		return draft.Apply(Event{Seq: draft.Next, Data: d})
	}
	earlier, input := splitInput(SplitResults(sub.Messages))
	keep := len(s.history)
	if sub.Keep != nil {
		keep = *sub.Keep
	}
	var err error
	switch {
	case keep != len(s.history), len(earlier) > 0 && !sub.Amend:
		err = add(&HistoryReplace{Start: keep, End: len(s.history), Messages: earlier})
	case len(earlier) > 0, len(sub.Revisions) > 0:
		err = add(&HistoryAmend{Revisions: sub.Revisions, Messages: earlier})
	}
	if err != nil {
		return nil, err
	}
	for _, m := range input {
		for _, d := range draft.inputEvents(m) {
			if err := add(d); err != nil {
				return nil, err
			}
		}
	}
	if len(draft.history)+len(draft.pending) == 0 {
		return nil, errors.New("a call needs at least one message")
	}
	if err := draft.history.checkAnswered(); err != nil {
		return nil, err
	}
	return append(out, s.request(sub.Request, draft)), nil
}

// Replace returns the event that puts messages in the place of history[start:end]. It changes nothing.
func (s *State) Replace(start, end int, messages []llm.Message) (*HistoryReplace, error) {
	if err := validateMessages(messages); err != nil {
		return nil, err
	}
	r := &HistoryReplace{Start: start, End: end, Messages: SplitResults(messages)}
	_, err := s.history.replaced(r)
	return r, err
}

// NewCustom returns an agent's own event, with data as its JSON.
func NewCustom(t Type, data any) (*Custom, error) {
	_, ours := definitions[t]
	if ours || !isToken(string(t), "/.:") || harnessRows[t] != "" {
		return nil, fmt.Errorf("bad event type %.140q: want 1 to %d of A-Z a-z 0-9 _ - / . : and none that llmbus defines", t, MaxIDLength)
	}
	raw, err := json.Marshal(data)
	if rawjson.DeeperThan(raw, llm.MaxNesting) {
		return nil, llm.ErrTooDeep
	}
	return &Custom{Type: t, Data: raw}, err
}

func validateMessages(messages []llm.Message) error {
	for i, m := range messages {
		if err := m.Validate(); err != nil {
			return fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	return nil
}

func splitInput(messages []llm.Message) (earlier, input []llm.Message) {
	n := len(messages)
	for n > 0 && messages[n-1].Role != llm.RoleAssistant {
		n--
	}
	return messages[:n], messages[n:]
}

// inputEvents records one new message. A user message first closes the tool calls that it leaves unanswered.
func (s *State) inputEvents(m llm.Message) []Data {
	if isResult(m) {
		return []Data{s.NewResult(m, "")}
	}
	m.Source, m.ID = llm.Source{Kind: "user"}, NewID()
	return append(s.closeUnanswered(), (*UserMessage)(&m))
}

// nextCall numbers the call that would begin now.
func (s *State) nextCall() (turn, step int) {
	if len(s.pending) > 0 || s.last.Turn == 0 {
		return s.last.Turn + 1, 1
	}
	return s.last.Turn, s.last.Step + 1
}

func (s *State) request(r Request, draft *State) *Request {
	r.Turn, r.Step = draft.nextCall()
	r.InputSeqs, r.SystemSeq, r.ToolsSeq = draft.inputSeqs, nil, nil
	if latest := s.system.value; r.hasSystem() && r.System == latest.text && sameJSON(r.SystemBlocks, latest.blocks) {
		r.System, r.SystemBlocks, r.SystemSeq = "", nil, s.system.seq
	}
	if len(r.Tools) > 0 && sameJSON(r.Tools, s.tools.value) {
		r.Tools, r.ToolsSeq = nil, s.tools.seq
	}
	return &r
}

// sameJSON compares lists as stored, where a schema's white space is gone.
func sameJSON[T any](a, b []T) bool {
	if len(a) != len(b) || len(a) == 0 {
		return len(a) == len(b)
	}
	left, errLeft := json.Marshal(a)
	right, errRight := json.Marshal(b)
	return errLeft == nil && errRight == nil && bytes.Equal(left, right)
}
