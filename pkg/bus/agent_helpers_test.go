package bus_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// ledger notes each start of a tool.
type ledger struct {
	mu     sync.Mutex
	starts []bus.ToolCall
}

// tool returns a tool that takes any arguments. With no run, it returns "<name> done".
func (l *ledger) tool(name string, run func(context.Context) (string, error)) bus.Tool {
	return bus.Tool{Tool: llm.Tool{Name: name}, Run: func(ctx context.Context, _ json.RawMessage) (string, error) {
		l.mu.Lock()
		l.starts = append(l.starts, bus.ToolCallFrom(ctx))
		l.mu.Unlock()
		if run == nil {
			return name + " done", nil
		}
		return run(ctx)
	}}
}

func (l *ledger) gated(name string) bus.Tool {
	tool := l.tool(name, nil)
	tool.Approval = true
	return tool
}

func (l *ledger) calls() []bus.ToolCall {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.starts)
}

func (l *ledger) want(t *testing.T, names ...string) {
	t.Helper()
	var got []string
	for _, call := range l.calls() {
		got = append(got, call.Name)
	}
	if !slices.Equal(got, names) {
		t.Fatalf("the tools that started are %v, want %v", got, names)
	}
}

// hang is a tool's body that runs until it is released or its context ends.
type hang struct{ entered, release chan struct{} }

func newHang() hang { return hang{make(chan struct{}, 100), make(chan struct{})} }

func (h hang) run(ctx context.Context) (string, error) {
	h.entered <- struct{}{}
	select {
	case <-h.release:
		return "released", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (h hang) await(t *testing.T) {
	t.Helper()
	select {
	case <-h.entered:
	case <-rig.Context(t).Done():
		t.Fatal("the tool did not start")
	}
}

func callTools(names ...string) mock.Step {
	var calls []mock.ToolCall
	for _, name := range names {
		calls = append(calls, mock.ToolCall{Name: name, Arguments: `{"order":"A1"}`})
	}
	return mock.CallTools(calls...)
}

func ticket(id string) bus.Request {
	req := bus.Prompt("Refund order A1.")
	req.ID = id
	return req
}

// open returns the session "s" as that client has it.
func open(client *bus.Client) *bus.Session {
	session, _ := client.Session("s", nil)
	return session
}

type runResult struct {
	bus.Outcome
	err error
}

// background is Agent.Run in a goroutine. The function that it returns waits for it.
func background(ctx context.Context, t *testing.T, agent bus.Agent, s *bus.Session, req bus.Request) func() runResult {
	done := make(chan runResult, 1)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		outcome, err := agent.Run(ctx, s, req)
		done <- runResult{outcome, err}
	}()
	wait := sync.OnceValue(func() runResult { return <-done })
	t.Cleanup(func() {
		cancel()
		wait()
	})
	return wait
}

func runNow(t *testing.T, agent bus.Agent, s *bus.Session, req bus.Request) runResult {
	outcome, err := agent.Run(rig.Context(t), s, req)
	return runResult{outcome, err}
}

func waitFor(t *testing.T, run *bus.Run) runResult {
	outcome, err := run.Wait(rig.Context(t))
	return runResult{outcome, err}
}

func (r runResult) wantText(t *testing.T, text string) {
	t.Helper()
	if r.err != nil || r.Text() != text {
		t.Fatalf("the run gave %q, %v; want %q", r.Text(), r.err, text)
	}
}

func (r runResult) wantFailure(t *testing.T, code llm.Code) {
	t.Helper()
	if r.err == nil || r.Failure == nil || r.Failure.Code != code || r.Message != nil {
		t.Fatalf("the run gave %+v, %v; want %s", r.Outcome, r.err, code)
	}
}

// serve runs a worker until the test ends or stop is called, which waits for it.
func serve(t *testing.T, agent bus.Agent, client *bus.Client) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- agent.Serve(ctx, client) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func queue(t *testing.T, w *rig.World, s *bus.Session, req bus.Request) *bus.Run {
	t.Helper()
	run, err := s.Start(rig.Context(t), "desk", req)
	w.Must(err)
	return run
}

// nth waits for a session's nth event of a type, counted from 1.
func nth[T events.Data](t *testing.T, w *rig.World, session string, n int) T {
	t.Helper()
	for e, err := range w.Bus.Tail(rig.Context(t), session) {
		w.Must(err)
		if d, ok := e.Data.(T); ok {
			if n--; n == 0 {
				return d
			}
		}
	}
	panic("Tail ends only with an error")
}

// wantResults checks that each tool result in the session's history has the given text, and that the log verifies.
func wantResults(t *testing.T, s *bus.Session, parts ...string) {
	t.Helper()
	history, err := s.History(rig.Context(t))
	var got []string
	for _, m := range history {
		if b := m.Content[0]; b.Type == llm.BlockToolResult {
			got = append(got, b.Content[0].Text)
		}
	}
	if err != nil || !slices.EqualFunc(got, parts, strings.Contains) {
		t.Errorf("the results are %q, %v; want %q", got, err, parts)
	}
	if err := events.Verify(s.Events(rig.Context(t))).Err(); err != nil {
		t.Error(err)
	}
}

func wantRequests(t *testing.T, w *rig.World, n int) {
	t.Helper()
	if got := len(w.Provider.Requests()); got != n {
		t.Errorf("the provider got %d requests, want %d", got, n)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := rig.Context(t); !holds(); {
		if backoff.Sleep(ctx, 5*time.Millisecond) != nil {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func awaitRequests(t *testing.T, w *rig.World, n int) {
	t.Helper()
	eventually(t, "the provider has its requests", func() bool { return len(w.Provider.Requests()) >= n })
}

// awaitAcknowledged returns once no event is left that could wake the agent's workers.
func awaitAcknowledged(t *testing.T, w *rig.World, agent string) {
	t.Helper()
	eventually(t, "the workers have acknowledged everything", func() bool {
		info := consumerInfo(t, w, rig.JournalOf(w.Bus).Names().Agent(agent))
		return info.NumAckPending == 0 && info.NumPending == 0
	})
}

func consumerInfo(t *testing.T, w *rig.World, c topology.Consumer) *jetstream.ConsumerInfo {
	t.Helper()
	consumer, err := rig.JournalOf(w.Bus).Stream().Consumer(t.Context(), c.Name)
	w.Must(err)
	return consumer.CachedInfo()
}
