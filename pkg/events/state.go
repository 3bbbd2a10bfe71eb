package events

import (
	"errors"
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// ErrOutOfOrder marks an event that is not the log's next one. It is not taken.
var ErrOutOfOrder = errors.New("out of order")

// ErrBreach marks an event that breaks a rule of the log. It takes its seq and
// has no other effect, so that every reader still agrees on what follows.
var ErrBreach = errors.New("breach")

type breachError struct{ error }

func (breachError) Is(target error) bool { return target == ErrBreach }

func breach(format string, args ...any) error { return breachError{fmt.Errorf(format, args...)} }

// State is what a session's log amounts to: the rules of the log, as a fold.
// The zero value is a session that does not exist yet.
type State struct {
	Header *Header // without its seed
	Next   int64   // the next event's seq
	Pruned bool
	Call   *Call // nil between calls
	// Run is the latest run of an agent, until another run or a call outside it begins.
	Run *RunState
	// ToolCalls are those of Run that have no result yet, in the model's order.
	ToolCalls []OpenToolCall
	// LastAnswer is the attempt that gave the latest answer.
	LastAnswer AttemptRef

	history    history
	pending    []llm.Message // user messages that wait for their call to succeed
	inputSeqs  []int64       // of the input since the last call
	last       CallRef
	system     lastInFull[systemPrompt]
	tools      lastInFull[[]llm.Tool]
	calls      map[string]CallRecord
	lastFailed bool                 // the last call did
	runs       map[string]*RunState // those before Run
	unknown    []UnknownOutcome
}

type systemPrompt struct {
	text   string
	blocks []llm.Block
}

func (r *Request) hasSystem() bool { return r.System != "" || len(r.SystemBlocks) > 0 }

// lastInFull is the latest value that a request gave in full.
type lastInFull[T any] struct {
	value T
	seq   *int64
}

// CallRecord says where the store holds a call.
type CallRecord struct {
	CallRef
	Digest  string
	Request uint64
	Outcome uint64 // zero while the call is under way
}

// Phase says what the log waits for.
func (s *State) Phase() Phase {
	if s.Call == nil {
		return Idle
	}
	return s.Call.Phase
}

// BetweenCalls reports whether the log may be cut here: no call is under way and no prompt waits for one.
func (s *State) BetweenCalls() bool { return s.Call == nil && len(s.pending) == 0 }

// FindCall looks a call up by its id. A fork does not inherit its parent's ids.
func (s *State) FindCall(id string) (CallRecord, bool) {
	record, ok := s.calls[id]
	return record, ok
}

// History returns the messages that the next call builds on. They are shared: do not change them.
func (s *State) History() []llm.Message { return slices.Clip(s.history) }

// ProviderRequest rebuilds the request of the call under way from the log.
func (s *State) ProviderRequest() llm.Request {
	r := s.RequestParts()
	r.Messages = slices.Concat(s.history, r.Messages)
	return r
}

// RequestParts is ProviderRequest without the copy of the history, for a reader
// that visits every call: the request's messages are those that follow History.
func (s *State) RequestParts() llm.Request {
	c := s.Call
	return llm.Request{
		Model: c.Request.Model, System: c.system.text, SystemBlocks: c.system.blocks, Tools: c.tools, Options: c.Request.Options, Messages: slices.Clip(s.pending),
	}
}

// Apply folds in the next event. Its errors are ErrOutOfOrder and ErrBreach.
func (s *State) Apply(e Event) error {
	switch d := e.Data.(type) {
	case *Header:
		return s.open(d)
	case *Pruned:
		*s = State{Header: s.Header, Next: d.Length, Pruned: true}
		return nil
	}
	switch {
	case s.Header == nil:
		return fmt.Errorf("%s is %w: a log begins with its header", e.Type(), ErrOutOfOrder)
	case e.Seq != s.Next:
		return fmt.Errorf("seq %d is %w: want %d", e.Seq, ErrOutOfOrder, s.Next)
	}
	s.Next = e.NextSeq()
	if s.Next == s.Header.SeedLength {
		defer s.leaveParent()
	}
	if s.Call == nil {
		return s.takeInput(e)
	}
	err := s.Call.Apply(e)
	if err == nil && e.Type().Kind() == KindOutcome {
		s.conclude(e)
	}
	return err
}

// SkipTo folds in the outcome of the call under way without the events in
// between. History needs none of them, so a reader need not fetch them.
func (s *State) SkipTo(outcome Event) error {
	if s.Call == nil || outcome.Seq < s.Next || !s.Call.isOutcome(outcome) {
		return fmt.Errorf("seq %d is %w: it ends no call under way", outcome.Seq, ErrOutOfOrder)
	}
	s.Next = outcome.NextSeq()
	s.conclude(outcome)
	return nil
}

func (s *State) open(h *Header) error {
	if s.Header != nil {
		return fmt.Errorf("a second header is %w", ErrOutOfOrder)
	}
	opened := State{Header: h.withoutSeed()}
	for e, err := range h.Inherited() {
		if err == nil {
			err = opened.Apply(e)
		}
		if err != nil && !errors.Is(err, ErrBreach) {
			return fmt.Errorf("the fork's seed is %w: %w", ErrOutOfOrder, err)
		}
	}
	*s = opened
	return nil
}

func (s *State) takeInput(e Event) error {
	var err error
	switch d := e.Data.(type) {
	case *Custom:
		return nil
	case *Request:
		return s.begin(e, d)
	case *UserMessage:
		if err = s.history.checkAnswered(); err == nil {
			s.pending = append(s.pending, llm.Message(*d))
		}
	case *ToolResult:
		err = s.takeResult(d)
	case *HistoryReplace:
		s.history, err = s.history.replaced(d)
		s.dropReplacedCalls()
	case *HistoryAmend:
		s.history, err = s.history.amended(d)
		s.dropReplacedCalls()
	default:
		return s.takeRunEvent(e)
	}
	if err != nil {
		return breachError{err}
	}
	s.inputSeqs = append(s.inputSeqs, e.Seq)
	return nil
}

func (s *State) begin(e Event, r *Request) error {
	if _, used := s.calls[r.CallID]; used {
		return breach("call id %s is used twice", r.CallID)
	}
	if err := s.history.checkAnswered(); err != nil {
		return breachError{err}
	}
	if !s.system.holds(r.SystemSeq) || !s.tools.holds(r.ToolsSeq) {
		return breach("call %s refers to a system prompt or tools that are not the latest", r.CallID)
	}
	if r.RunID != s.runUnderWay() {
		return breach("call %s names run %.140q, and the run under way is %q", r.CallID, r.RunID, s.runUnderWay())
	}
	if r.RunID == "" {
		s.retireRun()
	}
	s.Call = &Call{
		Request: r, Position: e.Position, Trace: e.Trace, Labels: s.Header.Labels.With(r.Labels),
		Phase: Queued, QueuedAt: e.Position, Route: r.Route, Timing: Timing{RequestedAt: unixMs(e.Time)},
		system: s.system.resolve(r.SystemSeq, systemPrompt{r.System, r.SystemBlocks}, r.hasSystem(), e.Seq),
		tools:  s.tools.resolve(r.ToolsSeq, r.Tools, len(r.Tools) > 0, e.Seq),
	}
	s.last, s.inputSeqs = r.CallRef, nil
	if e.Seq >= s.Header.SeedLength {
		if s.calls == nil {
			s.calls = map[string]CallRecord{}
		}
		s.calls[r.CallID] = CallRecord{CallRef: r.CallRef, Digest: r.Digest, Request: e.Position}
	}
	return nil
}

func (p *lastInFull[T]) holds(ref *int64) bool { return ref == nil || p.seq != nil && *ref == *p.seq }

func (p *lastInFull[T]) resolve(ref *int64, value T, given bool, seq int64) T {
	if ref != nil {
		return p.value
	}
	if given {
		*p = lastInFull[T]{value, &seq}
	}
	return value
}

func (s *State) conclude(outcome Event) {
	if m, ok := outcome.Data.(*Message); ok && s.Call.Request.Options.Embed == nil {
		s.LastAnswer = m.AttemptRef
		s.history = append(s.history, s.pending...)
		if len(m.Message.Content) > 0 {
			s.history = append(s.history, m.Message)
		}
	}
	if record, ok := s.calls[s.Call.Request.CallID]; ok {
		record.Outcome = outcome.Position
		s.calls[record.CallID] = record
	}
	if s.Run.UnderWay() {
		s.concludeStep(outcome)
	}
	s.Call, s.pending, s.lastFailed = nil, nil, outcome.Type() == TypeFailed
}
