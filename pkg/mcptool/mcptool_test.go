package mcptool_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/mcptool"
)

const serveVariable = "SERVE_MCP"

// With the variable set, the test binary is a stdio server.
func TestMain(m *testing.M) {
	if os.Getenv(serveVariable) == "" {
		os.Exit(m.Run())
	}
	_ = newServer(func() { os.Exit(1) }).Run(context.Background(), &mcp.StdioTransport{})
}

type order struct {
	ID string `json:"id"`
}

func newServer(crash func()) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1"}, nil)
	add := func(name string, hints *mcp.ToolAnnotations, run func(*mcp.CallToolRequest, order) (mcp.CallToolResult, error)) {
		mcp.AddTool(server, &mcp.Tool{Name: name, Annotations: hints}, func(_ context.Context, req *mcp.CallToolRequest, o order) (*mcp.CallToolResult, any, error) {
			result, err := run(req, o)
			return &result, nil, err
		})
	}
	add("orders.find", &mcp.ToolAnnotations{IdempotentHint: true}, func(req *mcp.CallToolRequest, o order) (mcp.CallToolResult, error) {
		return mcp.CallToolResult{Content: []mcp.Content{
			&mcp.TextContent{Text: fmt.Sprint(o.ID, " under ", req.Params.Meta["llmbus/key"])}, &mcp.ImageContent{MIMEType: "image/png", Data: []byte{1}},
		}}, nil
	})
	add("env", &mcp.ToolAnnotations{ReadOnlyHint: true}, func(_ *mcp.CallToolRequest, o order) (mcp.CallToolResult, error) {
		return mcp.CallToolResult{Content: []mcp.Content{}, StructuredContent: map[string]string{"value": os.Getenv(o.ID)}}, nil
	})
	add("fail", nil, func(*mcp.CallToolRequest, order) (mcp.CallToolResult, error) {
		return mcp.CallToolResult{}, errors.New("out of stock")
	})
	add("crash", nil, func(*mcp.CallToolRequest, order) (mcp.CallToolResult, error) {
		crash()
		return mcp.CallToolResult{}, nil
	})
	return server
}

func stdio() mcptool.Config {
	return mcptool.Config{Command: []string{os.Args[0]}, Env: []string{serveVariable + "=1", "GORACE=atexit_sleep_ms=0"}}
}

// listen serves over HTTP. A crash cuts the connections and forgets the sessions.
func listen(t *testing.T, stateless bool) *httptest.Server {
	var (
		handler atomic.Pointer[mcp.StreamableHTTPHandler]
		restart func()
	)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.Load().ServeHTTP(w, r) }))
	t.Cleanup(web.Close)
	restart = func() {
		server := newServer(restart)
		handler.Store(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: stateless}))
		web.CloseClientConnections()
	}
	restart()
	return web
}

func connect(t *testing.T, config mcptool.Config) *mcptool.Server {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // the connection outlives it
	server, err := mcptool.Connect(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

func call(t *testing.T, server *mcptool.Server, name, id string) (string, error) {
	tools := server.Tools()
	return tools[slices.IndexFunc(tools, func(tool bus.Tool) bool { return tool.Name == name })].Run(t.Context(), json.RawMessage(`{"id":"`+id+`"}`))
}

func TestAnAgentUsesAServerThatCrashes(t *testing.T) {
	for name, config := range map[string]mcptool.Config{"stdio": stdio(), "HTTP": {URL: listen(t, false).URL}, "stateless HTTP": {URL: listen(t, true).URL}} {
		t.Run(name, func(t *testing.T) {
			const arguments = `{"id":"A1"}`
			kit := bustest.Start(t, bustest.Mock(
				mock.CallTool("fail", arguments), mock.CallTool("orders_find", `{"id":1}`), mock.CallTool("crash", arguments), mock.CallTool("orders_find", arguments), mock.Say("done"),
			))
			outcome, err := bus.Agent{Tools: connect(t, config).Tools()}.Run(t.Context(), kit.Session(), bus.Prompt("Where is A1?"))
			if err != nil {
				t.Fatal(err)
			}
			starts, results := kit.Events(t, outcome.Session, events.TypeToolCall), kit.Events(t, outcome.Session, events.TypeToolResult)
			for i, want := range []struct {
				text    string
				isError bool
				outcome events.ToolOutcome
			}{
				{"out of stock", true, ""},
				{"bad arguments", true, events.ToolNotRun},
				{"gave no result", true, events.ToolUnknown},
				{"A1 under " + starts[2].Data.(*events.ToolCall).Key + "\n[an image (image/png), left out]", false, ""},
			} {
				got := results[i].Data.(*events.ToolResult)
				if block := got.Message.Content[0]; !strings.Contains(block.Content[0].Text, want.text) || block.IsError != want.isError || got.Outcome != want.outcome {
					t.Errorf("result %d is %q, error %t, outcome %q; want %+v", i, block.Content[0].Text, block.IsError, got.Outcome, want)
				}
			}
		})
	}
}

func TestHintsCountOnlyWhereTheyAreTrusted(t *testing.T) {
	url := listen(t, false).URL
	for trust, want := range map[bool][]string{false: nil, true: {"shop_env", "shop_orders_find"}} {
		var idempotent []string
		for _, tool := range connect(t, mcptool.Config{URL: url, Prefix: "shop_", TrustHints: trust}).Tools() {
			if tool.Idempotent {
				idempotent = append(idempotent, tool.Name)
			}
		}
		if !slices.Equal(idempotent, want) {
			t.Errorf("trusted %t: the idempotent tools are %v, want %v", trust, idempotent, want)
		}
	}
}

func TestAServerThatIsGoneHasRunNothing(t *testing.T) {
	web := listen(t, false)
	server := connect(t, mcptool.Config{URL: web.URL + "/?key=SECRET", Only: []string{"fail"}})
	web.Close()
	if _, err := call(t, server, "fail", "A1"); !errors.Is(err, bus.ErrNotRun) || strings.Contains(err.Error(), "SECRET") || len(server.Tools()) != 1 {
		t.Errorf("error = %v with %d tools; want one tool that was not run, and no secret", err, len(server.Tools()))
	}
}

func TestAProgramGetsNoneOfOurKeys(t *testing.T) {
	t.Setenv("SHOP_API_KEY", "secret")
	server := connect(t, stdio())
	for variable, want := range map[string]string{"SHOP_API_KEY": `{"value":""}`, serveVariable: `{"value":"1"}`} {
		if got, err := call(t, server, "env", variable); got != want || err != nil {
			t.Errorf("%s: %s, %v; want %s", variable, got, err, want)
		}
	}
	server.Close()
	if _, err := call(t, server, "env", "HOME"); !errors.Is(err, bus.ErrNotRun) {
		t.Errorf("after Close: %v", err)
	}
}

func TestConnectSaysWhatIsWrong(t *testing.T) {
	url := listen(t, false).URL
	for want, config := range map[string]mcptool.Config{
		"either a Command or a URL": {},
		"no-such-program":           {Command: []string{"no-such-program"}},
		`no tool "refund"`:          {URL: url, Only: []string{"refund"}},
		"past the 64 characters":    {URL: url, Prefix: strings.Repeat("x", 64)},
	} {
		if _, err := mcptool.Connect(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}
