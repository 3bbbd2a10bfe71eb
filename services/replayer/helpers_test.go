package replayer_test

import (
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/retrier"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testBus is a bus of its own with an assembler and a retrier.
type testBus struct {
	*rig.Rig
	t      *testing.T
	ctx    context.Context
	client *bus.Client
}

func newTestBus(t *testing.T, waits retrier.Config) testBus {
	s := testBus{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, ctx: rig.Context(t)}
	s.Run(host.Pipeline{Retrier: waits}, "retrier", "assembler")
	s.client = s.Client()
	return s
}

func (s testBus) caller(yaml string) (stop func()) {
	return s.Run(host.Pipeline{Caller: caller.Config{Routes: rig.Routes(s.t, yaml)}}, "caller")
}

// live returns a testBus whose one route is a mock.
func live(t *testing.T, dialect llm.Dialect, steps ...mock.Step) testBus {
	s := newTestBus(t, retrier.Config{SkipWaits: true})
	s.caller(fmt.Sprintf("routes: {main: {dialect: %s, model: m, baseURL: %q}}", dialect, mock.Start(t, steps...).URL))
	return s
}

func replayRoute(path, more string) string {
	return fmt.Sprintf("routes: {recorded: {dialect: replay, recording: %q, %s}}", path, more)
}

// playing returns a testBus whose one route is a recording.
func playing(t *testing.T, path, more string) testBus {
	s := newTestBus(t, retrier.Config{SkipWaits: true})
	s.caller(replayRoute(path, more))
	return s
}

// save writes sessions to a new folder.
func (s testBus) save(sessions ...*bus.Session) (dir string) {
	s.t.Helper()
	dir = s.t.TempDir()
	for _, session := range sessions {
		var file []byte
		for e, err := range session.Events(s.ctx) {
			s.Must(err)
			file, err = events.AppendLines(file, e)
			s.Must(err)
		}
		s.Must(os.WriteFile(filepath.Join(dir, session.ID()+".jsonl"), file, 0o600))
	}
	return dir
}

// ask makes a call that may fail, but not for trouble with the bus.
func (s testBus) ask(session *bus.Session, req bus.Request) bus.Outcome {
	s.t.Helper()
	outcome, err := session.Ask(s.ctx, req)
	if outcome.Failure == nil {
		s.Must(err)
	}
	return outcome
}

// await follows a call up to its first update of that kind.
func (s testBus) await(call *bus.Call, kind bus.UpdateKind) {
	s.t.Helper()
	for u, err := range call.Updates(s.ctx) {
		if u.Kind == kind {
			return
		}
		s.Must(err)
	}
}

// once asks in a new session.
func (s testBus) once(prompt string) *bus.Session {
	s.t.Helper()
	session := s.client.NewSession(nil)
	s.ask(session, bus.Prompt(prompt))
	return session
}

func (s testBus) wantText(session *bus.Session, prompt, want string) {
	s.t.Helper()
	if got := s.ask(session, bus.Prompt(prompt)); got.Text() != want {
		s.t.Errorf("%q got %q (failure: %v), want %q", prompt, got.Text(), got.Failure, want)
	}
}

func (s testBus) wantMismatch(session *bus.Session, req bus.Request, parts ...string) {
	s.t.Helper()
	got := s.ask(session, req)
	if got.Failure == nil || got.Failure.Code != llm.CodeReplayMismatch || got.Attempts != 1 || len(got.Failure.Message) > 16<<10 {
		s.t.Fatalf("outcome = %+.500v, want one short REPLAY_MISMATCH", got)
	}
	for _, part := range parts {
		if !strings.Contains(got.Failure.Message, part) {
			s.t.Errorf("the mismatch lacks %q:\n%s", part, got.Failure.Message)
		}
	}
}

// story is what a replay must have in common with its recording.
type story struct {
	Attempts []events.Attempt
	Chunks   []llm.Chunk
	Retries  []string
	Messages []llm.Message
	Failed   []events.Failed
}

// storyOf leaves out what a fork inherited, and what names or times one run.
func storyOf(t *testing.T, log iter.Seq2[events.Event, error]) (s story) {
	t.Helper()
	var seedLength int64
	for e, err := range log {
		if err != nil {
			t.Fatal(err)
		}
		if h, ok := e.Data.(*events.Header); ok {
			seedLength = h.SeedLength
		}
		if e.Seq < seedLength {
			continue
		}
		switch d := e.Data.(type) {
		case *events.Attempt:
			d.CallID, d.Owner, d.Replayed, d.HeldBy = "", "", false, "" // a replay waits for no route
			s.Attempts = append(s.Attempts, *d)
		case *events.Run:
			s.Chunks = append(s.Chunks, d.Chunks...)
		case *events.Retry:
			s.Retries = append(s.Retries, fmt.Sprint(d.Provider, d.Mode, d.Retry, d.Failure, d.Fallback))
		case *events.Message:
			if d.Message.ID = ""; !d.Interrupted {
				s.Messages = append(s.Messages, d.Message)
			}
		case *events.Failed:
			d.CallID, d.RequestedAt, d.CallCost = "", 0, nil // and costs nothing
			s.Failed = append(s.Failed, *d)
		}
	}
	return s
}
