package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/services/gateway"
)

func TestAPoolCountsPastARefusedKeyAndTagsItsState(t *testing.T) {
	t.Parallel()
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	t.Cleanup(refusing.Close)
	up := mock.Start(t, mock.ReasoningSuccess, mock.Success)
	s := startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {main: {dialect: anthropic, model: m, apiKeyEnv: KEY, pool: [{baseURL: %q}, {baseURL: %q, weight: 0}]}}", refusing.URL, up.URL))
	s.up = up
	count := s.do("POST", "/v1/messages/count_tokens", hello)
	if count.want(200); count.Header.Get("X-Llmbus-Count") != "provider" {
		t.Error("the count is an estimate")
	}

	var reply struct{ Content json.RawMessage }
	s.Must(json.Unmarshal([]byte(s.do("POST", "/v1/messages", hello).want(200, `"signature":"llmbus.anthropic:`)), &reply))
	private := s.sent().Private
	// Other labels make it another session, so the state comes from the client alone.
	next := `{"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":` + string(reply.Content) + `},{"role":"user","content":"so?"}]}`
	s.do("POST", "/v1/messages", next, "X-Llmbus-Labels", "a=b").want(200)
	wantIn(t, string(s.sent().Body), private)
}
