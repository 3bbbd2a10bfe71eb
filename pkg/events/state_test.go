package events_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

func TestEachPhaseTakesOnlyItsOwnEvents(t *testing.T) {
	s := newSession(t)
	s.ask(user("hi"))
	s.attempt(failing(llm.CodeServer))
	s.retry(retry.Backoff, "")
	s.add(s.failure(retry.Stopped))
	prompt, request, attempt, run, requestError, announced, started, failed := s.log[1], s.log[2], s.log[3], s.log[4], s.log[5], s.log[6], s.log[7], s.log[8]
	message := events.Event{Data: &events.Message{AttemptEnd: requestError.Data.(*events.RequestError).AttemptEnd}}
	note := events.Event{Data: &events.Custom{Type: "app/note"}}
	for length, c := range map[int]struct {
		phase events.Phase
		takes []events.Event
	}{
		2: {events.Idle, []events.Event{prompt, request, note}},
		3: {events.Queued, []events.Event{attempt, failed}},
		4: {events.Streaming, []events.Event{run}},
		5: {events.Finished, []events.Event{requestError, message}},
		6: {events.Errored, []events.Event{announced, failed}},
		7: {events.Waiting, []events.Event{started, failed}},
		8: {events.Queued, []events.Event{failed}},
		9: {events.Idle, []events.Event{prompt, note}},
	} {
		for _, e := range append(slices.Clone(s.log[1:]), message, note) {
			state := fold(t, s.log[:length])
			equal(t, "the phase", state.Phase(), c.phase)
			fits := slices.Contains(c.takes, e)
			e.Seq = state.Next
			err := state.Apply(e)
			if fits != (err == nil) || err != nil && (!errors.Is(err, events.ErrBreach) || state.Phase() != c.phase) || state.Next != e.NextSeq() {
				t.Errorf("%s, after %d events: %v, then %s at seq %d", e.Type(), length, err, state.Phase(), state.Next)
			}
		}
	}
}

func TestAnEventOutOfOrderIsNotTaken(t *testing.T) {
	s := newSession(t)
	s.ask(user("hi"))
	outcome := s.event(s.failure(retry.Stopped))
	early, foreign := outcome, s.event(&events.Failed{})
	early.Seq--
	var empty events.State
	for what, err := range map[string]error{
		"no header":       empty.Apply(s.log[1]),
		"a damaged seed":  empty.Apply(events.Event{Data: &events.Header{Version: 1, ID: "f", Seed: []byte("junk")}}),
		"a second header": s.Apply(s.log[0]),
		"a repeat":        s.Apply(s.log[2]),
		"skip, no call":   empty.SkipTo(outcome),
		"skip backwards":  s.SkipTo(early),
		"skip to another": s.SkipTo(foreign),
	} {
		if !errors.Is(err, events.ErrOutOfOrder) || s.Next != 2 || s.Call == nil || empty.Header != nil {
			t.Errorf("%s: %v, then seq %d", what, err, s.Next)
		}
	}
}

func TestATombstoneLeavesOnlyTheHeaderAndTheLength(t *testing.T) {
	s := sample(t)
	s.add(&events.Pruned{Length: s.Next})
	if _, found := s.FindCall("c0"); !s.Pruned || s.Next != 35 || s.Header.ID != "s1" || len(s.History()) > 0 || found {
		t.Errorf("state = %+v", s.State)
	}
}

func TestHistory(t *testing.T) {
	asksTwice := []llm.Chunk{callDelta(0, "a"), callDelta(1, "b"), finish(llm.FinishToolCalls)}
	for want, write := range map[string]func(*session){
		"":   func(s *session) { s.add(s.failure(retry.Stopped)) },
		"hi": func(s *session) { s.attempt(callDelta(0, "a"), finish(llm.FinishMaxTokens)) },
		"hi call:a call:b result:b result:a": func(s *session) {
			s.attempt(asksTwice...)
			s.ask(llm.ToolResult("b"), llm.ToolResult("a"), user("lost"))
			s.add(s.failure(retry.Stopped))
		},
		"hi call:a call:b result:b error:a stop fine": func(s *session) {
			s.attempt(asksTwice...)
			s.ask(llm.User(llm.Text("stop"), llm.ToolResult("b").Content[0]))
			s.attempt(delta("fine"), finish(llm.FinishStop))
		},
		"hi other": func(s *session) {
			s.attempt(delta("first"), finish(llm.FinishStop))
			sub := s.submission(assistant(llm.Text("other")), user("pending"))
			sub.Keep = new(1)
			s.submit(sub)
		},
	} {
		s := newSession(t)
		s.ask(user("hi"))
		write(s)
		equal(t, "the history", transcript(s.History()), want)
	}
}

func TestSubmitAndReplaceRefuseWhatWouldBreakTheLog(t *testing.T) {
	s := newSession(t)
	submit := func(messages ...llm.Message) error { _, err := s.Submit(s.submission(messages...)); return err }
	replace := func(start, end int, with ...llm.Message) error { _, err := s.Replace(start, end, with); return err }
	wantError(t, submit(), "at least one message")
	wantError(t, submit(user("fine"), llm.Message{Role: llm.RoleUser}), "message 2: ")
	wantError(t, submit(slices.Repeat([]llm.Message{user("x")}, 501)...), "the limit is 500")
	first := s.submission(user("hi"))
	s.submit(first)
	wantError(t, submit(user("too soon")), "still under way")
	s.attempt(callDelta(0, "a"), callDelta(1, "b"), finish(llm.FinishToolCalls))
	_, err := s.Submit(first)
	wantError(t, err, "already in use")
	_, err = s.Submit(events.Submission{Keep: new(3)})
	wantError(t, err, "history of 2")
	wantError(t, submit(llm.ToolResult("a")), `"b" has no result`)
	wantError(t, submit(llm.ToolResult("a"), llm.ToolResult("a")), "answers no open tool call")
	wantError(t, s.Apply(s.event(new(events.UserMessage(user("hm"))))), `"a" has no result`)
	wantError(t, s.Apply(s.event(&events.ToolResult{Message: user("hm")})), "exactly one tool-result")
	wantError(t, replace(2, 2, user("next")), `"a" has no result`)
	wantError(t, replace(1, 2, llm.ToolResult("a")), "answers no open tool call")
	wantError(t, replace(1, 3), "history of 2")
	wantError(t, replace(0, 1, llm.Message{}), "unknown role")
}

func TestManyToolCallsArePairedInOnePass(t *testing.T) {
	var calls, results []llm.Block
	for i := range 20_000 {
		calls, results = append(calls, toolCall(fmt.Sprint(i))), append(results, llm.ToolResult(fmt.Sprint(i)).Content...)
	}
	slices.Reverse(results)
	s := newSession(t)
	s.ask(user("go"), assistant(calls...), llm.User(results...), assistant(llm.Text("done")), user("thanks"))
	equal(t, "messages", len(s.History()), 20_003)
}

func TestUnchangedSystemAndToolsAreStoredOnce(t *testing.T) {
	s := newSession(t)
	var stored []string
	for _, c := range [][2]string{{"a", `{"x":1}`}, {"a", `{ "x": 1 }`}, {"", `{"x":2}`}, {"a", `{"x":2}`}, {"b", `{"x":1}`}} {
		sub := s.submission(user("hi"))
		sub.Request.System, sub.Request.Tools = c[0], []llm.Tool{{Name: "look", Parameters: []byte(c[1])}}
		s.submit(sub)
		r := s.Call.Request
		stored = append(stored, fmt.Sprintf("%s/%d", r.System, len(r.Tools)))
		equal(t, "the system prompt that is sent", s.ProviderRequest().System, c[0])
		s.add(s.failure(retry.Stopped))
	}
	equal(t, "what is stored", stored, []string{"a/1", "/0", "/1", "/0", "b/1"})
}

func TestACallKeepsItsRouteBudgetAndTiming(t *testing.T) {
	s := newSession(t)
	s.ask(user("hi"))
	for _, c := range []struct {
		reason         retry.Reason
		fallback, want string
	}{{retry.Backoff, "", "main 1 false"}, {retry.WithoutImages, "", "main 1 true"}, {retry.RetriesSpent, "backup", "backup 0 false"}} {
		s.attempt(failing(llm.CodeServer))
		s.retry(c.reason, c.fallback)
		equal(t, "after "+string(c.reason), fmt.Sprintf("%s %d %t", s.Call.Route, s.Call.RouteRetries, s.Call.DropImages), c.want)
	}
	s.add(s.nextAttempt())
	run := s.Call.NewRun(usage(0), delta("a"), finish(llm.FinishStop))
	run.OffsetsMs = []int64{0, 3, 8}
	s.add(run)
	equal(t, "the timing", s.Call.Timing, events.Timing{RequestedAt: epochMs + 10, StartedAt: epochMs + 170, FirstChunkAt: epochMs + 183, FinishedAt: epochMs + 188})
	equal(t, "the finish", []*llm.Finish{run.Finish(), new(events.Run).Finish()}, []*llm.Finish{{Kind: llm.FinishStop}, nil})
	equal(t, "an unlimited budget", s.NewRetry("r", must(retry.Preset("always")), retry.Backoff, llm.Failure{}).MaxRetries, nil)
}

func TestARetryIsNeverDueEarly(t *testing.T) {
	announced := time.UnixMilli(epochMs)
	wait := func(delayMs int64) time.Duration {
		return (&events.Retry{DelayMs: delayMs}).Due(announced).Sub(announced)
	}
	equal(t, "waits", []time.Duration{wait(0), wait(1000)}, []time.Duration{0, 1001 * time.Millisecond})
	if absurd := wait(math.MaxInt64); absurd < 24*365*time.Hour {
		t.Errorf("an absurd delay is a wait of %v", absurd)
	}
}

func TestASeedCanBeReadAgainAndInPart(t *testing.T) {
	header := sample(t).fork().log[0].Data.(*events.Header)
	inherited := header.Inherited()
	for e, err := range inherited {
		equal(t, "the first event", fmt.Sprintln(e.Session, e.Seq, err), "s1-child 0 <nil>\n")
		break
	}
	equal(t, "seqs", len(chunkByChunk(collect(t, inherited))), 35)
}
