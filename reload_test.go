package llmbus_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// startKeyed returns a provider that takes one key at a time, answers with it, and quotes any other in its refusal.
func startKeyed(t *testing.T, valid *atomic.Value) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); key != valid.Load() {
			http.Error(w, `{"error":{"message":"Incorrect API key: `+key+`"}}`, http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: {\"choices\":[{\"delta\":{\"content\":\"ok\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n")
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAKeyIsRotatedUnderLoadWithNoFailedCall(t *testing.T) {
	t.Parallel()
	r, ctx, dir := rig.New(t, topology.Storage{InMemory: true}), rig.Context(t), t.TempDir()
	var valid atomic.Value
	valid.Store("sk-first-key")
	write := func(name, text string) { r.Must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	link := func(target string) { // as Kubernetes swaps a secret
		r.Must(os.Symlink(target, filepath.Join(dir, "next")))
		r.Must(os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "key")))
	}
	write("v1", "sk-first-key")
	link("v1")
	route := llmbus.Route{Dialect: llm.OpenAIChat, BaseURL: startKeyed(t, &valid), Model: "m", APIKeyFile: filepath.Join(dir, "key"), Retry: llmbus.Retry{MaxRetries: new(0)}}
	pipeline, err := llmbus.Start(ctx, r.Conn(), llmbus.Config{Routes: map[string]llmbus.Route{"main": route}, Namespace: "own", Logger: r.Logger})
	r.Must(err)
	defer pipeline.Close()

	answered := make(chan struct{})
	var load sync.WaitGroup
	var done atomic.Bool
	for range 4 {
		load.Go(func() {
			for !done.Load() {
				if _, err := pipeline.Client().NewSession(nil).Ask(ctx, bus.Prompt("hi")); err != nil {
					t.Errorf("with %s valid: %v", valid.Load(), err)
				}
				select {
				case answered <- struct{}{}:
				default:
				}
			}
		})
	}
	for _, step := range []func(){
		func() { write("v2", "\ufeffsk-second-key\r\n"); link("v2"); valid.Store("sk-second-key") },
		func() { write("v2", "") },
		func() { write("v2", "sk-thi") },
		func() { write("v2", "sk-third-key"); valid.Store("sk-third-key") },
		func() { link("missing") },
		func() { write("v3", "sk-not-yet-active\n"); link("v3") },
		func() { r.Must(pipeline.Reload(llmbus.Config{Routes: map[string]llmbus.Route{"main": route}})) },
		func() { valid.Store("sk-not-yet-active") },
		func() {
			write("other", "sk-not-yet-active\n")
			route.APIKeyFile = filepath.Join(dir, "other")
			r.Must(pipeline.Reload(llmbus.Config{Routes: map[string]llmbus.Route{"main": route}}))
			write("other", "sk-last-key\n")
			valid.Store("sk-last-key")
		},
	} {
		step()
		for range 12 {
			<-answered
		}
	}
	done.Store(true)
	load.Wait()

	valid.Store("none")
	if _, err := pipeline.Client().NewSession(nil).Ask(ctx, bus.Prompt("hi")); err == nil || strings.Contains(err.Error(), "sk-") {
		t.Errorf("a refused key gave %v, want an error that does not hold it", err)
	}
}

func TestAReloadDropsNoCallAndABadOneChangesNothing(t *testing.T) {
	t.Parallel()
	r, ctx, gate := rig.New(t, topology.Storage{InMemory: true}), rig.Context(t), make(chan struct{})
	old := mock.Start(t, mock.Say("under way").WithGate(gate), mock.Say("queued"))
	config := configFor(r, old)
	route := config.Routes["main"]
	route.MaxConcurrent = 1
	config.Routes["main"] = route
	tokenFile := filepath.Join(t.TempDir(), "token")
	r.Must(os.WriteFile(tokenFile, []byte("team-token\n"), 0o600))
	var err error
	config.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	r.Must(err)
	pipeline, err := llmbus.Start(ctx, r.Conn(), config)
	r.Must(err)
	defer pipeline.Close()
	client, onMain := pipeline.Client(), bus.Prompt("hi")
	onMain.Route = "main"
	running := rig.Send(t, client.NewSession(nil), onMain)
	rig.Until(t, running, bus.Streamed)
	queued := rig.Send(t, client.NewSession(nil), onMain)

	route.BaseURL = mock.Start(t, mock.Say("new"), mock.Say("still new")).URL
	next := llmbus.Config{Routes: map[string]llmbus.Route{"renamed": route}, Clients: map[string]llmbus.Client{"team": {TokenFile: tokenFile}}}
	r.Must(pipeline.Reload(next))
	wantModels := func(token string, status int) {
		t.Helper()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+config.Listener.Addr().String()+"/v1/models/renamed", nil)
		req.Header.Set("X-Api-Key", token)
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		r.Must(err)
		if resp.Body.Close(); resp.StatusCode != status {
			t.Errorf("the token %s gets %s, want %d", token, resp.Status, status)
		}
	}
	wantModels("team-token", 200)
	wantModels("none", 401)
	rig.WantText(t, rig.Send(t, client.NewSession(nil), bus.Prompt("hi")), "new", 1)
	close(gate)
	rig.WantText(t, running, "under way", 1)
	rig.WantText(t, queued, "queued", 1)

	for want, bad := range map[string]llmbus.Config{
		"LLMBUS_TEST_UNSET": {Routes: map[string]llmbus.Route{"renamed": {Dialect: llm.OpenAIChat, BaseURL: old.URL, APIKeyEnv: "LLMBUS_TEST_UNSET"}}},
		"no such file":      {Routes: config.Routes, Clients: map[string]llmbus.Client{"team": {TokenFile: tokenFile + "s"}}},
		"the same token":    {Routes: config.Routes, Clients: map[string]llmbus.Client{"a": {TokenFile: tokenFile}, "b": {TokenFile: tokenFile}}},
		"has no routes":     {},
		"there is no route": {DefaultRoute: "main"},
	} {
		if err := pipeline.Reload(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	wantModels("team-token", 200)
	rig.WantText(t, rig.Send(t, client.NewSession(nil), bus.Prompt("hi")), "still new", 1)

	next.Clients = nil
	r.Must(pipeline.Reload(next))
	wantModels("team-token", 401)
	time.Sleep(time.Second) // for which a removed route is still taken
	rig.WantFailure(t, rig.Send(t, client.NewSession(nil), onMain), llm.CodeNoRoute, 1)
}

func TestAReloadChangesPricesBudgetsLimitsAndRetention(t *testing.T) {
	t.Parallel()
	r, ctx, say := rig.New(t, topology.Storage{InMemory: true}), rig.Context(t), mock.Say("four") // one token
	provider, path := mock.Start(t, say, say), filepath.Join(t.TempDir(), "llmbus.yaml")
	load := func(dollarsAToken, budget, perMinute int, retention string) llmbus.Config {
		r.Must(os.WriteFile(path, fmt.Appendf(nil, `
routes: {main: {dialect: openai-chat, baseURL: %q, model: m, price: {input: 0, output: %d000000}, limits: {requestsPerMinute: %d}}}
budgets: [{per: customer, usd: %d}]
storage: {retention: {%s}}`, provider.URL, dollarsAToken, perMinute, budget, retention), 0o600))
		config, err := llmbus.LoadConfig(path)
		r.Must(err)
		return config
	}
	config := load(1, 1, 1, "prune: 1s")
	config.Namespace, config.Logger, config.DataDir = "own", r.Logger, t.TempDir()
	pipeline, err := llmbus.Start(ctx, r.Conn(), config)
	r.Must(err)
	defer pipeline.Close()
	client, req := pipeline.Client(), bus.Prompt("hi")
	req.Options.MaxTokens = 1
	rig.WantText(t, rig.Send(t, client.NewSession(nil), req), "four", 1)

	r.Must(pipeline.Reload(load(2, 3, 2, "prune: 1s")))
	if outcome, err := client.NewSession(nil).Ask(ctx, req); err != nil || outcome.Cost().USD != money.Dollars(2) {
		t.Errorf("after the reload: %+v, %v", outcome, err)
	}
	rig.WantFailure(t, rig.Send(t, client.NewSession(nil), req), llm.CodeBudgetExceeded, 1)

	r.Must(pipeline.Reload(load(2, 3, 2, "delete: 1ms")))
	for calls := 3; calls > 0; r.Must(backoff.Sleep(ctx, 20*time.Millisecond)) {
		rows, err := client.Usage(ctx, bus.UsageQuery{})
		r.Must(err)
		calls = rows[0].Calls
	}
}
