package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func runExplain(t *testing.T, args ...string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	code = run(rig.Context(t), append([]string{"llmbus", "explain"}, args...), strings.NewReader(""), &out, &errs)
	return out.String(), errs.String(), code
}

// A busy machine changes the times that the log records, but not how explain must follow from them.
func TestExplainAgreesWithTheLogAndTheMock(t *testing.T) {
	r, provider := rig.New(t, topology.Storage{InMemory: true}), mock.Start(t)
	var pipeline host.Pipeline
	pipeline.Caller.Routes = rig.Routes(t, fmt.Sprintf("routes:\n  main: {dialect: openai-chat, baseURL: %q, model: m, retry: {initialDelay: 100ms}}", provider.URL+"/v1"))
	r.Run(pipeline, "retrier", "assembler", "caller")
	const retryAfter = 350 * time.Millisecond
	delays := []time.Duration{60 * time.Millisecond, 130 * time.Millisecond, 200 * time.Millisecond}
	provider.Script("m",
		mock.RateLimit.WithRetryAfter(retryAfter).WithDelay(delays[0]),
		mock.PartialDisconnect.WithDelay(delays[1]),
		mock.SlowSuccess.WithDelay(delays[2]).WithText("one two three four five six"))
	asked := r.Client().NewSession(nil)
	_, err := asked.Ask(rig.Context(t), bus.Prompt("hi"))
	r.Must(err)
	_, err = provider.WaitEnded(rig.Context(t), 3)
	r.Must(err)
	url, session, measured := r.Server.URL(), asked.ID(), provider.Requests()

	var got struct {
		Calls []struct {
			Turn, Step int
			TotalMs    int64
			Attempts   []struct {
				Attempt            int
				Route, Model       string
				DurationMs, WaitMs int64
				FirstChunkMs       *int64
				Failure            *llm.Failure
				Usage              *llm.Usage
			}
		}
	}
	stdout, stderr, code := runExplain(t, session, "--json", "--nats", url)
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || code != 0 || len(got.Calls) != 1 || len(got.Calls[0].Attempts) != 3 {
		t.Fatalf("explain --json: exit %d, %v\n%s%s", code, err, stdout, stderr)
	}
	call := got.Calls[0]
	first, second, last := call.Attempts[0], call.Attempts[1], call.Attempts[2]
	if call.Turn != 1 || call.Step != 1 || first.Failure.Code != llm.CodeRateLimit || first.FirstChunkMs != nil || second.Failure.Code != llm.CodeTransport ||
		last.Attempt != 3 || last.Route != "main" || last.Model != "m" || last.Failure != nil || last.WaitMs != 0 || last.Usage.OutputTokens != measured[2].OutputTokens {
		t.Fatalf("explain --json:\n%s", stdout)
	}
	text, _, _ := runExplain(t, "--nats", url, session)
	for _, want := range []string{"waiting on 2 retries (RATE_LIMIT, TRANSPORT)", "request " + measured[0].ID, "350 ms set by Retry-After", "of backoff"} {
		if !strings.Contains(text, want) || strings.Contains(text, "\x1b") {
			t.Fatalf("want %q and no colour in:\n%s", want, text)
		}
	}

	var timings []events.Timing
	var waitEnds []int64
	var outcomeAt int64
	for e, err := range asked.Events(rig.Context(t)) {
		r.Must(err)
		switch d := e.Data.(type) {
		case *events.RequestError:
			timings = append(timings, d.Timing)
		case *events.RetryStarted:
			waitEnds = append(waitEnds, e.Time.UnixMilli())
		case *events.Message:
			timings, outcomeAt = append(timings, d.Timing), e.Time.UnixMilli()
		}
	}
	exactly := func(what string, got, want int64) {
		t.Helper()
		if got != want {
			t.Errorf("%s: explain says %d ms, and the log %d ms", what, got, want)
		}
	}
	exactly("the call", call.TotalMs, outcomeAt-timings[0].RequestedAt)
	for i, a := range call.Attempts {
		logged := timings[i]
		exactly(fmt.Sprint("attempt ", a.Attempt), a.DurationMs, logged.FinishedAt-logged.StartedAt)
		received := measured[i].Received.UnixMilli()
		if received < logged.StartedAt || received+delays[i].Milliseconds() > logged.FinishedAt {
			t.Errorf("attempt %d ran from %d to %d, but the mock got it at %d and held it for %s", a.Attempt, logged.StartedAt, logged.FinishedAt, received, delays[i])
		}
		if i == 0 {
			continue
		}
		exactly(fmt.Sprint("first chunk of ", a.Attempt), *a.FirstChunkMs, logged.FirstChunkAt-logged.StartedAt)
		waitEnd := waitEnds[i-1]
		if logged.StartedAt-waitEnd < 25 { // the manual counts a prompt pickup as part of the wait
			waitEnd = logged.StartedAt
		}
		exactly(fmt.Sprint("wait before ", a.Attempt), call.Attempts[i-1].WaitMs, waitEnd-timings[i-1].FinishedAt)
	}
	if first.WaitMs < retryAfter.Milliseconds() {
		t.Errorf("the first wait took %d ms, less than the mock's Retry-After of %s", first.WaitMs, retryAfter)
	}
}

func TestExplainOfAFile(t *testing.T) {
	const header = `{"type":"session","version":1,"id":"s"}` + "\n"
	for name, c := range map[string]struct {
		content, want string
		code          int
	}{
		"a call under way ends at the last event": {
			header + `{"type":"llm/request","seq":0,"time":1000,"data":{}}` + "\n" + `{"type":"llm/attempt","seq":1,"time":1007,"data":{"attempt":1}}`, "7 ms: 7 ms queued; still under way", 0,
		},
		"no calls": {header, "No calls", 0},
		"damaged":  {header + "{oops\n", "line 2", 2},
		"empty":    {"", "empty", 2},
	} {
		path := filepath.Join(t.TempDir(), "session.jsonl")
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if stdout, stderr, code := runExplain(t, path); code != c.code || !strings.Contains(stdout+stderr, c.want) {
			t.Errorf("%s: exit %d with %q, want %d with %q", name, code, stdout+stderr, c.code, c.want)
		}
	}
}
