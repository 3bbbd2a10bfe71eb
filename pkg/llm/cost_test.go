package llm_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
	"github.com/llmbus/llmbus/pkg/llm/gemini"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
)

// billed is a provider's response, and the adapter that reads it.
type billed struct {
	adapter func(llm.Endpoint) (llm.Adapter, error)
	status  int
	events  []string
}

func billedChat(members, usage string) billed {
	return billed{openaichat.New, http.StatusOK, []string{
		`{` + members + `"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}`,
		`{` + members + `"choices":[],"usage":{"prompt_tokens":1000,"completion_tokens":100` + usage + `}}`, `[DONE]`,
	}}
}

func billedClaude(usage string) billed {
	return billed{anthropic.New, http.StatusOK, []string{
		`{"type":"message_start","message":{"usage":{"input_tokens":1000,"output_tokens":1` + usage + `}}}`,
		`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":"hi"}}`, `{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":100}}`, `{"type":"message_stop"}`,
	}}
}

func billedResponse(members, items string) billed {
	return billed{openairesponses.New, http.StatusOK, []string{`{"type":"response.completed","response":{` + members + `"status":"completed","output":[` + items +
		`{"type":"message","content":[{"type":"output_text","text":"hi"}]}],"usage":{"input_tokens":1000,"output_tokens":100}}}`}}
}

func billedGemini(members string) billed {
	return billed{gemini.New, http.StatusOK, []string{`{"candidates":[{` + members + `"content":{"parts":[{"text":"hi"}]},"finishReason":"STOP"}],` +
		`"usageMetadata":{"promptTokenCount":1000,"candidatesTokenCount":40,"thoughtsTokenCount":60}}`}}
}

func (b billed) first(n int) billed { return billed{b.adapter, b.status, b.events[:n]} }

func costOf(ctx context.Context, t *testing.T, adapter func(llm.Endpoint) (llm.Adapter, error), e llm.Endpoint, req llm.Request) string {
	t.Helper()
	a, err := adapter(e)
	if err != nil {
		t.Fatal(err)
	}
	defer a.(interface{ CloseIdleConnections() }).CloseIdleConnections()
	req.Messages = []llm.Message{llm.User(llm.Text("hello"))}
	var assembler llm.Assembler
	for chunk := range a.Stream(ctx, req) {
		assembler.Push(chunk)
	}
	switch cost := assembler.Reply().Cost; {
	case cost.USD == nil:
		return "unknown"
	case cost.Partial:
		return cost.USD.String() + " and more"
	default:
		return cost.USD.String()
	}
}

func TestWhatAnAttemptCosts(t *testing.T) {
	t.Parallel()
	const (
		plain  = "price: {input: 3, output: 15}" // 1,000 tokens in and 100 out are 0.0045
		cached = "price: {input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, cacheWriteHour: 6}"
		free   = "price: {input: 0, output: 0}"
		hit    = `,"prompt_tokens_details":{"cached_tokens":800}`
	)
	refusal := func(status int) billed { return billed{openaichat.New, status, nil} }
	for name, c := range map[string]struct {
		reply           billed
		model, settings string
		want            string
	}{
		"no price":                 {billedChat("", ""), "", "", "unknown"},
		"the table":                {billedChat("", ""), "gpt-4o", "", "0.0035"},
		"the route over the table": {billedChat("", ""), "gpt-4o", plain, "0.0045"},
		"reasoning as output":      {billedGemini(""), "", plain, "0.0045"},
		"a long prompt":            {billedChat("", ""), "", "price: {input: 1, output: 1, longContext: {above: 999, input: 2, output: 4}}", "0.0024"},

		"the model that answered":  {billedChat(`"model":"gpt-4o-mini-2024-07-18",`, ""), "gpt-4o", "", "0.00021"},
		"a name with no price":     {billedChat(`"model":"internal-7",`, ""), "gpt-4o", "", "0.0035"},
		"a user's row for the ask": {billedChat(`"model":"gpt-4o",`, ""), "prod", "models: {prod: {" + plain + "}}", "0.0045"},
		"a row that is only like":  {billedChat(`"model":"gpt-4o-mini",`, ""), "prod", "models: {prod: {like: gpt-4o}}", "0.00021"},

		"the provider over the route": {billedChat("", `,"cost":0.0076509169000000005,"cost_details":{"upstream_inference_cost":1}`), "", plain, "0.0076509169"},
		"a provider's zero":           {billedChat("", `,"cost":0`), "", plain, "0"},
		"a figure that is none":       {billedChat("", `,"cost":-1`), "", plain, "0.0045"},
		"a figure in an object":       {billedChat("", `,"cost":{"total_cost":5.01e-3}`), "", "", "0.00501"},
		"a figure in ticks":           {billedChat("", `,"cost_in_usd_ticks":1497500`), "", "", "0.00014975"},
		"a figure beside the usage":   {billedChat(`"cost":{"diem":0,"usd":0.25},`, ""), "", "", "0.25"},
		"the user's key at a router":  {billedChat("", `,"cost":0.01,"is_byok":true,"cost_details":{"upstream_inference_cost":0.2}`), "", "", "0.21"},
		"only the router's fee":       {billedChat("", `,"cost":0.01,"is_byok":true`), "", "", "0.01 and more"},

		"cache reads":              {billedChat("", hit), "", cached, "0.00234"},
		"cache reads with no rate": {billedChat("", hit), "", plain, "0.0021 and more"},
		"cache reads for nothing":  {billedChat("", hit), "", free, "0"},
		"cache writes": {
			billedClaude(`,"cache_creation_input_tokens":3000,"cache_creation":{"ephemeral_1h_input_tokens":1000}`), "", cached, "0.018",
		},

		"no search":         {billedClaude(`,"server_tool_use":{"web_search_requests":0,"web_fetch_requests":2}`), "", plain, "0.0045"},
		"Claude's search":   {billedClaude(`,"server_tool_use":{"web_search_requests":1}`), "", plain, "0.0045 and more"},
		"Claude's advisor":  {billedClaude(`,"iterations":[{"type":"message"},{"type":"advisor_message"}]`), "", plain, "0.0045 and more"},
		"OpenAI's search":   {billedResponse("", `{"type":"web_search_call","id":"w","status":"completed"},`), "", plain, "0.0045 and more"},
		"Gemini's search":   {billedGemini(`"groundingMetadata":{"webSearchQueries":["a"]},`), "", plain, "0.0045 and more"},
		"the standard tier": {billedResponse(`"service_tier":"default",`, ""), "gpt-4o", "", "0.0035"},
		"a dearer tier":     {billedResponse(`"service_tier":"priority",`, ""), "gpt-4o", "", "0.0035 and more"},
		"a cheaper tier":    {billedChat(`"service_tier":"flex",`, ""), "gpt-4o", "", "unknown"},
		"a tier's own rate": {billedChat(`"service_tier":"flex",`, ""), "gpt-4o", plain, "0.0045"},

		"cut with no usage":       {billedChat("", "").first(1), "", plain, "unknown"},
		"cut with the first half": {billedClaude("").first(2), "", plain, "0.003015 and more"},
		"cut for nothing":         {billedChat("", "").first(1), "", free, "0"},
		"zeros for usage":         {billedChat("", `,"prompt_tokens":0,"completion_tokens":0`), "", plain, "unknown"},
		"an empty answer": {
			billed{openaichat.New, http.StatusOK, []string{`{"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":1000}}`, `[DONE]`}}, "", plain, "0.003",
		},
		"throttled":          {refusal(http.StatusTooManyRequests), "", "", "0"},
		"overloaded":         {refusal(529), "", "", "0"},
		"a proxy's time-out": {refusal(http.StatusGatewayTimeout), "", plain, "unknown"},
		"no response":        {refusal(0), "", plain, "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if c.reply.status == 0 {
					panic(http.ErrAbortHandler)
				}
				w.Header().Set("Content-Type", "text/event-stream")
				w.WriteHeader(c.reply.status)
				for _, event := range c.reply.events {
					fmt.Fprintf(w, "data: %s\n\n", event)
				}
			}))
			defer server.Close()
			var settings struct {
				Price  *models.Price
				Models models.Table
			}
			if err := yaml.Unmarshal([]byte(c.settings), &settings); err != nil {
				t.Fatal(err)
			}
			e := llm.Endpoint{BaseURL: server.URL, Price: settings.Price, Models: settings.Models}
			if got := costOf(t.Context(), t, c.reply.adapter, e, llm.Request{Model: cmp.Or(c.model, "m")}); got != c.want {
				t.Errorf("it cost %s, want %s", got, c.want)
			}
		})
	}
}

func TestEmbeddingsCostTheirInput(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data":[{"embedding":[1]}],"usage":{"prompt_tokens":1000}}`)
	}))
	defer server.Close()
	req := llm.Request{Model: "text-embedding-3-small", Options: llm.Options{Embed: &llm.EmbedOptions{}}}
	if got := costOf(t.Context(), t, openaichat.New, llm.Endpoint{BaseURL: server.URL}, req); got != "0.00002" {
		t.Errorf("it cost %s", got)
	}
}

func TestWhatWasNeverSentCostsNothing(t *testing.T) {
	t.Parallel()
	// The listener stays open, so that no other test gets its port, and fails every TLS handshake.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	e := llm.Endpoint{BaseURL: "https://" + listener.Addr().String()}
	for name, got := range map[string]string{
		"no connection": costOf(t.Context(), t, openaichat.New, e, llm.Request{Model: "m"}),
		"cancelled":     costOf(cancelled, t, openaichat.New, e, llm.Request{Model: "m"}),
		"invalid":       costOf(t.Context(), t, openaichat.New, e, llm.Request{Model: "m", Options: llm.Options{MaxTokens: -1}}),
	} {
		if got != "0" {
			t.Errorf("%s: it cost %s", name, got)
		}
	}
	if _, err := openaichat.New(llm.Endpoint{BaseURL: e.BaseURL, Price: &models.Price{}}); err == nil || !strings.Contains(err.Error(), "both input and output") {
		t.Errorf("an empty price: %v", err)
	}
}
