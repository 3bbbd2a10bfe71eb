package llm_test

import (
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/llm"
)

// outcomes says how each of the mock's behaviours ends: in a finish kind or a failure code.
var outcomes = map[mock.Behaviour]string{
	"success": "stop", "slow_success": "stop", "reasoning_success": "stop", "split_bytes": "stop", "wrong_content_type": "stop",
	"tool_call_success": "tool-calls", "max_tokens": "max-tokens", "empty": "EMPTY_RESPONSE",
	"empty_body": "TRANSPORT", "connection_refused": "TRANSPORT", "connection_reset": "TRANSPORT", "stream_disconnect": "TRANSPORT",
	"partial_disconnect": "TRANSPORT", "stream_eof": "TRANSPORT", "partial_eof": "TRANSPORT",
	"no_headers": "TIMEOUT", "stall": "TIMEOUT", "keepalive_only": "TIMEOUT",
	"malformed_json": "MALFORMED_RESPONSE", "malformed_event": "MALFORMED_RESPONSE",
	"in_stream_error": "SERVER", "server_error": "SERVER", "service_unavailable": "SERVER",
	"rate_limit": "RATE_LIMIT", "auth_error": "AUTH", "context_overflow": "CONTEXT_WINDOW_EXCEEDED", "quota_exceeded": "QUOTA",
	"invalid_request": "INVALID_REQUEST", "payload_too_large": "INVALID_REQUEST",
}

func (d dialect) atMock(server *mock.Server) llm.Endpoint {
	e := llm.Endpoint{BaseURL: server.URL, APIKey: testKey}
	if strings.HasPrefix(string(d.name), "openai") {
		e.BaseURL += "/v1"
	}
	return e
}

func TestConformance(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		for _, behaviour := range mock.Behaviours() {
			t.Run(string(behaviour), func(t *testing.T) {
				t.Parallel()
				conform(t, d, behaviour)
			})
		}
	})
}

func conform(t *testing.T, d dialect, behaviour mock.Behaviour) {
	server := mock.StartConfig(t, mock.Config{
		Script: []mock.Step{{Behaviour: behaviour}}, Pace: time.Millisecond, RefuseFor: time.Hour,
		Weights: mock.Weights{"success": 1, "partial_disconnect": 1, "rate_limit": 1, "empty": 1, "max_tokens": 1},
	})
	endpoint := d.atMock(server)
	if outcomes[behaviour] == "TIMEOUT" {
		endpoint.IdleTimeout, endpoint.AttemptTimeout = 100*time.Millisecond, 150*time.Millisecond
	}
	got := collect(t.Context(), t, d.open(t, endpoint), hello)

	requests := server.Requests()
	if behaviour == mock.Random.Behaviour {
		behaviour = requests[0].Behaviour
	}
	outcome, failure := string(got.Finish.Kind), got.Finish.Failure
	if failure != nil {
		outcome = string(failure.Code)
	}
	if outcome != outcomes[behaviour] {
		t.Fatalf("%s (seed %d) ends in %s, %v; want %q", behaviour, server.Seed(), outcome, failure, outcomes[behaviour])
	}
	// On a loaded machine, a short timeout may come before the request is sent.
	if behaviour == mock.ConnectionRefused.Behaviour || (outcome == "TIMEOUT" && len(requests) == 0) {
		equal(t, "requests", len(requests), 0)
		return
	}
	equal(t, "requests", len(requests), 1)
	sent := requests[0]
	switch {
	case failure == nil:
		equal(t, "text", got.message().Text(), sent.Text)
		equal(t, "reasoning", got.message().Reasoning(), sent.Reasoning)
		equal(t, "usage", [2]int{got.Usage.InputTokens, got.Usage.OutputTokens}, [2]int{sent.InputTokens, sent.OutputTokens})
		calls := got.message().ToolCalls()
		equal(t, "calls", len(calls), len(sent.ToolCalls))
		for i, c := range sent.ToolCalls {
			equal(t, "call", calls[i].Name+calls[i].Arguments, c.Name+c.Arguments)
		}
	case behaviour == mock.RateLimit.Behaviour:
		equal(t, "wait", failure.ProviderRetryAfterMs, mock.DefaultRetryAfter.Milliseconds())
		equal(t, "status", failure.Status, 429)
	case behaviour == mock.PayloadTooLarge.Behaviour:
		equal(t, "status", failure.Status, 413)
	case behaviour == mock.PartialEOF.Behaviour, behaviour == mock.InStreamError.Behaviour:
		equal(t, "the half", got.message().Text(), sent.Text)
	}
}

func TestHistoryCrossesBetweenAnyTwoDialects(t *testing.T) {
	eachDialect(t, func(t *testing.T, from dialect) {
		home := mock.Start(t, mock.ReasonThenCallTool("f", `{"x":1}`), mock.Success)
		adapter := from.open(t, from.atMock(home))
		next := followUp(t, collect(t.Context(), t, adapter, hello))
		private := home.Requests()[0].Private

		collect(t.Context(), t, adapter, next).wantText(t, mock.DefaultText)
		contains(t, string(home.Requests()[1].Body), private)

		for _, to := range dialects {
			away := mock.Start(t, mock.Success)
			collect(t.Context(), t, to.open(t, to.atMock(away)), next).wantText(t, mock.DefaultText)
			body := string(away.Requests()[0].Body)
			to.checkHistory(t, body)
			equal(t, "private state reaches "+string(to.name), strings.Contains(body, private), false)
		}
	})
}
