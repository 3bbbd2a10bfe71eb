package caller_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

func TestARetiredModelIsSentAndItsFailureSaysWhatToSet(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "hang up") {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"error":{"message":"no such model"}}`)
	}))
	defer provider.Close()
	r := rig.New(t, topology.Storage{InMemory: true})
	routes := rig.Routes(t, fmt.Sprintf(`
routes:
  main: {dialect: openai-chat, baseURL: %q, model: gpt-5-mini, retry: {maxRetries: 0}}
models:
  ours: {retires: 2020-01-01}
  next: {retires: 2999-01-01}
`, provider.URL))
	r.Run(host.Pipeline{Caller: caller.Config{Routes: routes}}, "caller", "retrier", "assembler")
	client := r.Client()

	for i, c := range []struct{ model, prompt, ending string }{
		{"", "hi", `no such model ("gpt-5-mini" was retired by 2026-12-11: set routes.main.model to gpt-6-luna in the configuration file, or name it in the request)`},
		{"claude-sonnet-4-5-20250929", "hi", `no such model ("claude-sonnet-4-5-20250929" was retired by 2026-11-30: name claude-sonnet-5-5 in the request)`},
		{"ours", "hi", `no such model ("ours" was retired by 2020-01-01: name a current model in the request)`},
		{"next", "hi", "no such model"},
		{"unknown", "hi", "no such model"},
		{"gpt-5-mini", "hang up", "EOF"},
	} {
		session, err := client.Session(fmt.Sprint("s", i), nil)
		r.Must(err)
		_, err = session.Ask(rig.Context(t), bus.Request{Model: c.model, Messages: []llm.Message{llm.User(llm.Text(c.prompt))}})
		if err == nil || !strings.HasSuffix(err.Error(), c.ending) {
			t.Errorf("%q: got %v\nwant it to end with %s", c.model, err, c.ending)
		}
	}
}
