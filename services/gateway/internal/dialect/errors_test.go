package dialect

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

func TestErrors(t *testing.T) {
	for failure, want := range map[llm.Failure]string{
		{Code: llm.CodeQuota, Status: 400}:          "429 insufficient_quota insufficient_quota, 402 billing_error",
		{Code: llm.CodeBudgetExceeded}:              "402 invalid_request_error budget_exceeded, 402 billing_error",
		{Code: llm.CodeRateLimit}:                   "429 rate_limit_error rate_limit_exceeded, 429 rate_limit_error",
		{Code: llm.CodeServer, Status: 529}:         "503 server_error server, 529 overloaded_error",
		{Code: llm.CodeServer, Status: 200}:         "502 server_error server, 502 api_error",
		{Code: llm.CodeContextWindow}:               "400 invalid_request_error context_length_exceeded, 400 invalid_request_error",
		{Code: llm.CodeInvalidRequest, Status: 413}: "413 invalid_request_error invalid_request, 413 request_too_large",
		{Code: "UNAVAILABLE"}:                       "503 server_error unavailable, 503 api_error",
	} {
		var chat chatError
		var claude claudeError
		chatStatus, chatBody := OpenAI{}.Error(ProblemOf(failure))
		claudeStatus, claudeBody := Anthropic{}.Error(ProblemOf(failure))
		if json.Unmarshal(chatBody, &chat) != nil || json.Unmarshal(claudeBody, &claude) != nil || chat.Error.Failure != failure {
			t.Fatalf("bodies %s and %s", chatBody, claudeBody)
		}
		if got := fmt.Sprintf("%d %s %s, %d %s", chatStatus, chat.Error.Type, chat.Error.Code, claudeStatus, claude.Error.Type); got != want {
			t.Errorf("%+v: got %s, want %s", failure, got, want)
		}
	}
	for _, code := range llm.ProviderCodes() {
		if statuses[code] == nil {
			t.Errorf("%s has no status", code)
		}
	}
	for _, d := range []Dialect{OpenAI{}, Anthropic{}} {
		event := string(d.AppendError(nil, *Refusal(http.StatusForbidden, "a\n\ndata: [DONE]")))
		if strings.Count(event, "\n\n") != 1 || !strings.Contains(event, `"code":"AUTH"`) {
			t.Errorf("%s: %q", d.Name(), event)
		}
	}
}
