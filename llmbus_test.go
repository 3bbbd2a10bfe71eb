package llmbus_test

import (
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// configFor is written in Go, and names a namespace that the rig has not provisioned.
func configFor(r *rig.Rig, provider *mock.Server) llmbus.Config {
	retry := llmbus.Retry{MaxRetries: new(1), InitialDelay: new(time.Millisecond)}
	route := llmbus.Route{Dialect: llm.OpenAIChat, BaseURL: provider.URL, Model: "m", IdleTimeout: time.Minute, Retry: retry}
	return llmbus.Config{Routes: map[string]llmbus.Route{"main": route}, Namespace: "own", Logger: r.Logger}
}

func TestAPipelineStartsAgainOnTheSameConnection(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t, topology.Storage{InMemory: true}), rig.Context(t)
	nc, config := r.Conn(), configFor(r, mock.Start(t, mock.PartialDisconnect, mock.Say("hello"), mock.PartialDisconnect, mock.Say("hello")))
	for turn := 1; turn <= 2; turn++ {
		pipeline, err := llmbus.Start(ctx, nc, config)
		r.Must(err)
		session, err := pipeline.Client().Session("s", nil)
		r.Must(err)
		if got, err := session.Ask(ctx, bus.Prompt("hi")); got.Text() != "hello" || got.Attempts != 2 || got.Turn != turn {
			t.Errorf("turn %d: %+v, %v", turn, got, err)
		}
		r.Must(errors.Join(pipeline.Close(), pipeline.Close()))
	}
	if nc.IsClosed() {
		t.Error("the connection was closed")
	}
}

func TestTheRecorderAndHTTPRunOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t, topology.Storage{InMemory: true}), rig.Context(t)
	config := configFor(r, mock.Start(t, mock.Success))
	pipeline, err := llmbus.Start(ctx, r.Conn(), config)
	r.Must(err)
	_, err = pipeline.Client().NewSession(nil).Ask(ctx, bus.Prompt("hi"))
	r.Must(err)
	consumers := r.In("own", topology.Storage{}).Journal().Stream().ConsumerNames(ctx)
	for name := range consumers.Name() {
		if strings.Contains(name, "recorder") {
			t.Errorf("with no DataDir there is a consumer %s", name)
		}
	}
	r.Must(errors.Join(consumers.Err(), pipeline.Close()))

	config.DataDir = t.TempDir()
	config.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	r.Must(err)
	pipeline, err = llmbus.Start(ctx, r.Conn(), config)
	r.Must(err)
	defer pipeline.Close()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + config.Listener.Addr().String() + "/")
	r.Must(err)
	defer resp.Body.Close()
	if _, err := os.Stat(filepath.Join(config.DataDir, "recorder", "own")); err != nil || resp.StatusCode != http.StatusOK {
		t.Errorf("the recorder's folder: %v; the timeline page: %s", err, resp.Status)
	}
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{InMemory: true})
	route := func(route llmbus.Route) llmbus.Config {
		return llmbus.Config{Routes: map[string]llmbus.Route{"main": route}}
	}
	for want, config := range map[string]llmbus.Config{
		`routes.main.dialect: unknown dialect "x"`: route(llmbus.Route{Dialect: "x"}),
		"cannot be negative":                       route(llmbus.Route{Dialect: llm.Gemini, IdleTimeout: -time.Second}),
		`there is no route "main"`:                 {DefaultRoute: "main"},
		"bad namespace":                            {Namespace: "a.b"},
		`unknown service "caler"`:                  {Services: []string{"caler"}},
		"needs a data directory":                   {Services: []string{"recorder"}},
	} {
		if _, err := llmbus.Start(rig.Context(t), r.Conn(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	nc, err := nats.Connect(r.Server.URL(), nats.NoEcho())
	r.Must(err)
	defer nc.Close()
	if _, err := llmbus.Start(rig.Context(t), nc, llmbus.Config{}); err == nil || !strings.Contains(err.Error(), "NoEcho") {
		t.Errorf("with NoEcho: %v", err)
	}
}
