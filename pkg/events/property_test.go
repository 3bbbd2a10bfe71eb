package events_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

func TestFilesRoundTrip(t *testing.T) {
	forAll(t, 60, func(r *rand.Rand) {
		log := anySession(t, r).log
		log[len(log)-1].Trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		if len(log) == 1 {
			log[0].Trace = ""
		}
		file := fileOf(log)
		again := collect(t, events.ReadFile(iotest.HalfReader(strings.NewReader(file))))
		equal(t, "the file, written again", fileOf(again), file)
		equal(t, "the events", chunkByChunk(again), chunkByChunk(log))
		lines := strings.SplitAfter(file, "\n")
		for _, e := range again {
			first := must(events.ParseLine([]byte(lines[e.Line-1])))
			first.Session = e.Session
			equal(t, "the event at its line", first, chunkByChunk([]events.Event{e})[0])
		}
	})
}

func TestCloudEventsRoundTrip(t *testing.T) {
	forAll(t, 40, func(r *rand.Rand) {
		s := anySession(t, r)
		tombstone := s.event(&events.Pruned{Length: s.Next})
		tombstone.Seq = events.NoSeq
		for _, e := range append(s.log, s.fork().log[0], tombstone) {
			e.Position, e.Trace = 0, pick(r, "", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
			equal(t, string(e.Type()), overTheBus(t, e), e)
		}
	})
}

func TestAnyGroupingIntoRunsGivesTheSameMessagesAndFile(t *testing.T) {
	forAll(t, 150, func(r *rand.Rand) {
		seed := r.Uint64()
		one := newSession(t).anyCalls(rand.New(rand.NewPCG(seed, 1)), r)
		other := newSession(t).anyCalls(rand.New(rand.NewPCG(seed, 1)), r)
		equal(t, "the file", fileOf(other.log), fileOf(one.log))
		equal(t, "the history", other.History(), one.History())
	})
}

func TestAnyLogThatKeepsTheRulesVerifies(t *testing.T) {
	forAll(t, 100, func(r *rand.Rand) {
		s := anySession(t, r)
		if r.IntN(2) == 0 {
			s = s.fork().anyCalls(r, r)
		}
		log := s.log[:1+r.IntN(len(s.log))]
		stored, exported := events.Verify(logOf(log...)), events.Verify(read(fileOf(log)))
		if err := stored.Err(); err != nil {
			t.Errorf("%v in\n%s", err, fileOf(log))
		}
		equal(t, "the report on the export", exported, stored)
		equal(t, "a call is under way", stored.UnderWay != nil, fold(t, log).Call != nil)
	})
}

func TestALostOrRepeatedLineIsFoundWhereItIs(t *testing.T) {
	forAll(t, 200, func(r *rand.Rand) {
		lines := slices.Collect(strings.Lines(fileOf(anySession(t, r).log)))
		if len(lines) < 3 {
			return
		}
		at := 1 + r.IntN(len(lines)-2)
		if r.IntN(2) == 0 {
			lines = slices.Delete(lines, at, at+1)
		} else {
			lines = slices.Insert(lines, at, lines[at])
			at++
		}
		breaches := events.Verify(read(strings.Join(lines, ""))).Breaches
		if len(breaches) == 0 || breaches[0].Line != at+1 {
			t.Errorf("breaches = %v, want the first at line %d", breaches, at+1)
		}
	})
}

// pairsAreWhole is the rule that providers hold a conversation to, written apart from the package's own check.
func pairsAreWhole(messages []llm.Message) bool {
	var open []string
	for _, m := range messages {
		if first := m.Content[0]; first.Type == llm.BlockToolResult {
			i := slices.Index(open, first.ToolCallID)
			if i < 0 || len(m.Content) > 1 {
				return false
			}
			open = slices.Delete(open, i, i+1)
			continue
		}
		if len(open) > 0 {
			return false
		}
		for _, call := range m.ToolCalls() {
			open = append(open, call.ID)
		}
	}
	return len(open) == 0
}

func TestSubmitYieldsOnlyWhatApplyAcceptsAndAProviderCanTake(t *testing.T) {
	accepted := 0
	forAll(t, 400, func(r *rand.Rand) {
		s := anySession(t, r)
		sub := s.anySubmission(r)
		data, err := s.Submit(sub)
		equal(t, "the history after Submit alone", s.History(), fold(t, s.log).History())
		if err != nil {
			return
		}
		accepted++
		s.add(data...)
		sent := s.ProviderRequest()
		parts := s.RequestParts()
		parts.Messages = append(s.History(), parts.Messages...)
		equal(t, "the request from its parts", parts, sent)
		equal(t, "the system prompt", sent.System, sub.Request.System)
		equal(t, "the tools", sent.Tools, sub.Request.Tools)
		if len(sent.Messages) == 0 || !pairsAreWhole(sent.Messages) {
			t.Errorf("the provider would get %s", transcript(sent.Messages))
		}
	})
	if accepted < 100 {
		t.Errorf("only %d submissions were accepted", accepted)
	}
}

func TestAPromptIsHistoryOnlyIfItsCallSucceeds(t *testing.T) {
	forAll(t, 200, func(r *rand.Rand) {
		s := anySession(t, r)
		s.ask(user("PROMPT"))
		before, sent := s.History(), s.ProviderRequest().Messages
		if r.IntN(2) == 0 {
			s.attempt(delta("HALF"), failing(llm.CodeTransport))
			s.retry(retry.Backoff, "")
			equal(t, "the retry's messages", s.ProviderRequest().Messages, sent)
		}
		s.anyOutcome(r, r)
		want := before
		if m, ok := s.log[len(s.log)-1].Data.(*events.Message); ok {
			if want = sent; len(m.Message.Content) > 0 {
				want = append(sent, m.Message)
			}
		}
		equal(t, "the history", s.History(), want)
		if strings.Contains(transcript(before), "PROMPT") {
			t.Error("the prompt was history before its outcome")
		}
	})
}

func TestSkipToGivesWhatTheFullFoldGives(t *testing.T) {
	forAll(t, 200, func(r *rand.Rand) {
		s := anySession(t, r)
		var quick events.State
		skipping := false
		for _, e := range s.log {
			var err error
			switch skipping = skipping || quick.Call != nil && r.IntN(3) == 0; {
			case !skipping:
				err = quick.Apply(e)
			case e.Type().Kind() == events.KindOutcome:
				err, skipping = quick.SkipTo(e), false
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		equal(t, "the history", quick.History(), s.History())
		next := s.submission(user("next"))
		next.Request.System = "Be brief."
		fromQuick, fromFull := must(quick.Submit(next)), must(s.Submit(next))
		equal(t, "the next request", fromQuick[len(fromQuick)-1], fromFull[len(fromFull)-1])
		for _, e := range s.log {
			if request, ok := e.Data.(*events.Request); ok {
				got, _ := quick.FindCall(request.CallID)
				want, _ := s.FindCall(request.CallID)
				equal(t, "the call's record", got, want)
			}
		}
	})
}

func TestAForksSeedGivesItsParentsHistory(t *testing.T) {
	forAll(t, 30, func(r *rand.Rand) {
		parent := anySession(t, r)
		for range 2 {
			child := parent.fork()
			equal(t, "the history", child.History(), parent.History())
			equal(t, "the next seq", child.Next, parent.Next)
			_, inherited, _ := strings.Cut(fileOf(child.log), "\n")
			_, own, _ := strings.Cut(fileOf(parent.log), "\n")
			equal(t, "the lines after the header", inherited, own)
			for _, e := range parent.log {
				if request, ok := e.Data.(*events.Request); ok {
					if _, found := child.FindCall(request.CallID); found {
						t.Errorf("the child has inherited the id %s", request.CallID)
					}
				}
			}
			parent = child.anyCalls(r, r)
			equal(t, "the history in the file", fold(t, collect(t, read(fileOf(child.log)))).History(), child.History())
		}
	})
}
