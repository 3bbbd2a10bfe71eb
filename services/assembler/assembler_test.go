package assembler_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/assembler"
	"github.com/llmbus/llmbus/services/caller"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHalfAnAnswerIsEvidenceAndNeverHistory(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, rig.QuickRetries, mock.PartialDisconnect.WithText("HALFHALF HALFHALF and never the rest of it"), mock.Say("whole"), mock.Say("next"))
	session := w.Bus.NewSession(nil)
	var kinds []bus.UpdateKind
	outcome, err := session.Stream(rig.Context(t), bus.Prompt("hi"), func(u bus.Update) {
		kinds = append(kinds, u.Kind)
		if strings.Contains(u.SoFar, "HALF") && (u.Attempt.Attempt != 1 || u.Kind != bus.Streamed) {
			t.Errorf("%s of attempt %d carries the first attempt's text: %q", u.Kind, u.Attempt.Attempt, u.SoFar)
		}
	})
	if err != nil || outcome.Text() != "whole" || outcome.Attempts != 2 {
		t.Fatalf("outcome = %+v, %v", outcome, err)
	}
	want := []bus.UpdateKind{bus.Started, bus.Streamed, bus.Abandoned, bus.Retrying, bus.Started, bus.Streamed, bus.Done}
	if diff := cmp.Diff(want, slices.Compact(kinds)); diff != "" {
		t.Error(diff)
	}
	if sent := w.Provider.Requests(); len(sent) != 2 || !bytes.Equal(sent[0].Body, sent[1].Body) {
		t.Fatalf("the provider got %d requests, want two that are identical", len(sent))
	}

	log := rig.LogOf(t, session)
	if got, want := rig.TypesOf(log), "session user/message llm/request llm/attempt assistant/chunk agent/request-error "+
		"llm/retry llm/retry-started llm/attempt assistant/chunk assistant/message"; got != want {
		t.Errorf("log = %s\nwant  %s", got, want)
	}
	var first llm.Assembler
	var secondSeqs []int64
	for _, e := range log {
		if run, ok := e.Data.(*events.Run); ok {
			for i, chunk := range run.Chunks {
				if run.Attempt == 1 {
					first.Push(chunk)
				} else {
					secondSeqs = append(secondSeqs, e.Seq+int64(i))
				}
			}
		}
	}
	if half := first.Reply().Content; len(half) != 1 || half[0].Text != w.Provider.Requests()[0].Text {
		t.Errorf("the first attempt's chunks make %+v, want what the provider sent", half)
	}
	if diff := cmp.Diff(secondSeqs, rig.DataOf[*events.Message](log)[0].SourceEventSeqs); diff != "" {
		t.Error(diff)
	}

	rig.Ask(t, session, "and then?")
	if next := string(w.Provider.Requests()[2].Body); strings.Contains(next, "HALF") || !strings.Contains(next, "whole") {
		t.Errorf("the next turn sent %s", next)
	}
}

func TestDecide(t *testing.T) {
	t.Parallel()
	text := llm.Chunk{Type: llm.ChunkTextDelta, Text: "hello"}
	finish := func(kind llm.FinishKind) llm.Chunk {
		return llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: kind}}
	}
	for name, c := range map[string]struct {
		chunks []llm.Chunk
		want   string
	}{
		"no finish yet":              {[]llm.Chunk{text}, ""},
		"a stop":                     {[]llm.Chunk{text, finish(llm.FinishStop)}, `"hello" from seqs [3 4]`},
		"a stop with no content":     {[]llm.Chunk{finish(llm.FinishStop)}, "EMPTY_RESPONSE"},
		"the limit, with no content": {[]llm.Chunk{finish(llm.FinishMaxTokens)}, `"" from seqs [3]`},
		"a failure after content":    {[]llm.Chunk{text, llm.FailedChunk(llm.Failf(llm.CodeServer, "no"))}, "SERVER"},
		"an unknown finish":          {[]llm.Chunk{text, finish("new")}, "MALFORMED_RESPONSE"},
	} {
		var got string
		for _, d := range assembler.Decide(rig.Fold(t, events.Request{}, rig.Attempted(caller.Routes{}, c.chunks...))) {
			switch d := d.(type) {
			case *events.Message:
				got += fmt.Sprintf("%q from seqs %v", d.Message.Text(), d.SourceEventSeqs)
			case *events.RequestError:
				got += string(d.Failure.Code)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
