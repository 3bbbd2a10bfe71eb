package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

// startChain has the route "main", whose fallbacks are a route of the Responses dialect and then the given ones.
func startChain(t *testing.T, mainURL, more string, steps ...mock.Step) *stack {
	up := mock.Start(t, steps...)
	if mainURL == "" {
		mainURL = up.URL
	}
	s := startRoutes(t, gateway.Config{}, fmt.Sprintf(`routes:
  main: {dialect: openai-chat, baseURL: %q, model: m, retry: {maxRetries: 0}, fallback: [responses%s]}
  responses: {dialect: openai-responses, baseURL: %[3]q, model: m, fallback: [gemini]}
  gemini: {dialect: gemini, baseURL: %[3]q, model: m}
  last: {dialect: anthropic, baseURL: %[3]q, model: claude-sonnet-5-6}`, mainURL, more, up.URL))
	s.up = up
	return s
}

const stopsAtEnd = `"stop":["END"],"temperature":0,"messages":[{"role":"user","content":"hi"}]}`

func TestFallsBackOnARoutesFaultAndPastARouteThatCannotExpressTheRequest(t *testing.T) {
	t.Parallel()
	noModel := httptest.NewServer(http.NotFoundHandler())
	defer noModel.Close()
	for fault, s := range map[string]*stack{
		"404":       startChain(t, noModel.URL, ", last", mock.Say("saved")),
		"malformed": startChain(t, "", ", last", mock.MalformedJSON, mock.Say("saved")),
	} {
		r := s.chat(`{"model":"main",` + stopsAtEnd)
		r.want(http.StatusOK, "saved")
		analysis, err := explain.Log(events.ReadFile(strings.NewReader(s.file(r.Header.Get(sessionHeader)))), nil)
		s.Must(err)
		attempts := analysis.Calls[0].Attempts
		if len(attempts) != 3 || attempts[1].Failure.Unsupported != "options.stop" {
			t.Fatalf("%s: attempts: %+v", fault, attempts)
		}
		wantIn(t, fmt.Sprint(attempts[2].Changes), "options.temperature dropped")
	}
}

func TestAFallbackThatCannotExpressTheRequestHidesNoOutage(t *testing.T) {
	t.Parallel()
	s := startChain(t, "", "", mock.ServiceUnavailable)
	r := s.chat(`{"model":"main",` + stopsAtEnd)
	r.want(http.StatusServiceUnavailable, "SERVER")
	if report := events.Verify(events.ReadFile(strings.NewReader(s.file(r.Header.Get(sessionHeader))))); len(report.Breaches) > 0 {
		t.Errorf("verify: %+v", report.Breaches)
	}
}

func TestOnlyWhatNoRouteOfTheChainCanExpressIsRefused(t *testing.T) {
	t.Parallel()
	s := startChain(t, "", "", mock.Say("from gemini"))
	s.chat(`{"model":"responses",`+stopsAtEnd).want(http.StatusOK, "from gemini")

	r := s.chat(`{"model":"responses","logprobs":true,` + stopsAtEnd)
	r.want(http.StatusBadRequest, "options.stop")
	if session := r.Header.Get(sessionHeader); session != "" {
		t.Errorf("it was stored in %s", session)
	}
	s.wantRequests(1)
}

func TestAnOverflowIsInTheClientsWords(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.ContextOverflow, mock.ContextOverflow)
	const body = `{"model":"gemini","max_tokens":9,"messages":[{"role":"user","content":"hi"}]}`
	s.do(http.MethodPost, "/v1/messages", body).want(http.StatusBadRequest, "prompt is too long", "input token count")
	s.chat(body).want(http.StatusBadRequest, "maximum context length", "context_length_exceeded")
}

func TestThinkTagsAndAllowEmpty(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "thinkTags: true, allowEmpty: after-tool-result,", mock.Say("<think>Let me see.</think> Yes."), mock.Empty, mock.Empty)
	s.do(http.MethodPost, "/v1/messages", `{"max_tokens":9,"messages":[{"role":"user","content":"hi"}]}`).want(http.StatusOK, `"thinking":"Let me see."`, `"text":"Yes."`)
	for _, stream := range []string{"false", "true"} {
		s.chat(`{"stream":`+stream+`,"messages":[{"role":"user","content":"hi"},
			{"role":"assistant","tool_calls":[{"id":"t","type":"function","function":{"name":"f","arguments":"{}"}}]},
			{"role":"tool","tool_call_id":"t","content":"done"}]}`).want(http.StatusOK, `"finish_reason":"stop"`)
	}
	s.wantRequests(3)
}

func TestSharedCasesArriveAsSent(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob("../../../shared/cases/a-*.json")
	if len(files) == 0 {
		t.Skip("no cases at ../shared/cases")
	}
	p := startPlaying(t)
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, "thread") }) {
		content, err := os.ReadFile(file)
		p.Must(err)
		t.Run(filepath.Base(file), func(t *testing.T) { p.wantAsSent(t, "anthropic", strings.Replace(string(content), `"ant/`, `"`, 1)) })
	}
}

func TestAnAgentEndsOnAnEmptyReplyThatIsAllowed(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "allowEmpty: after-tool-result,", mock.CallTool("f", "{}"), mock.Empty)
	agent := bus.Agent{Tools: []bus.Tool{bus.NewTool("f", "", func(context.Context, struct{}) (string, error) { return "done", nil })}}
	_, err := agent.Run(s.ctx, s.session("s"), bus.Request{Messages: []llm.Message{llm.User(llm.Text("hi"))}})
	s.Must(err)
	s.wantRequests(2)
}
