package rig

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

// World is a bus whose services and client each have a journal of their own, as separate processes would.
type World struct {
	*Rig
	Provider *mock.Server
	Bus      *bus.Client
	Pipeline host.Pipeline
	Stop     map[string]func()
}

// MockRoute is a line of the configuration file.
func MockRoute(name string, provider *mock.Server, more string) string {
	return fmt.Sprintf("  %s: {dialect: openai-chat, baseURL: %q, apiKeyEnv: KEY, model: %s-model, %s}\n", name, provider.URL+"/v1", name, more)
}

// QuickRetries is a setting of a route.
const QuickRetries = "retry: {initialDelay: 1ms, maxDelay: 2ms}"

// Idle returns a world with one route and no service running.
func Idle(t *testing.T, routeSettings string, script ...mock.Step) *World {
	t.Helper()
	w := &World{Rig: New(t, topology.Storage{}), Provider: mock.Start(t, script...), Stop: map[string]func(){}}
	w.Pipeline.Caller.Routes = Routes(t, "routes:\n"+MockRoute("main", w.Provider, routeSettings))
	w.Bus = w.Client()
	return w
}

// Running is Idle with the services that a call needs.
func Running(t *testing.T, routeSettings string, script ...mock.Step) *World {
	t.Helper()
	w := Idle(t, routeSettings, script...)
	w.Start()
	return w
}

// Start runs services, by default those that a call needs.
func (w *World) Start(services ...string) {
	if len(services) == 0 {
		services = []string{"retrier", "assembler", "caller"}
	}
	for _, name := range services {
		w.Stop[name] = w.Run(w.Pipeline, name)
	}
}

// LogOf returns a session's events, and fails the test if they break a rule of the log.
func LogOf(t *testing.T, s *bus.Session) (log []events.Event) {
	t.Helper()
	var state events.State
	for e, err := range s.Events(Context(t)) {
		if err == nil {
			err = state.Apply(e)
		}
		if err != nil {
			t.Fatal(err)
		}
		log = append(log, e)
	}
	return log
}

// DataOf returns the data of the events of one type.
func DataOf[T events.Data](log []events.Event) (all []T) {
	for _, e := range log {
		if d, ok := e.Data.(T); ok {
			all = append(all, d)
		}
	}
	return all
}

// Ask makes a call that must succeed.
func Ask(t *testing.T, s *bus.Session, prompt string) bus.Outcome {
	t.Helper()
	outcome, err := s.Ask(Context(t), bus.Prompt(prompt))
	if err != nil {
		t.Fatalf("ask %.40q: %v", prompt, err)
	}
	return outcome
}

// Send stores a call.
func Send(t *testing.T, s *bus.Session, req bus.Request) *bus.Call {
	t.Helper()
	call, err := s.Send(Context(t), req)
	if err != nil {
		t.Fatal(err)
	}
	return call
}

// Queued returns a request that needs no running caller.
func Queued(prompt string) bus.Request {
	req := bus.Prompt(prompt)
	req.Queue = true
	return req
}

// Until follows a call up to the first update of a kind.
func Until(t *testing.T, call *bus.Call, kind bus.UpdateKind) bus.Update {
	t.Helper()
	for u, err := range call.Updates(Context(t)) {
		if u.Kind == kind {
			return u
		}
		if err != nil {
			t.Fatalf("before %s: %v", kind, err)
		}
	}
	t.Fatalf("the call ended before %s", kind)
	return bus.Update{}
}

// WantFailure waits for a call to fail.
func WantFailure(t *testing.T, call *bus.Call, code llm.Code, attempts int) bus.Outcome {
	t.Helper()
	outcome, err := call.Wait(Context(t))
	if failure, ok := errors.AsType[*llm.Failure](err); !ok || failure.Code != code || outcome.Attempts != attempts {
		t.Fatalf("the call ended in %v after %d attempts, want %s after %d", err, outcome.Attempts, code, attempts)
	}
	LogOf(t, call.Session())
	return outcome
}

// WantText waits for a call to succeed.
func WantText(t *testing.T, call *bus.Call, text string, attempts int) bus.Outcome {
	t.Helper()
	outcome, err := call.Wait(Context(t))
	if err != nil || outcome.Text() != text || outcome.Attempts != attempts {
		t.Fatalf("the call ended in %.80q, %v after %d attempts, want %.80q after %d", outcome.Text(), err, outcome.Attempts, text, attempts)
	}
	return outcome
}

// OpenAttempt stores an attempt as a caller would that died straight after.
func (w *World) OpenAttempt(call *bus.Call) {
	w.t.Helper()
	_, err := w.Journal().Update(Context(w.t), call.Session().ID(), func(s *events.State) ([]events.Event, error) {
		attempt := w.Pipeline.Caller.Routes.Plan(s).Attempt
		attempt.Owner = "gone/token"
		return journal.Data(&attempt), nil
	})
	w.Must(err)
}

// StartWithBackup adds a second route to a world, and starts it.
func (w *World) StartWithBackup(mainSettings string, script ...mock.Step) *mock.Server {
	w.t.Helper()
	backup := mock.Start(w.t, script...)
	w.Pipeline.Caller.Routes = Routes(w.t, "defaultRoute: main\nroutes:\n"+MockRoute("main", w.Provider, mainSettings)+MockRoute("backup", backup, "retry: {maxRetries: 1}"))
	w.Pipeline.Retrier.SkipWaits = true
	w.Start()
	return backup
}

// TypesOf lists a log's types, with consecutive runs as one.
func TypesOf(log []events.Event) string {
	var types []string
	for _, e := range log {
		types = append(types, string(e.Type()))
	}
	return strings.Join(slices.Compact(types), " ")
}

// Fold returns the state of a session whose one call has a request, and then the events that next returns in turn.
func Fold(t *testing.T, request events.Request, next ...func(*events.State) []events.Data) *events.State {
	t.Helper()
	s := &events.State{Header: &events.Header{ID: "s"}}
	data, err := s.Submit(events.Submission{Request: request, Messages: []llm.Message{llm.User(llm.Text("hi"))}})
	for _, step := range append([]func(*events.State) []events.Data{func(*events.State) []events.Data { return data }}, next...) {
		for _, d := range step(s) {
			err = errors.Join(err, s.Apply(events.Event{Seq: s.Next, Data: d}))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Attempted is a step for Fold: the attempt that routes plan, with these chunks.
func Attempted(routes caller.Routes, chunks ...llm.Chunk) func(*events.State) []events.Data {
	return func(s *events.State) []events.Data {
		a := routes.Plan(s).Attempt
		return []events.Data{&a, &events.Run{Turn: a.Turn, Step: a.Step, Attempt: a.Attempt, Chunks: chunks}}
	}
}
