package fault_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var reports = []struct {
	status  int
	body    string
	code    llm.Code
	message string
}{
	{401, "", llm.CodeAuth, "Unauthorized"},
	{402, "pay", llm.CodeQuota, "pay"},
	{404, "<h1>Not Found</h1>", llm.CodeInvalidRequest, "<h1>Not Found</h1>"},
	{408, "", llm.CodeTimeout, "Request Timeout"},
	{498, "", llm.CodeServer, "the provider reported an error"},
	{0, `{"error":{"message":"who knows"}}`, llm.CodeServer, "who knows"},
	{422, `{"detail":[{"msg":"Field required","type":"missing"}]}`, llm.CodeInvalidRequest, "Field required"},
	{400, `{"error":{"message":"the upper minimum is 1","details":"the upper minimum is 1"}}`, llm.CodeInvalidRequest, "the upper minimum is 1"},
	{400, `[{"error":{"message":"no","details":[{"reason":"API_KEY_INVALID"}]}}]`, llm.CodeAuth, "no"},
	{400, `{"error":{"message":"no","innererror":{"code":"ResponsibleAIPolicyViolation"}}}`, llm.CodeContentFilter, "no"},
	{400, `{"error":{"message":"Upstream","metadata":{"raw":"{\"error\":{\"message\":\"prompt is too long\"}}"}}}`, llm.CodeContextWindow, "Upstream: prompt is too long"},
	{500, `{"error":{"type":"server_error","message":"the request exceeds the available context size"}}`, llm.CodeContextWindow, "the request exceeds the available context size"},
	{400, `{"error":{"code":"model_not_found","message":"no model called rate-limit"}}`, llm.CodeInvalidRequest, "no model called rate-limit"},
	{400, `{"error":{"message":"Your credit balance is too low"}}`, llm.CodeQuota, "Your credit balance is too low"},
	{429, `{"error":{"status":"RESOURCE_EXHAUSTED","message":"no","details":[{"violations":[{"quotaId":"RequestsPerMinute"},{"quotaId":"RequestsPerDay"}]}]}}`, llm.CodeQuota, "no"},
	{429, `{"error":{"status":"RESOURCE_EXHAUSTED","message":"You exceeded your current quota","details":[{"retryDelay":"9s"}]}}`, llm.CodeRateLimit, "You exceeded your current quota"},
	{429, `{"error":{"message":"You exceeded your current quota"}}`, llm.CodeQuota, "You exceeded your current quota"},
}

func TestCodeOutranksWordingOutranksStatus(t *testing.T) {
	for _, r := range reports {
		if got := fault.FromResponse(r.status, nil, []byte(r.body), now); got.Code != r.code || got.Message != r.message {
			t.Errorf("%d %s gives %v; want %s: %s", r.status, r.body, got, r.code, r.message)
		}
	}
}

func TestRequestIDFromHeaderThenBody(t *testing.T) {
	body := []byte(`{"request_id":"in-body"}`)
	for want, header := range map[string]http.Header{"in-body": nil, "in-header": {"Apim-Request-Id": {"in-header"}}} {
		if got := fault.FromResponse(500, header, body, now).RequestID; got != want {
			t.Errorf("request id = %q, want %q", got, want)
		}
	}
}

func TestDelays(t *testing.T) {
	const year = 365 * 24 * 3600 * 1000
	for _, c := range []struct {
		header, body string
		want         int64
	}{
		{"0.0001", "", 1},
		{"Tue, 01 Jan 2030 00:01:00 GMT", "", 60_000},
		{"Fri, 31 Dec 9999 00:00:00 GMT", "", year},
		{strings.Repeat("9", 400), "", year},
		{"NaN", `{"retry_after":1.5}`, 1500},
		{"", `{"retry_after":-1}`, 0},
		{"", "Please try again in 1m2.5s.", 62_500},
		{"", "Please try again in 20ms.", 20},
		{"", "Retry after 6 seconds", 6000},
		{"", "try again in 2 minutes", 120_000},
		{"", "try again in 2 months", 0},
	} {
		if got := fault.FromResponse(429, http.Header{"Retry-After": {c.header}}, []byte(c.body), now).ProviderRetryAfterMs; got != c.want {
			t.Errorf("Retry-After %.40q with body %q gives %d ms, want %d", c.header, c.body, got, c.want)
		}
	}
}

func TestTheFinerDelayWins(t *testing.T) {
	header := http.Header{"Retry-After": {"2"}, "Retry-After-Ms": {"1200"}}
	if got := fault.FromResponse(429, header, nil, now).ProviderRetryAfterMs; got != 1200 {
		t.Errorf("the delay is %d ms", got)
	}
}

func TestOverflowsOfSelfHostedServers(t *testing.T) {
	for server, messages := range map[string][]string{
		"LM Studio": {
			"Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens, which is not enough.",
			"The number of tokens to keep from the initial prompt is greater than the context length",
		},
		"Ollama": {"prompt too long; exceeded max context length by 12 tokens", "the input length exceeds the context length"},
		"vLLM":   {"This model's maximum context length is 8192 tokens. However, you requested 8203 tokens", "The decoder prompt (length 9000) is longer than the maximum model length of 8192."},
		"SGLang": {"The input (61709 tokens) is longer than the model's context length (40960 tokens).", "Input length (160062 tokens) exceeds the maximum allowed length (59862 tokens)."},
		"TGI": {
			"Input validation error: `inputs` tokens + `max_new_tokens` must be <= 2048. Given: 3474 `inputs` tokens and 60 `max_new_tokens`",
			"Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
		},
		"llama.cpp": {"the request exceeds the available context size, try increasing it", "Context size has been exceeded."},
	} {
		for _, message := range messages {
			if got := fault.FromResponse(400, nil, []byte(`{"error":"`+message+`"}`), now); got.Code != llm.CodeContextWindow {
				t.Errorf("%s: %v", server, got)
			}
		}
	}
}

func TestARefusalThatIsTheRoutesOwnNamesItsField(t *testing.T) {
	for body, want := range map[string]string{
		`{"error":{"code":"model_not_found","message":"no"}}`:                                             "model",
		`{"error":{"message":"Model Not Exist"}}`:                                                         "model",
		`{"error":{"message":"a/b is not a valid model ID"}}`:                                             "model",
		`{"error":{"code":"unsupported_parameter","param":"stop","message":"no"}}`:                        "stop",
		`{"error":{"code":"unsupported_value","param":"sk-1 <b>","message":"no"}}`:                        "request",
		`{"error":"gemma does not support tools"}`:                                                        "request",
		`{"error":{"message":"messages: roles must alternate","param":"messages"}}`:                       "",
		`{"error":{"code":"context_length_exceeded","message":"the model is not available for so much"}}`: "",
	} {
		if got := fault.FromResponse(400, nil, []byte(body), now).Unsupported; got != want {
			t.Errorf("%s names %q, want %q", body, got, want)
		}
	}
}

func TestMask(t *testing.T) {
	mask := fault.NewMask([]string{"", "k", "abcd", "abcd/ef"})
	got := mask.Apply(llm.Failure{Message: "k abcd/ef\r\n\x1b[2J abcd\\/ef abcd%2Fef\xff"}).Message
	if want := "k [redacted] [2J [redacted] [redacted]"; got != want {
		t.Errorf("message = %q, want %q", got, want)
	}
}

func FuzzErrorBody(f *testing.F) {
	for _, r := range reports {
		f.Add(r.status, "1", r.body)
	}
	const key = "sk-secret-key"
	f.Add(401, key, `{"error":"bad key `+key+`"}`)
	mask := fault.NewMask([]string{key})
	f.Fuzz(func(t *testing.T, status int, header, body string) {
		got := mask.Apply(*fault.FromResponse(status, http.Header{"Retry-After": {header}, "Request-Id": {header}}, []byte(body), now))
		text := got.Message + " " + got.RequestID
		if !slices.Contains(llm.ProviderCodes(), got.Code) || got.ProviderRetryAfterMs < 0 ||
			!utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) || strings.Contains(text, key) || len(text) > 4000 {
			t.Errorf("failure = %+v", *got)
		}
	})
}
