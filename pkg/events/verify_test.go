package events_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// edit changes one line of a file. want lists every breach that follows, as "line: text|line: text".
type edit struct {
	line            int
	old, with, want string
}

func checkEdits(t *testing.T, file string, edits []edit) {
	t.Helper()
	for _, e := range edits {
		lines := slices.Collect(strings.Lines(file))
		if !strings.Contains(lines[e.line-1], e.old) {
			t.Fatalf("line %d has no %s: %s", e.line, e.old, lines[e.line-1])
		}
		lines[e.line-1] = strings.Replace(lines[e.line-1], e.old, e.with, 1)
		checkBreaches(t, fmt.Sprintf("line %d with %s", e.line, e.with), events.Verify(read(strings.Join(lines, ""))), e.want)
	}
}

func checkBreaches(t *testing.T, what string, report events.Report, want string) {
	t.Helper()
	wanted := strings.FieldsFunc(want, func(r rune) bool { return r == '|' })
	matches := slices.EqualFunc(report.Breaches, wanted, func(b events.Breach, want string) bool {
		line, text, _ := strings.Cut(want, ": ")
		return fmt.Sprint(b.Line) == line && strings.Contains(b.Problem, text)
	})
	if !matches || report.Unread != nil || errors.Is(report.Err(), events.ErrBreach) != (want != "") {
		t.Errorf("%s: got\n%v\nwant %s", what, report.Err(), want)
	}
}

func TestVerifyCountsWhatALogHolds(t *testing.T) {
	s := sample(t)
	equal(t, "the report", events.Verify(logOf(s.log...)), events.Report{Header: s.Header, Events: 35, Calls: 3, Messages: 2})
}

func TestVerifyNamesTheLineOfEachBreach(t *testing.T) {
	checkEdits(t, fileOf(sample(t).log), []edit{
		{1, `"labels"`, `"seedLength":16,"labels"`, "1: no parentSession"},
		{1, `"labels"`, `"parentSession":"p","seedLength":16,"labels"`, ""},
		{1, `"labels"`, `"parentSession":"p","seedLength":1,"labels"`, "2: not between calls"},
		{1, `"labels"`, `"parentSession":"p","seedLength":4,"labels"`, "5: not between calls"},
		{1, `"labels"`, `"parentSession":"p","seedLength":36,"labels"`, "36: short of its seedLength"},
		{2, `"role":"user"`, `"role":"assistant"`, "2: has the role assistant"},
		{2, `"role":"user"`, `"role":"robot"`, "2: unknown role"},
		{2, `{"type":"text",`, `{"type":"tool-result","toolCallId":"t0"},{"type":"text",`, "2: holds a tool result"},
		{2, `"user/message"`, `"app/note"`, "3: inputSeqs is [0]|3: no message to send|30: cannot replace"},
		{3, `"inputSeqs":[0]`, `"inputSeqs":[0,2,4,6,7,9]`, "3: inputSeqs is [0 2 4 6-7 …]"},
		{3, `"route":"main"`, `"route":"other"`, `4: goes to route "main"`},
		{4, `"attempt":1`, `"attempt":2`, "4: does not fit call c0"},
		{4, `"maxRetries":2`, `"maxRetries":0`, "9: allows no retry"},
		{4, `"owner"`, `"replayed":true,"owner"`, "8: replayed is false"},
		{5, `"attempt":1`, `"attempt":2`, "5: does not fit"},
		{6, `{"type":"usage","usage":{"inputTokens":7,"outputTokens":1}}`, `{"type":"finish","reason":{"kind":"stop"}}`, "7: does not fit"},
		{7, `"kind":"error","failure"`, `"kind":"stop","was"`, "8: follows an attempt that succeeded"},
		{7, `it broke`, `it’s bröken`, "8: not the one that ended"},
		{8, `"outputTokens":1`, `"outputTokens":2`, "8: its usage"},
		{8, `"team":"a"`, `"team":"b"`, "8: labels"},
		{9, `it broke`, `it held`, "9: not the one that ended"},
		{9, `"delayMs":0`, `"delayMs":-1`, "9: negative"},
		{9, `"provider":"main"`, `"provider":"other"`, `9: names route "other"`},
		{9, `"reason":"backoff"`, `"reason":"without-images"`, ""},
		{10, `"retry":1`, `"retry":2`, "10: differs from its llm/retry"},
		{10, `"llm/retry-started"`, `"app/note"`, "10: has no outcome yet"},
		{12, `Let me `, `Let 世界 `, "17: block 1 has"},
		{14, `"index":1`, `"index":0`, "17: it has 2 blocks, and the chunks make 1"},
		{15, `"outputTokens":5`, `"outputTokens":6`, "17: its usage"},
		{16, `"abc"`, `"abd"`, "17: replayState"},
		{16, `{"signature":"abc"}`, `{ "signature": "\u0061bc" }`, ""},
		{16, `"tool-calls"`, `"stop"`, "17: the message's finish"},
		{16, `"tool-calls"`, `"error"`, "17: gave no answer"},
		{17, `[10,11,`, `[3,11,`, "17: sourceEventSeqs are [3 11-14]"},
		{17, `"role":"assistant"`, `"role":"user"`, "17: its role"},
		{17, `"provider":"main"`, `"provider":"other"`, "17: source"},
		{17, `"finish"`, `"interrupted":true,"finish"`, "17: interrupted"},
		{17, `"attempt":2`, `"attempt":1`, "17: does not fit"},
		{18, `"step":1`, `"step":2`, "18: the last call was turn 1 step 1"},
		{18, `"toolCallId":"t1"`, `"toolCallId":"t2"`, "18: answers no open tool call"},
		{18, `"tool/result"`, `"app/note"`, "19: inputSeqs|19: has no result"},
		{19, `"systemSeq":1`, `"systemSeq":0`, "19: not the latest"},
		{23, `"fallback":"backup"`, `"fallback":"main"`, `23: no fallback|25: goes to route "backup"`},
		{28, `"attempt":2`, `"attempt":1`, "28: last attempt"},
		{28, `"QUOTA"`, `"AUTH"`, "28: failures listed"},
		{28, `"CONTENT_FILTER"`, `"AUTH"`, "28: not the one that ended"},
		{28, `"team":"a"`, `"team":"b"`, "28: labels"},
		{30, `"role":"user"`, `"role":"robot"`, "30: unknown role"},
		{30, `"end":3`, `"end":2`, "30: tool pairs"},
	})
}

func TestADifferenceIsQuotedInWholeCharacters(t *testing.T) {
	s := newSession(t)
	s.ask(user("hi"))
	s.attempt(delta("世界世界世界世界 yes"), finish(llm.FinishStop))
	checkEdits(t, fileOf(s.log), []edit{{7, "界 yes", "界!!", "7: block 1 has `世界世界世界!!\"}` in the place of `世界世界世界 yes\"}`"}})
}

func TestVerifyGoesOnAfterABreach(t *testing.T) {
	lines := slices.Collect(strings.Lines(fileOf(sample(t).log)))
	lines[4], lines[33] = "junk\n", strings.Replace(lines[33], "Done", "Gone", 1)
	lines[21] = strings.Replace(lines[21], `"team":"a"`, `"team":"b"`, 1)
	checkBreaches(t, "three edits", events.Verify(read(strings.Join(lines, ""))), "5: not a JSON object|22: labels|36: block 1")
}

// forced appends events that State may refuse.
func (s *session) forced(data ...events.Data) {
	for _, d := range data {
		e := s.event(d)
		_ = s.Apply(e)
		s.log = append(s.log, e)
	}
}

func TestVerifyFindsBreachesInAStoredLog(t *testing.T) {
	answer := []llm.Chunk{delta("a"), delta("b"), finish(llm.FinishStop)}
	request := func(id string, turn, step int) *events.Request {
		return &events.Request{CallRef: events.CallRef{CallID: id, Turn: turn, Step: step}}
	}
	for want, write := range map[string]func(*session){
		"9: stands outside any call": func(s *session) {
			s.stream(answer...)
			message := s.ending()
			s.forced(message, message)
		},
		"8: has no outcome yet":           func(s *session) { s.stream(answer...); s.forced(request("next", 1, 2)) },
		"8: follows its attempt's finish": func(s *session) { s.add(s.nextAttempt()); s.forced(s.Call.NewRun(append(answer, delta("c"))...)) },
		"6: gave no answer": func(s *session) {
			s.stream(finish(llm.FinishStop))
			s.add(&events.Message{AttemptEnd: events.AttemptEnd{AttemptRef: s.Call.LastAttempt()}})
		},
		"9: used twice":                    func(s *session) { s.attempt(answer...); s.forced(request("c0", 1, 2)) },
		"9: want turn 1 step 2":            func(s *session) { s.attempt(answer...); s.forced(request("next", 2, 1)) },
		"9: bad call id":                   func(s *session) { s.attempt(answer...); s.forced(request("a b", 1, 2)) },
		"4: seq 3 is out of order: want 2": func(s *session) { s.attempt(answer...); s.log = slices.Delete(s.log, 3, 4) },
		"4: second header":                 func(s *session) { s.forced(s.Header, s.Header) },
		"1: begins with its header":        func(s *session) { s.log = s.log[1:] },
		"1: the log is empty":              func(s *session) { s.log = nil },
		"7: has another key": func(s *session) {
			s.attempt(failing(llm.CodeAuth))
			s.retry(retry.OtherKey, "")
		},
		"12: no further resend": func(s *session) {
			for range 2 {
				s.attempt(failing(llm.CodeInvalidRequest))
				s.retry(retry.WithoutImages, "")
			}
		},
		"": func(s *session) {
			skip := s.NewRetry("main", retry.Normal(), retry.Cooldown, llm.Failure{Code: llm.CodeRateLimit})
			skip.Fallback = "backup"
			s.add(skip, skip.Started())
			s.attempt(finish(llm.FinishMaxTokens))
			s.forced(&events.Pruned{Length: s.Next})
		},
	} {
		s := newSession(t)
		s.ask(user("hi"))
		write(s)
		checkBreaches(t, want, events.Verify(logOf(s.log...)), want)
	}
}

func TestAForksBreachHasItsLineInTheExport(t *testing.T) {
	child := sample(t).fork()
	child.forced(&events.RetryStarted{})
	checkBreaches(t, "stored", events.Verify(logOf(child.log...)), "37: outside any call")
	checkBreaches(t, "exported", events.Verify(read(fileOf(child.log))), "37: outside any call")
}

func TestVerifyTellsALogThatCannotBeReadFromABrokenOne(t *testing.T) {
	for want, report := range map[string]events.Report{
		"newer llmbus": events.Verify(read(`{"type":"session","version":1000}`)),
		"pruned":       events.Verify(logOf(events.Event{Data: &events.Pruned{Length: 4}})),
		"closed pipe":  events.Verify(func(yield func(events.Event, error) bool) { yield(events.Event{}, io.ErrClosedPipe) }),
	} {
		wantError(t, report.Unread, want)
		wantError(t, report.Err(), want)
		equal(t, "the breaches", report.Breaches, nil)
	}
}

func TestVerifyListsOnlySoManyBreaches(t *testing.T) {
	report := events.Verify(read(headerLine + strings.Repeat("junk\n", 1500)))
	equal(t, "listed and unlisted", []int{len(report.Breaches), report.Unlisted}, []int{1000, 500})
	wantError(t, report.Err(), "line 1001: ")
}
