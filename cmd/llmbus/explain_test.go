package main

import (
	"encoding/json"
	"errors"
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
	"github.com/llmbus/llmbus/pkg/llm"
)

func runExplain(t *testing.T, args ...string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	code = run(rig.Context(t), append([]string{"llmbus", "explain"}, args...), strings.NewReader(""), &out, &errs)
	return out.String(), errs.String(), code
}

// A busy machine can hold either side up for longer than the tolerance, so one
// run in several has to agree throughout. A wrong analysis agrees in none.
func TestExplainAgreesWithWhatTheMockMeasured(t *testing.T) {
	r, provider := rig.New(t, topology.Storage{InMemory: true}), mock.Start(t)
	var pipeline host.Pipeline
	pipeline.Caller.Routes = rig.Routes(t, fmt.Sprintf("routes:\n  main: {dialect: openai-chat, baseURL: %q, model: m, retry: {initialDelay: 100ms}}", provider.URL+"/v1"))
	r.Run(pipeline, "retrier", "assembler", "caller")
	var err error
	for try := range 15 {
		provider.Script("m",
			mock.RateLimit.WithRetryAfter(350*time.Millisecond).WithDelay(60*time.Millisecond),
			mock.PartialDisconnect.WithDelay(130*time.Millisecond),
			mock.SlowSuccess.WithDelay(200*time.Millisecond).WithText("one two three four five six"))
		session := r.Client().NewSession(nil)
		_, failure := session.Ask(rig.Context(t), bus.Prompt("hi"))
		r.Must(failure)
		_, failure = provider.WaitEnded(rig.Context(t), 3*try+3)
		r.Must(failure)
		if err = explainedAsMeasured(t, r.Server.URL(), session.ID(), provider.Requests()[3*try:]); err == nil {
			return
		}
		t.Log(err)
	}
	t.Fatal(err)
}

func explainedAsMeasured(t *testing.T, url, session string, measured []mock.Request) error {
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

	var errs []error
	near := func(what string, ms int64, from, to time.Time) {
		if off := time.Duration(ms)*time.Millisecond - to.Sub(from); off.Abs() > 50*time.Millisecond {
			errs = append(errs, fmt.Errorf("%s: explain says %d ms, and the mock measured %s", what, ms, to.Sub(from)))
		}
	}
	for i, a := range call.Attempts {
		near(fmt.Sprint("attempt ", a.Attempt), a.DurationMs, measured[i].Received, measured[i].Ended)
		if i > 0 {
			near(fmt.Sprint("first chunk of ", a.Attempt), *a.FirstChunkMs, measured[i].Received, measured[i].FirstChunk)
			near(fmt.Sprint("wait before ", a.Attempt), call.Attempts[i-1].WaitMs, measured[i-1].Ended, measured[i].Received)
		}
	}
	near("the call", call.TotalMs, measured[0].Received, measured[2].Ended)
	return errors.Join(errs...)
}

func TestExplainOfAFile(t *testing.T) {
	const header = `{"type":"session","version":1,"id":"s"}` + "\n"
	for name, c := range map[string]struct {
		content, want string
		code          int
	}{
		"a call under way ends at the last event": {
			header + `{"type":"llm/request","seq":0,"time":1000,"data":{}}` + "\n" + `{"type":"llm/attempt","seq":1,"time":1007,"data":{}}`, "7 ms: 7 ms queued; still under way", 0,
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
