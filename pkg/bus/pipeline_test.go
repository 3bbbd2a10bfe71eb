package bus_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a bus whose services and client each have a journal of their own, as separate processes would.
type world struct {
	*rig.Rig
	provider *mock.Server
	client   *bus.Client
	pipeline host.Pipeline
	stop     map[string]func()
}

// route is a line of the configuration file.
func route(name string, provider *mock.Server, more string) string {
	return fmt.Sprintf("  %s: {dialect: openai-chat, baseURL: %q, apiKeyEnv: KEY, model: %s-model, %s}\n", name, provider.URL+"/v1", name, more)
}

const quickRetries = "retry: {initialDelay: 1ms, maxDelay: 2ms}"

// idle returns a world with one route and no service running.
func idle(t *testing.T, routeSettings string, script ...mock.Step) *world {
	t.Helper()
	w := &world{Rig: rig.New(t, topology.Storage{}), provider: mock.Start(t, script...), stop: map[string]func(){}}
	w.pipeline.Caller.Routes = rig.Routes(t, "routes:\n"+route("main", w.provider, routeSettings))
	w.client = w.Client()
	return w
}

func running(t *testing.T, routeSettings string, script ...mock.Step) *world {
	t.Helper()
	w := idle(t, routeSettings, script...)
	w.start()
	return w
}

func (w *world) start(services ...string) {
	if len(services) == 0 {
		services = []string{"retrier", "assembler", "caller"}
	}
	for _, name := range services {
		w.stop[name] = w.Run(w.pipeline, name)
	}
}

func logOf(t *testing.T, s *bus.Session) (log []events.Event) {
	t.Helper()
	var state events.State
	for e, err := range s.Events(rig.Context(t)) {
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

// typesOf lists a log's types, with consecutive runs as one.
func typesOf(log []events.Event) string {
	var types []string
	for _, e := range log {
		types = append(types, string(e.Type()))
	}
	return strings.Join(slices.Compact(types), " ")
}

func dataOf[T events.Data](log []events.Event) (all []T) {
	for _, e := range log {
		if d, ok := e.Data.(T); ok {
			all = append(all, d)
		}
	}
	return all
}

func ask(t *testing.T, s *bus.Session, prompt string) bus.Outcome {
	t.Helper()
	outcome, err := s.Ask(rig.Context(t), bus.Prompt(prompt))
	if err != nil {
		t.Fatalf("ask %.40q: %v", prompt, err)
	}
	return outcome
}

func TestHalfAnAnswerIsEvidenceAndNeverHistory(t *testing.T) {
	t.Parallel()
	w := running(t, quickRetries, mock.PartialDisconnect.WithText("HALFHALF HALFHALF and never the rest of it"), mock.Say("whole"), mock.Say("next"))
	session := w.client.NewSession(nil)
	var kinds []bus.UpdateKind
	outcome, err := session.Stream(rig.Context(t), bus.Prompt("hi"), func(u bus.Update) {
		kinds = append(kinds, u.Kind)
		if strings.Contains(u.SoFar, "HALF") && (u.Attempt.Attempt != 1 || u.Kind != bus.Streamed) {
			t.Errorf("%s of attempt %d carries the first attempt's text: %q", u.Kind, u.Attempt.Attempt, u.SoFar)
		}
	})
	if err != nil || outcome.Text() != "whole" || outcome.Attempts != 2 {
		t.Fatalf("outcome = %+v, %v", outcome, err)
	}
	want := []bus.UpdateKind{bus.Started, bus.Streamed, bus.Abandoned, bus.Retrying, bus.Started, bus.Streamed, bus.Done}
	if diff := cmp.Diff(want, slices.Compact(kinds)); diff != "" {
		t.Error(diff)
	}
	if sent := w.provider.Requests(); len(sent) != 2 || !bytes.Equal(sent[0].Body, sent[1].Body) {
		t.Fatalf("the provider got %d requests, want two that are identical", len(sent))
	}

	log := logOf(t, session)
	if got, want := typesOf(log), "session user/message llm/request llm/attempt assistant/chunk agent/request-error "+
		"llm/retry llm/retry-started llm/attempt assistant/chunk assistant/message"; got != want {
		t.Errorf("log = %s\nwant  %s", got, want)
	}
	var first llm.Assembler
	var secondSeqs []int64
	for _, e := range log {
		if run, ok := e.Data.(*events.Run); ok {
			for i, chunk := range run.Chunks {
				if run.Attempt == 1 {
					first.Push(chunk)
				} else {
					secondSeqs = append(secondSeqs, e.Seq+int64(i))
				}
			}
		}
	}
	if half := first.Reply().Content; len(half) != 1 || half[0].Text != w.provider.Requests()[0].Text {
		t.Errorf("the first attempt's chunks make %+v, want what the provider sent", half)
	}
	if diff := cmp.Diff(secondSeqs, dataOf[*events.Message](log)[0].SourceEventSeqs); diff != "" {
		t.Error(diff)
	}

	ask(t, session, "and then?")
	if next := string(w.provider.Requests()[2].Body); strings.Contains(next, "HALF") || !strings.Contains(next, "whole") {
		t.Errorf("the next turn sent %s", next)
	}
}
