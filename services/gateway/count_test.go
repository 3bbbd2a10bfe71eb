package gateway_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/llmbus/llmbus/services/gateway"
)

func TestTokensAreCountedByTheRouteWhereItCan(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	client := anthropic.NewClient(option.WithBaseURL(s.url), option.WithAPIKey(clientKey), option.WithHTTPClient(s.http))
	paths := map[string]string{"anthropic": "/v1/messages/count_tokens", "gemini": "/v1beta/models/m:countTokens", "openai-responses": "/v1/responses/input_tokens"}
	for _, route := range routeNames {
		for _, words := range []int{100, 300_000} { // the second is larger than a message
			var raw *http.Response
			got, err := client.Messages.CountTokens(s.ctx, anthropic.MessageCountTokensParams{
				Model: route, System: anthropic.MessageCountTokensParamsSystemUnion{OfString: anthropic.String("Be brief.")},
				Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(strings.Repeat("word ", words) + "end"))},
			}, option.WithResponseInto(&raw))
			s.Must(err)
			tokens, source := int(got.InputTokens), raw.Header.Get("X-Llmbus-Count")
			if paths[route] == "" {
				if source != "estimate" || tokens < words || tokens > 2*words {
					t.Errorf("%s: %d tokens (%s) for %d words", route, tokens, source, words)
				}
				continue
			}
			sent, err := s.up.WaitEnded(s.ctx, len(s.up.Requests()))
			if s.Must(err); source != "provider" || tokens != sent.InputTokens || sent.Path != paths[route] {
				t.Errorf("%s: %d tokens (%s); the provider gave %d at %s", route, tokens, source, sent.InputTokens, sent.Path)
			}
			wantIn(t, string(sent.Body), "Be brief.", "word end")
			wantNotIn(t, string(sent.Body), "max_tokens", "stream", "store")
			wantNotIn(t, fmt.Sprint(sent.Header), clientKey)
		}
	}
	s.wantSessions(0)
}

func TestCountIsAnEstimateUnlessTheCallWouldFailToo(t *testing.T) {
	t.Parallel()
	// The provider answers with the status that the beta header names.
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Anthropic-Beta"))
		w.WriteHeader(status)
		fmt.Fprint(w, map[bool]string{true: `{"input_tokens":7,"context_management":{"original_input_tokens":9}}`, false: "{}"}[status == http.StatusOK])
	}))
	t.Cleanup(provider.Close)
	s := startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {a: {dialect: anthropic, baseURL: %q, model: m}, b: {dialect: anthropic, baseURL: %[1]q}}", provider.URL))
	for status, want := range map[int]string{200: "provider", 202: "estimate", 404: "estimate", 429: "estimate", 529: "estimate", 400: "", 401: ""} {
		r := s.do(http.MethodPost, "/v1/messages/count_tokens", `{"model":"a",`+hello[1:], "Anthropic-Beta", strconv.Itoa(status))
		switch want {
		case "":
			r.want(status, `"type":"error"`)
		case "provider":
			r.want(http.StatusOK, `"original_input_tokens":9`)
		default:
			r.want(http.StatusOK, `{"input_tokens":8}`)
		}
		if got := r.Header.Get("X-Llmbus-Count"); got != want {
			t.Errorf("after a %d the count is %q, want %q", status, got, want)
		}
	}
	s.do(http.MethodPost, "/v1/messages/count_tokens", hello).want(http.StatusNotFound, "names no route")
	s.do(http.MethodPost, "/v1/messages/count_tokens", `{"model":"a"}`).want(http.StatusBadRequest, "messages")
}
