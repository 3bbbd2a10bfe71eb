package worstcase_test

import (
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/worstcase"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/money"
)

var model = models.Model{Context: 200_000, MaxOutput: 64_000}

func asking(blocks ...llm.Block) llm.Request {
	return llm.Request{Messages: []llm.Message{llm.User(blocks...)}}
}

func TestBounds(t *testing.T) {
	const window = -1
	pixels := llm.Image("image/png", []byte("123"))
	for name, c := range map[string]struct {
		request       llm.Request
		body          string
		input, output int // input is besides the body's bytes
	}{
		"no maximum":       {body: `{"max_tokens":null}`, output: 64_000},
		"choices":          {body: `{"max_completion_tokens":10,"n":3}`, output: 30},
		"gemini":           {body: `{"generationConfig":{"maxOutputTokens":10,"candidateCount":2}}`, output: 20},
		"a function":       {body: `{"max_tokens":1,"tools":[{"name":"f"},{"type":"function"},{"functionDeclarations":[]}]}`, input: 700, output: 1},
		"a client's tool":  {body: `{"max_tokens":1,"tools":[{"type":"bash_20250124"}]}`, input: 5_700, output: 1},
		"an image":         {asking(llm.Block{Type: llm.BlockToolResult, Content: []llm.Block{pixels}}), `{"max_tokens":1}`, 50_000 - len(pixels.Data), 1},
		"a PDF":            {asking(llm.Document("application/pdf", []byte("x"))), `{"max_tokens":1}`, window, 1},
		"a video":          {asking(llm.Block{Type: llm.BlockNative, Native: llm.Native{JSON: `{"video_url":{}}`}}), `{"max_tokens":1}`, window, 1},
		"input held there": {body: `{"max_output_tokens":1,"previous_response_id":"r"}`, input: window, output: 1},
		"embeddings":       {request: llm.Request{Options: llm.Options{Embed: &llm.EmbedOptions{}}}, body: `{"input":["a"]}`},
	} {
		input := len(c.body) + c.input
		if c.input == window {
			input = int(model.Context)
		}
		if b := worstcase.Of(c.request, []byte(c.body), model); b.Input != input || b.Output != c.output || b.Unbounded != "" {
			t.Errorf("%s: %+v, want %d in and %d out", name, b, input, c.output)
		}
	}
}

func TestCosts(t *testing.T) {
	rate := func(dollars models.Rate) *models.Rate { return new(dollars * models.Dollar) }
	price := &models.Price{
		Rates:       models.Rates{Input: rate(4), Output: rate(20), CacheWrite: rate(5)},
		LongContext: &models.LongContext{Above: 100_000, Rates: models.Rates{Input: rate(9), Output: rate(30)}},
	}
	for body, want := range map[string]string{
		`{"max_tokens":1000}`:                                                 "0.020095",
		`{"max_tokens":1,"cache_control":{"ttl":"1h"}}`:                       "0.00038",
		`{"max_tokens":1,"conversation":"c"}`:                                 "1.80003",
		`{"max_tokens":1,"service_tier":"auto"}`:                              "0.00021",
		`{"max_tokens":1,"tools":[{"type":"web_search"}],"max_tool_calls":1}`: "0.357695",
		`{"max_tokens":1,"tools":[{"type":"web_search_2","max_uses":1}]}`:     "0.357655",
		`{"tools":[{"type":"web_search"}]}`:                                   "web_search",
		`{"tools":[{"googleSearch":{}}]}`:                                     "googleSearch",
		`{"web_search_options":{}}`:                                           "web_search_options",
		`{"mcp_servers":[{}]}`:                                                "mcp_servers",
		`{"service_tier":"priority"}`:                                         "service_tier",
	} {
		cost, err := worstcase.Of(llm.Request{}, []byte(body), model).Cost(price, false, time.Now())
		if usd, notAmount := money.Parse(want); notAmount == nil && cost.USD != usd || notAmount != nil && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s costs $%s, %v, want %s", body, cost.USD, err, want)
		}
	}
}

func TestALargeRequestDoesNotTakeAWholeMinutesTokens(t *testing.T) {
	body := []byte(`{"text":"` + strings.Repeat("x", 100_000-11) + `"}`)
	for limit, want := range map[int]int{1_000_000: 104_096, 200_000: 50_000, 100_000: 29_097, 10_000: 10_000} {
		if got := worstcase.Of(llm.Request{}, body, model).Tokens(limit); got != want {
			t.Errorf("under a limit of %d it takes %d, want %d", limit, got, want)
		}
	}
}
