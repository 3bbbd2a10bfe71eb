package config_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/pkg/llm"
)

func variables(name string) string {
	return map[string]string{"TOKEN": "SECRET-${ONE}\n", "TEAM": "SECRET-two", "BLANK": " ", "LINES": "SECRET\nSECRET"}[name]
}

func TestVariablesInHeadersAreSentAndMasked(t *testing.T) {
	received := make(chan http.Header, 1)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received <- r.Header
		http.Error(w, `{"error":{"message":"bad SECRET-${ONE} for SECRET-two"}}`, http.StatusUnauthorized)
	}))
	defer provider.Close()
	c, err := config.Parse("llmbus.yaml", fmt.Appendf(nil, `
routes:
  main:
    dialect: openai-chat
    baseURL: %s
    headers:
      Cookie: id=${TOKEN};team=${TEAM}
      X-Title: ${TEAM}
      X-Plain: $5 $TEAM $${TEAM}
`, provider.URL))
	if err != nil {
		t.Fatal(err)
	}
	routes, err := c.Build(variables)
	if err != nil {
		t.Fatal(err)
	}
	var last llm.Chunk
	for chunk := range routes.ByName["main"].Adapter.Stream(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{llm.User(llm.Text("hi"))}}) {
		last = chunk
	}
	if message := last.Reason.Failure.Message; !strings.Contains(message, "bad [redacted] for [redacted]") {
		t.Fatalf("failure = %s", message)
	}
	got := <-received
	for name, want := range map[string]string{"Cookie": "id=SECRET-${ONE};team=SECRET-two", "X-Title": "SECRET-two", "X-Plain": "$5 $TEAM ${TEAM}"} {
		if got.Get(name) != want {
			t.Errorf("%s = %q, want %q", name, got.Get(name), want)
		}
	}
}

func TestAMistakeInAHeadersVariable(t *testing.T) {
	for _, c := range []struct {
		value, want string
		inFile      bool // or else only a caller, which has the variables, can find it
	}{
		{"${UNSET}", "the variable UNSET is not set", false},
		{"${BLANK}", "the variable BLANK is not set", false},
		{"${LINES}", "the variable LINES holds a line break", false},
		{"${sk_SECRET_0123456789abcdef}", "the variable that it names is not set", false},
		{"${TOKEN", "write a variable as ${NAME}", true},
		{"${}", "write a variable as ${NAME}", true},
		{"${TOKEN:-SECRET}", "write a variable as ${NAME}", true},
	} {
		parsed, err := config.Parse("llmbus.yaml", fmt.Appendf(nil, "routes:\n  main:\n    dialect: gemini\n    headers: {X-Proxy: %q}", c.value))
		if !c.inFile {
			if err != nil {
				t.Fatal(err)
			}
			_, err = parsed.Build(variables)
		}
		if err == nil || !strings.Contains(err.Error(), "line 4: routes.main.headers: X-Proxy: "+c.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v\nwant %s", c.value, err, c.want)
		}
	}
}
