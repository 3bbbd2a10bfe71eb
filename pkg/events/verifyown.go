package events

import (
	"cmp"
	"maps"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// ownRules checks a log of llmbus: State's rules, and those that State skips because no reader depends on them.
type ownRules struct {
	*verifier
	state State
}

func newOwnRules(v *verifier) *ownRules {
	h := v.Header
	v.requireValid(ValidateID("session", h.ID))
	v.requireValid(h.Labels.Validate())
	v.require(h.SeedLength == 0 || h.ParentSession != "", "the header has a seedLength and no parentSession")
	return &ownRules{verifier: v, state: State{Header: h}}
}

func (v *verifier) requireValid(err error) { v.require(err == nil, "%v", err) }

func (r *ownRules) underWay() *CallRef {
	if r.state.Call == nil {
		return nil
	}
	return &r.state.Call.Request.CallRef
}

func (r *ownRules) check(e Event) {
	s := &r.state
	s.Next = e.Seq
	if s.Call != nil && standsBetweenCalls(e) {
		r.reportAndMute("%.140s stands inside call %.140s, which has no outcome yet", e.Type(), s.Call.Request.CallID)
		if _, custom := e.Data.(*Custom); !custom {
			s.Call, s.pending = nil, nil
		}
	}
	if request, ok := e.Data.(*Request); ok {
		r.begin(e, request)
	} else {
		r.apply(e)
	}
	if cut := r.Header.SeedLength; e.Seq < cut && cut <= s.Next {
		r.require(s.BetweenCalls(), "the seedLength of %d ends here, which is not between calls", cut)
	}
}

// begin checks a request. If State refuses it, begin repairs the state, so that the call can still be checked.
func (r *ownRules) begin(e Event, request *Request) {
	s := &r.state
	r.Calls++
	r.requireValid(ValidateID("call", request.CallID))
	r.requireValid(request.Labels.Validate())
	turn, step := s.nextCall()
	r.require(request.Turn == turn && request.Step == step, "the request is turn %d step %d: want turn %d step %d", request.Turn, request.Step, turn, step)
	r.require(slices.Equal(request.InputSeqs, s.inputSeqs), "inputSeqs is %s: the input since the last call is %s", spansOf(request.InputSeqs), spansOf(s.inputSeqs))
	r.require(len(s.history)+len(s.pending) > 0, "the request has no message to send")
	if err := s.Apply(e); err != nil {
		r.requireValid(err)
		delete(s.calls, request.CallID)
		for _, id := range s.history.unanswered() {
			s.history = append(s.history, llm.ToolResult(id))
		}
		s.system.seq, s.tools.seq = cmp.Or(request.SystemSeq, s.system.seq), cmp.Or(request.ToolsSeq, s.tools.seq)
		if request.RunID != s.runUnderWay() {
			s.Run, s.ToolCalls = nil, nil
			request = new(*request)
			request.RunID = ""
		}
		_ = s.begin(e, request) // every cause for refusal is gone
	}
	r.muted = false
}

func (r *ownRules) apply(e Event) {
	s := &r.state
	var before Call
	if s.Call != nil && e.Type() != TypeChunk {
		before = *s.Call
	}
	textless := e
	textless.Data = withoutText(e.Data)
	if err := s.Apply(textless); err != nil {
		r.pointAfterFinish(e)
		r.reportAndMute("%v", err)
		s.Next = e.Seq
		_ = s.SkipTo(textless) // a misplaced outcome still ends its call
		s.Next = e.NextSeq()
		return
	}
	switch d := e.Data.(type) {
	case *UserMessage:
		r.requireValid(llm.Message(*d).Validate())
		r.require(d.Role != llm.RoleAssistant, "a user/message has the role %s", d.Role)
		r.require(!slices.ContainsFunc(d.Content, func(b llm.Block) bool { return b.Type == llm.BlockToolResult }), "a user/message holds a tool result")
	case *ToolResult:
		r.requireValid(d.Message.Validate())
		r.require(d.Turn == s.last.Turn && d.Step == s.last.Step, "the result names turn %d step %d: the last call was turn %d step %d", d.Turn, d.Step, s.last.Turn, s.last.Step)
	case *HistoryReplace:
		r.requireValid(validateMessages(d.Messages))
	case *HistoryAmend:
		r.requireValid(validateMessages(d.Messages))
	case *Attempt:
		r.require(before.Route == "" || d.Route == before.Route, "the attempt goes to route %.140q: want %.140q", d.Route, before.Route)
	case *Message:
		r.checkMessage(&before, d)
	case *RequestError:
		r.checkRequestError(&before, d)
	case *Retry:
		r.checkRetry(&before, d)
	case *RetryStarted:
		r.require(*d == *before.Retry.Started(), "llm/retry-started differs from its llm/retry in call or number")
	case *Failed:
		r.checkFailed(&before, d)
	case *RunStarted:
		r.checkRunStarted(d)
	case *RunEnded:
		r.checkRunEnded(d)
	}
}

// pointAfterFinish moves the current line to the chunk that follows a finish within a run.
func (r *ownRules) pointAfterFinish(e Event) {
	if run, ok := e.Data.(*Run); ok {
		r.line += 1 + slices.IndexFunc(run.Chunks[:max(len(run.Chunks)-1, 0)], func(c llm.Chunk) bool { return c.Reason != nil })
	}
}

func (r *ownRules) checkEnd(call *Call, reply llm.Reply, end AttemptEnd) {
	if want := call.End(reply); !same(&end.Cost, &want.Cost) && (!want.Replayed || end.USD != nil) { // a replay of format 1 has no cost
		r.require(false, "the cost is %s, and the chunks give %s", plainJSON(end.Cost), plainJSON(want.Cost))
	}
	r.require(maps.Equal(end.Labels, call.Labels), "the labels are not those of the session and the call")
	r.require(end.Replayed == call.Attempt.Replayed, "replayed is %t, and %t on the attempt", end.Replayed, call.Attempt.Replayed)
}

func (r *ownRules) checkMessage(call *Call, m *Message) {
	r.Messages++
	reply := call.Reply()
	if reply.Failure() != nil {
		r.require(false, "a message follows an attempt that gave no answer: it finished as %.40s with %d blocks", reply.Finish.Kind, len(reply.Content))
		return
	}
	r.checkAgainstChunks(m, reply, spans{{call.firstSeq, call.firstSeq + call.chunks - 1}})
	r.checkEnd(call, reply, m.AttemptEnd)
	r.checkBill(m.CallCost, call.Spent.Add(m.Spent()))
	r.require(m.Finish == *reply.Finish, "the message's finish is %.40q, and its chunks' %.40q", m.Finish.Kind, reply.Finish.Kind)
	r.require(m.Message.Source.Provider == m.Route && m.Message.Source.Model == m.Model, "the message's source is not its attempt's route and model")
	r.require(!m.Interrupted, "the message is marked as interrupted: a reply cut short is never a message")
}

func (r *ownRules) checkRequestError(call *Call, d *RequestError) {
	reply := call.Reply()
	r.checkEnd(call, reply, d.AttemptEnd)
	r.require(same(d.Usage, reply.Usage), "the request error does not match its chunks: %s", usageDifference(d.Usage, reply.Usage))
	r.require(reply.Failure() != nil, "a request error follows an attempt that succeeded")
	if want := reply.Finish.Failure; want != nil {
		r.checkFailure(d.Failure, *want)
	}
}

func (r *ownRules) checkRetry(call *Call, d *Retry) {
	r.require(d.DelayMs >= 0, "the delay is negative")
	if call.Phase != Errored { // the retry skips a route that is cooling down
		return
	}
	attempt := call.Attempt
	r.checkFailure(d.Failure, call.Failures[len(call.Failures)-1].Failure)
	r.require(d.Provider == attempt.Route, "the retry names route %.140q, and the failed attempt %.140q", d.Provider, attempt.Route)
	switch policy := attempt.Policy; {
	case d.Fallback != "":
		r.require(slices.Contains(attempt.Fallback, d.Fallback), "route %.140q is no fallback of the failed attempt", d.Fallback)
	case d.Reason == retry.OtherKey:
		r.require(d.Failure.MoveTo == llm.OtherKey, "the failure does not say that the route has another key")
	case d.Reason == retry.WithoutImages:
		r.require(policy.DropImagesOn413 && !call.DropImages, "the attempt's policy allows no further resend without images")
	default:
		allowed := slices.Contains(policy.RetryOn, d.Failure.Code) && (policy.MaxRetries == retry.Unlimited || call.RouteRetries < policy.MaxRetries)
		r.require(allowed, "the attempt's policy allows no retry of %.40s after %d retries", d.Failure.Code, call.RouteRetries)
	}
}

func (r *ownRules) checkFailed(call *Call, d *Failed) {
	last := call.LastAttempt()
	r.require(d.AttemptRef == last, "llm/failed does not name the call's last attempt, %d on route %.140q", last.Attempt, last.Route)
	r.require(slices.Equal(d.Failures, call.Failures), "the %d failures listed are not the call's %d request errors", len(d.Failures), len(call.Failures))
	r.require(maps.Equal(d.Labels, call.Labels), "the labels are not those of the session and the call")
	r.checkBill(d.CallCost, call.Spent)
	if call.Phase == Errored && d.Reason != retry.Stopped {
		r.checkFailure(d.Failure, call.Cause())
	}
}

// withoutText keeps only what the rules of history check, so that verifying holds no conversation in memory.
func withoutText(d Data) Data {
	switch d := d.(type) {
	case *UserMessage:
		return new(UserMessage(toolPairsOf(llm.Message(*d))))
	case *ToolResult:
		return &ToolResult{Message: toolPairsOf(d.Message), RunID: d.RunID, Outcome: d.Outcome, Cost: d.Cost}
	case *Message:
		return &Message{AttemptEnd: d.AttemptEnd, Message: toolPairsOf(d.Message), Finish: d.Finish, CallCost: d.CallCost}
	default:
		return d
	}
}

var someText = []llm.Block{{Type: llm.BlockText}}

func toolPairsOf(m llm.Message) llm.Message {
	if !slices.ContainsFunc(m.Content, func(b llm.Block) bool { return b.Type == llm.BlockToolCall || b.Type == llm.BlockToolResult }) {
		return llm.Message{Content: someText[:min(len(m.Content), 1)]}
	}
	blocks := make([]llm.Block, len(m.Content))
	for i, b := range m.Content {
		blocks[i] = llm.Block{Type: b.Type, ID: b.ID, Name: b.Name, Arguments: b.Arguments, ToolCallID: b.ToolCallID}
	}
	return llm.Message{Content: blocks}
}
