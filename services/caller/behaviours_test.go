package caller_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/retrier"
)

var dialects = []llm.Dialect{llm.OpenAIChat, llm.OpenAIResponses, llm.Anthropic, llm.Gemini}

func dialectRoute(name string, dialect llm.Dialect, provider *mock.Server, more string) string {
	url := provider.URL
	if dialect == llm.OpenAIChat || dialect == llm.OpenAIResponses {
		url += "/v1"
	}
	return fmt.Sprintf("  %s: {dialect: %s, baseURL: %q, apiKeyEnv: KEY, model: m, %s}\n", name, dialect, url, more)
}

// watched lets the mock see the dials that it refuses.
type watched struct {
	llm.Adapter
	provider *mock.Server
}

func (w watched) Stream(ctx context.Context, req llm.Request) iter.Seq[llm.Chunk] {
	return w.Adapter.Stream(w.provider.Watch(ctx), req)
}

// Each behaviour repeats for ever, so a retried one costs three attempts under the normal policy.
func TestEveryBehaviourThroughThePipeline(t *testing.T) {
	t.Parallel()
	type result struct {
		code     llm.Code
		attempts int
	}
	ok, transport, timeout := result{"", 1}, result{llm.CodeTransport, 3}, result{llm.CodeTimeout, 3}
	server, malformed, refused := result{llm.CodeServer, 3}, result{llm.CodeMalformed, 1}, result{llm.CodeInvalidRequest, 1}
	want := map[mock.Behaviour]result{
		"success": ok, "slow_success": ok, "reasoning_success": ok, "tool_call_success": ok, "max_tokens": ok,
		"split_bytes": ok, "wrong_content_type": ok, "random": ok,
		"empty": {llm.CodeEmptyResponse, 3}, "rate_limit": {llm.CodeRateLimit, 3},
		"empty_body": transport, "connection_refused": transport, "connection_reset": transport, "stream_disconnect": transport,
		"partial_disconnect": transport, "stream_eof": transport, "partial_eof": transport,
		"no_headers": timeout, "stall": timeout, "keepalive_only": timeout,
		"malformed_json": malformed, "malformed_event": malformed,
		"in_stream_error": server, "server_error": server, "service_unavailable": server,
		"auth_error": {llm.CodeAuth, 1}, "context_overflow": {llm.CodeContextWindow, 1}, "quota_exceeded": {llm.CodeQuota, 1},
		"invalid_request": refused, "payload_too_large": refused,
	}
	timers := map[mock.Behaviour]string{"no_headers": "idleTimeout: 150ms", "stall": "idleTimeout: 150ms", "keepalive_only": "attemptTimeout: 150ms"}

	r := rig.New(t, topology.Storage{InMemory: true})
	routes, providers := caller.Routes{ByName: map[string]caller.Route{}}, map[string]*mock.Server{}
	for _, dialect := range dialects {
		for _, b := range mock.Behaviours() {
			name := string(dialect) + "-" + string(b)
			provider := mock.StartConfig(t, mock.Config{
				Script: []mock.Step{{Behaviour: b}}, RepeatLast: true, Pace: time.Millisecond, Weights: mock.Weights{"success": 1},
			})
			route := rig.Routes(t, "routes:\n"+dialectRoute(name, dialect, provider, timers[b])).ByName[name]
			if b == "connection_refused" {
				route.Adapter = watched{route.Adapter, provider}
			}
			routes.ByName[name], providers[name] = route, provider
		}
	}
	r.Run(host.Pipeline{Caller: caller.Config{Routes: routes}, Retrier: retrier.Config{SkipWaits: true}}, "retrier", "assembler", "caller")
	client := r.Client()

	for _, dialect := range dialects {
		for _, b := range mock.Behaviours() {
			name := string(dialect) + "-" + string(b)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				req, session := bus.Prompt("hi"), client.NewSession(nil)
				req.Route = name
				outcome, err := session.Ask(rig.Context(t), req)
				got := result{attempts: outcome.Attempts}
				if failure, failed := errors.AsType[*llm.Failure](err); failed {
					got.code = failure.Code
				} else if err != nil {
					t.Fatal(err)
				}
				if got != want[b] || (outcome.Message == nil) != (got.code != "") {
					t.Errorf("got %+v (%v), want %+v", got, err, want[b])
				}
				requests := want[b].attempts
				if b == "connection_refused" {
					requests = 0
				} else if _, err := providers[name].WaitArrived(rig.Context(t), requests); err != nil {
					t.Fatal(err)
				}
				if n := len(providers[name].Requests()); n != requests {
					t.Errorf("the provider got %d requests, want %d", n, requests)
				}
				if n := len(rig.DataOf[*events.Attempt](rig.LogOf(t, session))); n != want[b].attempts {
					t.Errorf("the log has %d attempts, want %d", n, want[b].attempts)
				}
			})
		}
	}
}
