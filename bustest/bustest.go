// Package bustest runs the llmbus pipeline inside a test, on a NATS server of
// its own that keeps everything in memory, or [On] yours. The provider is a scripted mock or a
// recording, so the test needs no key and no network.
//
//	kit := bustest.Start(t, bustest.Mock(mock.PartialDisconnect, mock.Say("hello")))
//	if got := kit.Ask(t, "hi"); got.Text() != "hello" || got.Attempts != 2 {
//		t.Errorf("outcome = %+v, want hello on attempt 2", got)
//	}
//
// A retry starts at once, while llm/retry still shows the planned delay. A test
// that fails prints its sessions' logs. Kits share nothing, so tests may run in parallel.
package bustest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/recording"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// drain is how long a call that the test left running holds up its end.
	drain = time.Millisecond
	// reviewTimeout bounds reading the logs back when the test has ended.
	reviewTimeout = time.Minute
)

// Kit is a running bus. It stops when its test ends.
type Kit struct {
	// Client is for the agent under test.
	Client *bus.Client
	// Conn is a connection for your own subscriptions and consumers.
	Conn *nats.Conn
	// Namespace is the first token of the kit's subjects: "llmbus", or a fresh one with [On].
	Namespace string
	// URL is the NATS server's, for code that dials by itself.
	URL string
	// HTTP is the gateway's base URL, for a vendor's SDK. An OpenAI client takes HTTP + "/v1".
	HTTP string
	// APIKey is the key to give that SDK. Any other works too, except while recording on macOS or Windows.
	APIKey string
	// Mock is the provider, or nil if there is no mock.
	Mock *mock.Server
	// Rerecording says that this run replaces the recording, whole or in part; see [RecordVariable].
	Rerecording bool

	j *journal.Journal
}

// Start runs the pipeline until the test ends. With no [Mock] or [Recording], every call succeeds with mock.DefaultText.
func Start(t testing.TB, options ...Option) *Kit {
	t.Helper()
	var s settings
	for _, option := range options {
		option(&s)
	}
	source, err := s.source(t)
	check(t, err)
	config := source.config
	config.Drain = drain
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	if source.live && guard.NeedsToken() {
		config.Token = rand.Text()
	}
	kit := &Kit{APIKey: cmp.Or(config.Token, "none"), Mock: source.mock, Rerecording: source.records()}
	nc := s.conn
	if nc == nil {
		nc = kit.startServer(t, config)
	} else {
		kit.useServer(t, nc)
	}
	config.Namespace = kit.Namespace
	listener, err := guard.Listen(embedded.AnyPort, config.Token)
	check(t, err)
	t.Cleanup(func() { listener.Close() })

	ctx := context.WithoutCancel(t.Context())
	pipeline, err := llmbus.Start(host.WithHook(ctx, func(p *host.Pipeline) error {
		kit.j = p.Journal
		// Config.Listener would get a generated token on macOS and Windows, which a mock does not need.
		p.Gateway.Listener, p.Gateway.Token = listener, config.Token
		return source.install(p, s.routes)
	}), nc, config)
	check(t, err)
	kit.Client, kit.HTTP = pipeline.Client(), "http://"+listener.Addr().String()
	if s.recordedTools && source.recording.Mode != recording.All {
		kit.Client = kit.Client.WithTools(source.recording.RunTool)
	}
	t.Cleanup(func() {
		t.Helper()
		ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
		defer cancel()
		if err := errors.Join(kit.review(ctx, t, s, source), pipeline.Close()); err != nil {
			t.Errorf("bustest: %v", err)
		}
	})
	return kit
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("bustest: %v", err)
	}
}

// Session returns a new session.
func (k *Kit) Session() *bus.Session { return k.Client.NewSession(nil) }

// Ask sends a prompt in a new session. A call that fails is an outcome with a
// Failure; only trouble with the bus itself ends the test.
func (k *Kit) Ask(t testing.TB, prompt string) bus.Outcome {
	t.Helper()
	outcome, err := k.Session().Ask(t.Context(), bus.Prompt(prompt))
	if outcome.Failure == nil {
		check(t, err)
	}
	return outcome
}

// Events returns a session's log as it stands: only the events of the given types, if there are any.
func (k *Kit) Events(t testing.TB, session string, types ...events.Type) []events.Event {
	t.Helper()
	s, err := k.Client.Session(session, nil)
	check(t, err)
	var log []events.Event
	for e, err := range s.Events(context.WithoutCancel(t.Context())) {
		check(t, err)
		if len(types) == 0 || slices.Contains(types, e.Type()) {
			log = append(log, e)
		}
	}
	return log
}
