package telemetry_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/telemetry"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

func scrape(h http.Handler) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func wantSeries(t *testing.T, page string, series ...string) {
	t.Helper()
	for _, line := range series {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no %s in:\n%s", line, page)
		}
	}
}

func TestAllProcessesTogetherCountEverythingOnce(t *testing.T) {
	metrics := telemetry.NewMetrics()
	r, provider, stop := spread(t, func(j *journal.Journal) { j.OnAppend(metrics.Observe) },
		mock.RateLimit.WithRetryAfter(time.Millisecond), mock.PartialDisconnect, mock.Success, mock.AuthError)
	client := r.Client()
	for _, route := range []string{"main", "main", "made-up", "made-up-too"} {
		req := bus.Prompt("hi")
		req.Route = route
		_, _ = client.NewSession(nil).Ask(rig.Context(t), req)
	}
	stop()
	page, answered := scrape(metrics.Handler(nil)), provider.Requests()[2]
	wantSeries(t, page,
		`llmbus_calls_total{code="OK",route="main"} 1`,
		`llmbus_calls_total{code="AUTH",route="main"} 1`,
		`llmbus_calls_total{code="NO_ROUTE",route="(none)"} 2`,
		`llmbus_attempts_total{code="OK",route="main"} 1`,
		`llmbus_attempts_total{code="RATE_LIMIT",route="main"} 1`,
		`llmbus_attempts_total{code="TRANSPORT",route="main"} 1`,
		`llmbus_retries_total{code="RATE_LIMIT",reason="retry-after",route="main"} 1`,
		`llmbus_retries_total{code="TRANSPORT",reason="backoff",route="main"} 1`,
		`llmbus_time_to_first_chunk_seconds_count{route="main"} 2`,
		`llmbus_call_duration_seconds_count{route="main"} 2`,
		fmt.Sprint(`llmbus_tokens_total{attempt="succeeded",route="main",type="input"} `, answered.InputTokens),
		fmt.Sprint(`llmbus_tokens_total{attempt="succeeded",route="main",type="output"} `, answered.OutputTokens),
	)
	if strings.Contains(page, "made-up") {
		t.Errorf("a client has named a series:\n%s", page)
	}
}

func TestTheBacklogOfAServiceThatIsNotRunning(t *testing.T) {
	r := rig.New(t, topology.Storage{InMemory: true})
	client, req := r.Client(), bus.Prompt("hi")
	req.Queue = true
	_, err := client.NewSession(nil).Send(rig.Context(t), req)
	r.Must(err)
	handler := telemetry.NewMetrics().Handler(rig.JournalOf(client))
	// The header, the prompt and the request. The server counts them a moment after it has stored them.
	for ctx := rig.Context(t); !strings.Contains(scrape(handler), `{consumer="llmbus_caller",service="caller",state="waiting"} 3`); {
		r.Must(backoff.Sleep(ctx, time.Millisecond))
	}
	wantSeries(t, scrape(handler), `llmbus_backlog_messages{consumer="llmbus_retrier-stops",service="retrier",state="waiting"} 0`, "llmbus_backlog_up 1")
	rig.JournalOf(client).Conn().Close()
	wantSeries(t, scrape(handler), "llmbus_backlog_up 0")
}

func ended(route string, replayed bool) events.AttemptEnd {
	return events.AttemptEnd{
		AttemptRef: events.AttemptRef{Route: route}, Replayed: replayed, Usage: &llm.Usage{InputTokens: 5, OutputTokens: 7},
		Timing: events.Timing{StartedAt: 1000, FirstChunkAt: 1250},
	}
}

func TestCostIsCountedOncePerAttempt(t *testing.T) {
	metrics := telemetry.NewMetrics()
	lost, partial, answered := ended("main", false), ended("main", false), ended("main", false)
	partial.Cost, answered.Cost = money.Cost{USD: new(money.MustParse("0.25")), Partial: true}, money.Exactly(money.Dollars(2))
	for _, data := range []events.Data{&events.RequestError{AttemptEnd: lost}, &events.RequestError{AttemptEnd: partial}, &events.Message{AttemptEnd: answered}} {
		metrics.Observe(events.Event{Time: time.Now(), Data: data}, &events.Call{})
	}
	wantSeries(t, scrape(metrics.Handler(nil)),
		`llmbus_cost_usd_total{attempt="failed",route="main"} 0.25`,
		`llmbus_cost_usd_total{attempt="succeeded",route="main"} 2`,
		`llmbus_cost_unknown_attempts_total{attempt="failed",route="main"} 2`,
	)
}

func TestSeriesAreBounded(t *testing.T) {
	metrics := telemetry.NewMetrics()
	fail := func(end events.AttemptEnd) {
		metrics.Observe(events.Event{Data: &events.RequestError{AttemptEnd: end, Failure: llm.Failure{Code: llm.CodeTransport}}}, &events.Call{})
	}
	fail(ended("\xff", false))
	fail(ended("r0", true))
	for i := range 1000 {
		fail(ended(fmt.Sprint("r", i), false))
	}
	wantSeries(t, scrape(metrics.Handler(nil)),
		`llmbus_attempts_total{code="TRANSPORT",route="(other)"} 901`,
		`llmbus_attempts_total{code="TRANSPORT",route="r0"} 2`,
		`llmbus_tokens_total{attempt="failed",route="r0",type="output"} 7`, // the replayed attempt cost nothing
		`llmbus_time_to_first_chunk_seconds_sum{route="r99"} 0.25`,
	)
}

func BenchmarkMetricsOfOneCall(b *testing.B) {
	metrics, call := telemetry.NewMetrics(), &events.Call{}
	outcome := events.Event{Time: time.Now(), Data: &events.Message{AttemptEnd: ended("main", false)}}
	b.ReportAllocs()
	for b.Loop() {
		metrics.Observe(outcome, call)
	}
}
