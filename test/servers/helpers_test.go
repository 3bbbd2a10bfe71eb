package servers

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startServer runs a server on loopback. STORE in its configuration stands for a new directory.
func startServer(t *testing.T, config string) (*server.Server, *server.Options) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "server.conf")
	config = "listen: \"127.0.0.1:-1\"\n" + strings.ReplaceAll(config, "STORE", fmt.Sprintf("%q", t.TempDir()))
	check(t, os.WriteFile(path, []byte(config), 0o600))
	options, err := server.ProcessConfigFile(path)
	check(t, err)
	options.NoSigs = true
	ns, err := server.NewServer(options)
	check(t, err)
	ns.Start()
	t.Cleanup(func() {
		ns.Shutdown()
		ns.WaitForShutdown()
	})
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return ns, options
}

// dial connects as a user whose password is its name. Any refusal by the server fails the test.
func dial(t *testing.T, ns *server.Server, user string) *nats.Conn {
	t.Helper()
	refused := func(_ *nats.Conn, _ *nats.Subscription, err error) { t.Errorf("%s: %v", user, err) }
	nc, err := natsconn.Dial(ns.ClientURL(), nats.UserInfo(user, user), nats.ErrorHandler(refused))
	check(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// start runs services with one route, to a provider that always succeeds.
func start(t *testing.T, nc *nats.Conn, config llmbus.Config) *bus.Client {
	t.Helper()
	provider := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true})
	config.Routes = map[string]llmbus.Route{"main": {Dialect: "openai-chat", BaseURL: provider.URL + "/v1", Model: "m"}}
	config.DataDir, config.Logger = t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	pipeline, err := llmbus.Start(rig.Context(t), nc, config)
	check(t, err)
	t.Cleanup(func() { check(t, pipeline.Close()) })
	return pipeline.Client()
}

func session(t *testing.T, client *bus.Client, id string) *bus.Session {
	t.Helper()
	s, err := client.Session(id, nil)
	check(t, err)
	return s
}

func ask(t *testing.T, client *bus.Client, id string, promptBytes int) {
	t.Helper()
	_, err := session(t, client, id).Ask(rig.Context(t), bus.Prompt(strings.Repeat("x", promptBytes)))
	check(t, err)
}

// useEverything makes calls with and without an object, and replays, deletes and prunes them.
func useEverything(t *testing.T, client *bus.Client) {
	t.Helper()
	ctx := rig.Context(t)
	ask(t, client, "small", 10)
	ask(t, client, "large", 1500<<10)
	if replayed, err := client.Replay(ctx, "large", bus.ReplayOptions{}); err != nil || replayed.Events == 0 {
		t.Fatalf("replay = %+v, %v", replayed, err)
	}
	if report, err := session(t, client, "large").Delete(ctx); err != nil || !report.Overwritten {
		t.Fatalf("delete = %+v, %v", report, err)
	}
	if report, err := client.Prune(ctx, 0); err != nil || report.Purged == 0 {
		t.Fatalf("prune = %+v, %v", report, err)
	}
}
