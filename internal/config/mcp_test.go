package config_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestARouteSuppliesAnMCPServersToken(t *testing.T) {
	received := make(chan string, 1)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
		http.Error(w, `{"error":{"message":"bad SECRET-two"}}`, http.StatusBadRequest)
	}))
	defer provider.Close()
	c, err := config.Parse("llmbus.yaml", fmt.Appendf(nil, `routes: {main: {dialect: anthropic, baseURL: %q, mcpTokens: {"https://mcp.test/a": "${TEAM}"}}}`, provider.URL))
	if err != nil {
		t.Fatal(err)
	}
	if !config.MayHoldSecret(c.Routes["main"]) {
		t.Error("the route is said to hold no secret")
	}
	if _, err := c.Build(func(string) string { return "" }); err == nil || !strings.Contains(err.Error(), "mcpTokens: the variable TEAM is not set") {
		t.Errorf("with no variable: %v", err)
	}
	routes, err := c.Build(variables)
	if err != nil {
		t.Fatal(err)
	}
	req := llm.Request{Model: "m", Messages: []llm.Message{llm.User(llm.Text("hi"))}}
	req.Options.Extra = map[llm.Dialect]json.RawMessage{llm.Anthropic: []byte(`{"mcp_servers":[{"url":"https://mcp.test/a"}]}`)}
	var last llm.Chunk
	for chunk := range routes.ByName["main"].Adapter.Stream(t.Context(), req) {
		last = chunk
	}
	if message := last.Reason.Failure.Message; !strings.Contains(message, "bad [redacted]") {
		t.Fatalf("failure = %s", message)
	}
	if body := <-received; !strings.Contains(body, `"authorization_token":"SECRET-two"`) {
		t.Errorf("the provider got %s", body)
	}
}

func TestAMistakeInMCPTokens(t *testing.T) {
	for route, want := range map[string]string{
		`dialect: gemini, mcpTokens: {"https://mcp.test": SECRET}`:        "the gemini dialect has no MCP servers",
		`dialect: anthropic, mcpTokens: {SECRET: "https://mcp.test"}`:     "name each MCP server by its whole URL",
		`dialect: anthropic, mcpTokens: {"https://mcp.test": ""}`:         "an MCP server's token is empty",
		`dialect: anthropic, mcpTokens: {"https://mcp.test": "${SECRET"}`: "write a variable as ${NAME}",
	} {
		_, err := config.Parse("llmbus.yaml", []byte("routes: {main: {"+route+"}}"))
		if err == nil || !strings.Contains(err.Error(), "routes.main.mcpTokens: "+want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", route, err)
		}
	}
}
