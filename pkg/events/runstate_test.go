package events_test

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

var theRun = events.RunRef{RunID: "r", Agent: "desk"}

func (s *session) startRun(id string, messages ...llm.Message) {
	s.add(must(s.SubmitRun(events.Submission{Messages: messages}, &events.RunStarted{RunRef: events.RunRef{RunID: id, Agent: "desk"}, Served: true}))...)
	s.add(&events.RunClaimed{RunID: id, Owner: "o"})
}

func (s *session) nextStep() { s.add(must(s.NextStep(events.Request{Route: "main"}))...) }

// step makes a call whose reply calls a tool with each of the ids, or is the answer if there are none.
func (s *session) step(ids ...string) {
	s.nextStep()
	chunks, kind := []llm.Chunk{delta("so")}, llm.FinishStop
	for i, id := range ids {
		chunks, kind = append(chunks, callDelta(i+1, id)), llm.FinishToolCalls
	}
	s.attempt(append(chunks, finish(kind))...)
}

// inRun returns a session whose run has open tool calls.
func inRun(t *testing.T, ids ...string) *session {
	s := newSession(t)
	s.startRun("r", user("go"))
	s.step(ids...)
	return s
}

func (s *session) toolStart(i int, idempotent bool) *events.ToolCall {
	return &events.ToolCall{RunID: s.Run.Started.RunID, ToolRef: s.ToolCalls[i].ToolRef, Owner: "o", Idempotent: idempotent}
}

func (s *session) request(i int) *events.ApprovalRequested {
	return &events.ApprovalRequested{RunRef: theRun, ToolRef: s.ToolCalls[i].ToolRef, Arguments: "{}"}
}

func (s *session) decision(i int, approved bool) *events.ApprovalDecided {
	return &events.ApprovalDecided{RunRef: theRun, ToolRef: s.ToolCalls[i].ToolRef, Arguments: "{}", Approved: approved}
}

func (s *session) result(id string, outcome events.ToolOutcome) {
	s.add(s.NewResult(llm.ToolResult(id, llm.Text("of "+id)), outcome))
}

func (s *session) fail() { s.add(s.Run.End(llm.Failf(llm.CodeDeadline, "late"), false)) }

func (s *session) wantValid() {
	s.t.Helper()
	for _, log := range [][]events.Event{s.log, collect(s.t, read(fileOf(s.log)))} {
		if err := events.Verify(logOf(log...)).Err(); err != nil {
			s.t.Error(err)
		}
	}
}

func resultsOf(history []llm.Message) (texts []string) {
	for _, m := range history {
		if b := m.Content[0]; b.Type == llm.BlockToolResult {
			texts = append(texts, b.Content[0].Text)
		}
	}
	return texts
}

func TestARunFromPromptToAnswer(t *testing.T) {
	s := inRun(t, "a", "b", "c")
	equal(t, "the child of a call that has not started", s.ToolCalls[0].Child(), "")
	child := s.toolStart(1, false)
	child.Child = "sub"
	s.add(s.request(0), child, &events.ToolSuspended{RunRef: theRun, ToolRef: child.ToolRef}, s.toolStart(2, false))
	equal(t, "child", s.ToolCalls[1].Child(), "sub")
	s.result("c", "")
	s.add(&events.RunWaiting{RunRef: theRun, For: events.WaitApproval})
	equal(t, "the owner of a served run that waits", s.Run.Owner, "")
	if _, err := s.Submit(s.submission(user("hello?"))); !errors.Is(err, events.ErrRunUnderWay) {
		t.Errorf("a call beside the run: %v", err)
	}
	s.add(s.decision(0, true), &events.RunResumed{RunRef: theRun}, &events.RunClaimed{RunID: "r", Owner: "o"}, s.toolStart(0, false), child)
	before := s.History()
	s.result("a", "")
	s.result("b", "")
	equal(t, "the results", resultsOf(s.History()), []string{"of a", "of b", "of c"})
	equal(t, "an earlier slice of the history", resultsOf(before), []string{"of c"})
	s.step()
	s.add(s.Run.End(llm.Failf(llm.CodeAborted, "too late"), true))
	if end := s.FindRun("r").Ended; end.Text != "so" || end.Failure != nil || end.Cancelled || end.Steps != 2 || s.Run.Resumable() {
		t.Errorf("an answer must outrank a cancel: %+v", end)
	}
	s.fork().wantValid()
	s.ask(user("thanks"))
	if s.Run != nil || s.FindRun("r") == nil {
		t.Errorf("after a call outside it, the run is %+v", s.Run)
	}
	s.wantValid()
}

func TestAFailedRunResumesWithItsPromptOnce(t *testing.T) {
	s := newSession(t)
	s.startRun("r", user("go"))
	s.nextStep()
	s.add(s.failure(retry.Stopped))
	s.add(s.Run.End(s.Run.Failure, false))
	deadline := time.UnixMilli(epochMs).UTC()
	s.add(&events.RunResumed{RunRef: theRun, Deadline: deadline})
	equal(t, "deadline", s.Run.Deadline, deadline)
	s.step()
	if history := s.History(); len(history) != 2 || history[0].Text() != "go" {
		t.Errorf("the history is %s", transcript(history))
	}
	s.wantValid()
}

func TestAnUnknownOutcomeIsRememberedUntilARepeatSettlesIt(t *testing.T) {
	s := inRun(t, "a", "b")
	first := s.toolStart(0, false)
	s.add(first, s.toolStart(1, false))
	s.result("a", events.ToolUnknown)
	s.result("b", "") // an equal call that ran beside it settles nothing
	s.step("c")
	repeat := s.ToolCalls[0]
	repeat.Arguments = " { } "
	if u, ok := s.Repeats(repeat); !ok || !u.Unsafe || u.Key != first.Key {
		t.Errorf("the repeat is of %+v, %t", u, ok)
	}
	if u, ok := s.fork().Repeats(repeat); !ok || u.Key != "" {
		t.Errorf("in a fork the repeat is of %+v, %t: want no key of the parent's", u, ok)
	}
	if _, ok := s.Repeats(events.OpenToolCall{ToolRef: repeat.ToolRef, Arguments: `{"n":1}`}); ok {
		t.Error("other arguments count as a repeat")
	}
	s.add(s.request(0), s.decision(0, true), s.toolStart(0, false))
	s.result("c", "")
	if _, ok := s.Repeats(repeat); ok {
		t.Error("an approved repeat has not settled it")
	}
}

func TestNewInputClosesToolCallsWithWhatIsKnown(t *testing.T) {
	s := inRun(t, "a", "b")
	s.add(s.toolStart(0, false))
	fork := s.fork()
	s.fail()
	s.startRun("next", user("hello?"))
	if got := resultsOf(s.History()); len(got) != 2 || !strings.Contains(got[0], "was started") || got[1] != events.NoteNotRun {
		t.Errorf("the results are %q", got)
	}
	fork.startRun("r")
	equal(t, "the fork's results", resultsOf(fork.History()), []string{events.NoteNoResult, events.NoteNoResult})
	history := fork.History()
	closes := []bool{events.ClosesUnanswered(history[0]), slices.ContainsFunc(history, events.ClosesUnanswered), events.ClosesUnanswered(llm.ToolError("c", "it broke"))}
	equal(t, "whether the log wrote the prompt, any result, and a tool's own error", closes, []bool{false, true, false})
	s.wantValid()
	fork.wantValid()

	_, err := newSession(t).SubmitRun(events.Submission{}, &events.RunStarted{})
	wantError(t, err, "at least one message")
}

func TestAReplaceDropsTheToolCallsThatItRemoves(t *testing.T) {
	s := inRun(t, "a")
	s.add(must(s.Replace(0, 2, []llm.Message{user("summary")})))
	equal(t, "open calls", len(s.ToolCalls), 0)
}

func TestTurnOf(t *testing.T) {
	s := newSession(t)
	s.ask(user("lost"))
	failed, _ := s.FindCall(s.Call.Request.CallID)
	s.add(s.failure(retry.Stopped))
	equal(t, "a prompt that failed", s.TurnOf(failed), events.Turn{LastCall: failed, Unfinished: true, PromptDropped: true})
	s.ask(user("go"))
	first, _ := s.FindCall(s.Call.Request.CallID)
	s.attempt(callDelta(0, "a"), finish(llm.FinishToolCalls))
	equal(t, "an earlier turn", s.TurnOf(failed), events.Turn{LastCall: failed})
	equal(t, "an open tool call", s.TurnOf(first), events.Turn{LastCall: first, Unfinished: true})
	s.ask(llm.ToolResult("a", llm.Text("seen")))
	s.attempt(delta("done"), finish(llm.FinishStop))
	if turn := s.TurnOf(first); turn.Unfinished || turn.LastCall.Step != 2 {
		t.Errorf("an answered turn is %+v", turn)
	}
}

func TestVerifyHoldsARunToItsRules(t *testing.T) {
	type data = []events.Data
	for want, breaking := range map[string]func(*session) data{
		"is not under way": func(*session) data { return data{&events.RunClaimed{RunID: "other"}} },
		"starts while run": func(*session) data { return data{&events.RunStarted{RunRef: events.RunRef{RunID: "other"}}} },
		"used twice":       func(s *session) data { s.fail(); return data{&events.RunStarted{RunRef: theRun}} },
		"names no agent": func(s *session) data {
			s.fail()
			return data{&events.RunStarted{RunRef: events.RunRef{RunID: "other"}, Served: true}}
		},
		"nothing to wait for": func(*session) data { return data{&events.RunWaiting{RunRef: theRun}} },
		"neither waiting":     func(*session) data { return data{&events.RunResumed{RunRef: theRun}} },
		"if it has no answer": func(s *session) data { return data{s.Run.End(nil, false)} },
		"after 0 steps":       func(*session) data { return data{&events.RunEnded{RunRef: theRun, Failure: &llm.Failure{}}} },
		"which is not open":   func(*session) data { return data{&events.ToolCall{RunID: "r"}} },
		"does not have the run": func(s *session) data {
			return data{&events.RunClaimed{RunID: "r", Owner: "next"}, s.toolStart(0, false)}
		},
		"without approval": func(s *session) data { return data{s.request(0), s.decision(0, false), s.toolStart(0, false)} },
		"starts twice":     func(s *session) data { return data{s.toolStart(0, false), s.toolStart(0, true)} },
		"another key": func(s *session) data {
			again := s.toolStart(0, true)
			again.Key = "other"
			return data{s.toolStart(0, true), again}
		},
		"not running": func(s *session) data {
			return data{&events.ToolSuspended{RunRef: theRun, ToolRef: s.ToolCalls[0].ToolRef}}
		},
		"requested twice": func(s *session) data { return data{s.request(0), s.request(0)} },
		"those arguments": func(s *session) data {
			forged := s.decision(0, true)
			forged.Arguments = `{"cents":1}`
			return data{s.request(0), forged}
		},
		"the run under way is": func(s *session) data {
			s.result("a", "")
			next := must(s.NextStep(events.Request{}))
			next[0].(*events.Request).RunID = ""
			return next
		},
		"inside call": func(s *session) data {
			s.nextStep()
			return data{&events.RunResumed{RunRef: theRun}}
		},
	} {
		s := inRun(t, "a")
		for _, d := range breaking(s) {
			e := s.event(d)
			s.log, s.Next = append(s.log, e), e.NextSeq()
		}
		wantError(t, events.Verify(logOf(s.log...)).Err(), want)
	}
}

func TestAnAgentsOwnEventOfFormat1StaysOpaque(t *testing.T) {
	const file = `{"type":"session","version":1,"id":"s1","createdAt":1}
{"type":"tool/call","seq":0,"time":1,"data":{"runId":"r","name":7}}
{"type":"run/started","seq":1,"time":1,"data":{"runId":"mine"}}
{"type":"approval/decided","seq":2,"time":1,"data":null}
`
	s := &session{t: t}
	for _, e := range collect(t, read(file)) {
		sealed := must(events.Seal(e))
		opened := must(sealed.Open())
		if _, custom := opened.Data.(*events.Custom); e.Seq >= 0 && !custom || opened.Kind() != events.KindInput || sealed.Kind() != events.KindInput {
			t.Errorf("%s is read as %T, of kind %s", e.Type(), opened.Data, opened.Kind())
		}
		s.add(e.Data)
	}
	for _, s := range []*session{s.fork(), s} {
		s.startRun("mine", user("go"))
		s.step()
		s.add(s.Run.End(nil, false))
		equal(t, "the kind of llmbus's own", must(events.Seal(s.log[len(s.log)-1])).Kind(), events.KindRun)
		s.wantValid()
	}
	_, err := events.NewCustom("tool/call", 1)
	wantError(t, err, "none that llmbus defines")
}

func TestKindsListsTheKindOfEveryType(t *testing.T) {
	schemas := must(filepath.Glob("../../docs/schemas/*.json"))
	used := map[events.Kind]bool{}
	for _, path := range schemas {
		used[events.Type(strings.Replace(strings.TrimSuffix(filepath.Base(path), ".json"), "-", "/", 1)).Kind()] = true
	}
	equal(t, "kinds", slices.Sorted(slices.Values(events.Kinds())), slices.Sorted(maps.Keys(used)))
}
