package console_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
)

// Every text that comes from outside tries to clear the screen.
const explainedLog = `{"type":"session","version":1,"id":"s","createdAt":1000}
{"type":"llm/request","seq":0,"time":1000,"data":{"turn":1,"step":1}}
{"type":"llm/attempt","seq":1,"time":1010,"data":{"turn":1,"step":1,"attempt":1,"route":"main","model":"m"}}
{"type":"assistant/chunk","seq":2,"time":1200,"data":{"turn":1,"step":1,"attempt":1,"chunk":{"type":"finish","reason":{"kind":"error","failure":{"code":"RATE_LIMIT","status":429,"requestId":"r\u001b[2J"}}}}}
{"type":"agent/request-error","seq":3,"time":1200,"data":{"turn":1,"step":1,"attempt":1,"route":"main","model":"m","failure":{"code":"RATE_LIMIT","status":429,"requestId":"r\u001b[2J"}}}
{"type":"llm/retry","seq":4,"time":1200,"data":{"turn":1,"step":1,"retry":1,"delayMs":1000,"reason":"retry-after"}}
{"type":"llm/retry-started","seq":5,"time":2200,"data":{"turn":1,"step":1,"retry":1}}
{"type":"llm/attempt","seq":6,"time":2200,"data":{"turn":1,"step":1,"attempt":2,"route":"main","model":"m\u001b[2J"}}
{"type":"assistant/chunk","seq":7,"time":2800,"data":{"turn":1,"step":1,"attempt":2,"chunk":{"type":"text-delta","text":"hi"}}}
{"type":"assistant/chunk","seq":8,"time":3400,"data":{"turn":1,"step":1,"attempt":2,"chunk":{"type":"finish","reason":{"kind":"tool-calls"}}}}
{"type":"assistant/message","seq":9,"time":3400,"data":{"turn":1,"step":1,"attempt":2,"route":"main","model":"m\u001b[2J","usage":{"inputTokens":1200,"outputTokens":30},"message":{"content":[{"type":"tool-call","name":"ls\u001b[2J"}]}}}
{"type":"tool/result","seq":10,"time":3900,"data":{"message":{}}}
{"type":"llm/request","seq":11,"time":3900,"data":{"turn":1,"step":2}}
{"type":"llm/failed","seq":12,"time":4000,"data":{"turn":1,"step":2,"failure":{"code":"X\u001b[2J","message":"no\n\u001b[2J"},"reason":"not-retryable"}}
`

func explained(t *testing.T, log string, colour bool) string {
	t.Helper()
	analysis, err := explain.Log(events.ReadFile(strings.NewReader(log)), nil)
	var out strings.Builder
	if err == nil {
		console.Explain(&out, analysis, colour)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestExplainDrawsAWaterfallAndObeysNoText(t *testing.T) {
	want := `3.0 s over 2 calls: 1.0 s waiting on 1 retry (RATE_LIMIT), 0.2 s in 1 failed attempt, 0.1 s queued, 0.6 s to first chunk, 0.6 s streaming, 0.5 s in tools; 1 call failed
tokens: 1,200 in, 30 out; 1 attempt reported no usage

turn 1, step 1  2.4 s: 1.0 s waiting on 1 retry (RATE_LIMIT), 0.2 s in 1 failed attempt, 0.6 s to first chunk, 0.6 s streaming
  queued            0.010 s  ·
  attempt 1 failed  0.190 s  ××                        RATE_LIMIT 429 on main/m, request r\x1b[2J
  wait              1.000 s    ░░░░░░░░░░              1000 ms set by Retry-After
  to first chunk    0.600 s              ▒▒▒▒▒▒        attempt 2 on main/m\x1b[2J
  streaming         0.600 s                    ██████  1 chunk, 50 tokens/s
  tokens: 1,200 in, 30 out; 1 attempt reported no usage

500 ms in tools: ls\x1b[2J

turn 1, step 2  100 ms: 100 ms queued; failed (X\x1b[2J)
  queued            0.100 s  ························
  failed (not-retryable): X\x1b[2J: no\n\x1b[2J
`
	if diff := cmp.Diff(want, explained(t, explainedLog, false)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	coloured := explained(t, explainedLog, true)
	if plain := regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""); plain == coloured || plain != want {
		t.Errorf("colour should add colour and nothing else:\n%q", coloured)
	}
}

func TestExplainSaysThatALogHasNoTimes(t *testing.T) {
	got := explained(t, regexp.MustCompile(`"time":\d+,`).ReplaceAllString(explainedLog, ""), false)
	if !strings.HasPrefix(got, "The log gives no times: 2 calls, 2 attempts") || strings.ContainsAny(got, "█░?") || !strings.Contains(got, "RATE_LIMIT 429") {
		t.Errorf("want the attempts and no waterfall:\n%s", got)
	}
}

func TestExplainListsChangesOnceForEachRoute(t *testing.T) {
	const changes = `,"changes":{"strippedReplayState":2,"droppedImages":1,"request":[{"field":"x\u001b[2J","action":"added","reason":"why"}]}}}`
	log := regexp.MustCompile(`(?m)^(.*llm/attempt.*)}}$`).ReplaceAllString(explainedLog, "$1"+changes)
	const want = `
  changed for main, from attempt 1:
    dropped messages (2 times): a reply's private state was issued by another provider
    dropped messages: an image is left out, since the request was too large
    added x\x1b[2J: why
`
	if got := explained(t, log, false); !strings.Contains(got, want) || strings.Count(got, "changed for") != 1 {
		t.Errorf("got:\n%s", got)
	}
}
