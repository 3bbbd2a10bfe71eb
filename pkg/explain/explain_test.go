package explain_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

var weather = llm.Block{Type: llm.BlockToolCall, ID: "c", Name: "weather", Arguments: "{}"}

func rows(a explain.Analysis) (rows []string) {
	for _, call := range a.Calls {
		for _, s := range call.Segments {
			rows = append(rows, strings.TrimSpace(fmt.Sprintf("%s %d %s", s.Label, s.DurationMs, s.Note)))
		}
	}
	return rows
}

func TestWhatIsSaid(t *testing.T) {
	asked := func() *script { return newScript().prompt(0, "hi") }
	harness := newScript()
	harness.log[0].Data.(*events.Header).Version = 0
	harness.ref.Turn, harness.ref.Step = 1, 1
	for name, c := range map[string]struct {
		log             *script
		summary, tokens string
		rows            []string
	}{
		"two retries": {
			asked().attempt(4, "main").fail(200, llm.CodeRateLimit).wait(5000, retry.RetryAfter, "").
				attempt(0, "main").text(100, "half").usage(10, 1).fail(100, llm.CodeTransport).wait(1100, retry.Backoff, "").
				attempt(0, "main").text(900, "a").text(1400, "b").usage(10, 28).answer(0, 3),
			"8.8 s: 6.1 s waiting on 2 retries (RATE_LIMIT, TRANSPORT), 0.4 s in 2 failed attempts, 0.9 s to first chunk, 1.4 s streaming",
			"20 in, 29 out; failed attempts spent 10 in, 1 out of that; 1 attempt reported no usage",
			[]string{
				"queued 4", "attempt 1 failed 200 RATE_LIMIT on main/m", "wait 5000 5.0 s set by Retry-After",
				"attempt 2 failed 200 TRANSPORT on main/m after 1 chunk", "wait 1100 1100 ms of backoff",
				"to first chunk 900 attempt 3 on main/m", "streaming 1400 2 chunks, 20 tokens/s, silent for up to 1400 ms", "closing 3",
			},
		},
		"tool time counts and idle time does not": {
			asked().attempt(0, "main").text(100, "a").answer(0, 0, weather).result(700).attempt(0, "main").text(100, "b").answer(0, 0).
				prompt(60_000, "more").attempt(0, "main").text(100, "c").answer(0, 0),
			"1000 ms over 3 calls: 300 ms to first chunk, 700 ms in tools", "3 attempts reported no usage", nil,
		},
		"fallback": {
			asked().attempt(0, "main").fail(30, llm.CodeQuota).wait(0, retry.NotRetryable, "backup").attempt(0, "backup").text(50, "a").usage(1, 1).answer(5, 0),
			"85 ms: 0 ms waiting on 1 retry (QUOTA), 30 ms in 1 failed attempt, 50 ms to first chunk, 5 ms streaming", "1 in, 1 out; 1 attempt reported no usage",
			[]string{"attempt 1 failed 30 QUOTA on main/m", "fallback 0 to backup (not-retryable)", "to first chunk 50 attempt 2 on backup/m", "streaming 5 1 chunk"},
		},
		"passing over a cooling route is no retry": {
			asked().wait(0, retry.Cooldown, "backup").attempt(2, "backup").text(50, "a").usage(1, 1).answer(0, 0),
			"52 ms: 2 ms queued, 50 ms to first chunk", "1 in, 1 out",
			[]string{"queued 2 passed over main, which was cooling down, for backup", "to first chunk 50 attempt 1 on backup/m", "streaming 0 1 chunk"},
		},
		"given up": {
			asked().attempt(0, "main").fail(40, llm.CodeAuth).giveUp(2, llm.CodeAuth),
			"42 ms: 40 ms in 1 failed attempt (AUTH), 2 ms closing; failed (AUTH)", "1 attempt reported no usage", nil,
		},
		"cancelled in mid-stream": {
			asked().attempt(0, "main").text(300, "a").fail(200, llm.CodeAborted).giveUp(0, llm.CodeAborted),
			"500 ms: 300 ms to first chunk, 200 ms streaming; cancelled (ABORTED)", "1 attempt reported no usage", nil,
		},
		"deadline in a wait": {
			asked().attempt(0, "main").fail(0, llm.CodeRateLimit).schedule(600_000, retry.RetryAfter, "").giveUp(200_000, llm.CodeDeadline),
			"3 min 20 s: 3 min 20 s waiting on 1 retry (RATE_LIMIT); cancelled (DEADLINE)", "1 attempt reported no usage", nil,
		},
		"a retry is queued only if something holds it back": {
			asked().attempt(0, "main").fail(0, llm.CodeServer).wait(100, retry.Backoff, "").attempt(24, "main").fail(0, llm.CodeServer).
				wait(100, retry.Backoff, "").attempt(25, "main"),
			"249 ms: 224 ms waiting on 2 retries (SERVER), 25 ms queued; still under way", "2 attempts reported no usage", nil,
		},
		"no caller yet": {asked().pass(3000), "3.0 s: 3.0 s queued; still under way", "", []string{"queued 3000"}},
		"no calls":      {newScript(), "No calls", "", nil},
		"a Harness log with times": {
			harness.mark(0, "step/start", `{"turn":1,"step":1}`).mark(1, "request/context", `{"provider":"ds","model":"v4"}`).
				chunk(99, llm.FailedChunk(llm.Failf(llm.CodeServer, "no"))).wait(500, retry.Reason(""), "").text(200, "a").usage(5, 2).answer(50, 0, weather).
				add(300, client, &events.ToolResult{Message: llm.ToolResult("c")}).mark(0, "step/end", `{}`).
				mark(0, "step/start", `{"turn":1,"step":2}`).mark(70, "step/end", `{}`),
			"1220 ms over 2 calls: 500 ms waiting on 1 retry (SERVER), 100 ms in 1 failed attempt, 270 ms to first chunk, 50 ms streaming, 300 ms in tools; 1 call cancelled",
			"5 in, 2 out; 2 attempts reported no usage",
			[]string{"attempt 1 failed 100 SERVER on ds/v4", "wait 500 500 ms planned", "to first chunk 200 attempt 2 on ds/v4", "streaming 50 1 chunk", "to first chunk 70 attempt 1 on ds/v4"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := c.log.explain()
			if a.Summary != c.summary || a.Tokens != c.tokens {
				t.Errorf("got  %q, %q\nwant %q, %q", a.Summary, a.Tokens, c.summary, c.tokens)
			}
			if diff := cmp.Diff(c.rows, rows(a)); c.rows != nil && diff != "" {
				t.Errorf("rows (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAWaitCountsDown(t *testing.T) {
	call := newScript().prompt(0, "hi").attempt(0, "main").fail(0, llm.CodeRateLimit).schedule(5000, retry.RetryAfter, "").pass(2001).explain().Calls[0]
	if call.State != explain.Running || call.RetryInMs == nil || *call.RetryInMs != 3000 || call.Attempts[0].WaitMs != 2001 {
		t.Errorf("call = %+v, want one that has waited 2001 ms and has 3000 to go", call)
	}
}

func TestAForkPaysOnlyForItsOwnCalls(t *testing.T) {
	s := newScript().prompt(0, "hi").attempt(0, "main").text(5000, "a").usage(100, 100).answer(0, 0)
	*s.log[0].Data.(*events.Header) = events.Header{Version: 1, ID: "child", ParentSession: "s", SeedLength: s.next}
	a := s.prompt(9000, "more").attempt(0, "main").text(10, "b").usage(1, 2).answer(0, 0).explain()
	if a.InheritedCalls != 1 || len(a.Calls) != 1 || a.TotalMs != 10 || a.IdleMs != 0 || a.Usage != (llm.Usage{InputTokens: 1, OutputTokens: 2}) {
		t.Errorf("analysis = %+v, want the second call alone", a)
	}
}

func TestTextIsKeptOnlyOnRequestAndWithinItsLimit(t *testing.T) {
	s := newScript().prompt(0, strings.Repeat("é", 1000)).attempt(0, "main").text(1, "lost ").text(1, "half").fail(0, llm.CodeTransport).
		wait(1, retry.Backoff, "").attempt(0, "main").text(1, "whole").answer(0, 0, llm.Text("whole"))
	if plain, _ := json.Marshal(s.explain()); strings.Contains(string(plain), "whole") || strings.Contains(string(plain), "é") {
		t.Errorf("an analysis holds message content unasked: %s", plain)
	}
	call := s.analyzer(7).Analysis(time.Time{}).Calls[0]
	want := [][]explain.Excerpt{
		{{From: "user", Type: llm.BlockText, Text: "ééé", Cut: true}},
		{{From: "assistant", Type: llm.BlockText, Text: "lost ha", Cut: true}},
		{{From: "assistant", Type: llm.BlockText, Text: "whole"}},
	}
	if diff := cmp.Diff(want, [][]explain.Excerpt{call.Input, call.Attempts[0].Output, call.Attempts[1].Output}); diff != "" {
		t.Errorf("excerpts (-want +got):\n%s", diff)
	}
}

func TestHarnessCorpus(t *testing.T) {
	paths, _ := filepath.Glob("../../../shared/corpus/sessions/*/*.jsonl")
	if len(paths) == 0 {
		t.Skip("the corpus is absent")
	}
	endings := map[string]string{
		"cancel":               "1 call, 1 attempt; cancelled (ABORTED)",
		"empty-response-retry": "1 call, 2 attempts, 1 of them failed (EMPTY_RESPONSE)",
		"error-finish":         "1 call, 1 attempt, 1 of them failed (AUTH); failed (AUTH)",
		"tool-call-turn":       "2 calls, 2 attempts",
	}
	for _, path := range paths {
		var seedLength int64
		steps := map[[2]int]bool{}
		var usage llm.Usage
		for e, err := range events.ReadPath(path) {
			if err != nil {
				t.Fatal(err)
			}
			switch d := e.Data.(type) {
			case *events.Header:
				seedLength = d.SeedLength
			case *events.Run:
				for _, chunk := range d.Chunks {
					if e.Seq >= seedLength && chunk.Usage != nil {
						usage = usage.Add(*chunk.Usage)
					}
				}
				if e.Seq >= seedLength {
					steps[[2]int{d.Turn, d.Step}] = true
				}
			}
		}
		a, err := explain.Log(events.ReadPath(path), time.Now)
		if err != nil || a.Timed || a.TotalMs != explain.Unknown || len(a.Calls) != len(steps) || a.Usage != usage {
			t.Errorf("%s: %+v, %v; want %d calls without times and %+v", path, a.Cost, err, len(steps), usage)
		}
		if want, ok := endings[filepath.Base(filepath.Dir(path))]; ok && a.Summary != "The log gives no times: "+want {
			t.Errorf("%s: summary %q, want it to end in %q", path, a.Summary, want)
		}
	}
}

func BenchmarkMillionChunks(b *testing.B) {
	run := &events.Run{Turn: 1, Step: 1, Attempt: 1, Chunks: make([]llm.Chunk, 500)}
	for i := range run.Chunks {
		run.Chunks[i] = llm.Chunk{Type: llm.ChunkTextDelta, Text: "word "}
	}
	s := newScript().prompt(0, "hi").attempt(0, "main")
	for range 2000 {
		s.add(10, caller, run)
	}
	b.ReportAllocs()
	for b.Loop() {
		s.analyzer(4096).Analysis(time.Time{})
	}
}
