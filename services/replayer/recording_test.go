package replayer_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
	"github.com/llmbus/llmbus/services/retrier"
)

func wantSameStory(t *testing.T, from testBus, recorded *bus.Session, on testBus, replayed *bus.Session) {
	t.Helper()
	if diff := cmp.Diff(storyOf(t, recorded.Events(from.ctx)), storyOf(t, replayed.Events(on.ctx))); diff != "" {
		t.Errorf("(-recorded +replayed):\n%s", diff)
	}
}

func TestRecordReplayAndRecordAgain(t *testing.T) {
	converse := func(s testBus) *bus.Session {
		session := s.client.NewSession(nil)
		req := bus.Prompt("weather?")
		req.System, req.Tools = "be brief", []llm.Tool{{Name: "get_weather", Parameters: []byte(`{"type":"object"}`)}}
		req.Messages = []llm.Message{llm.ToolResult(s.ask(session, req).Message.ToolCalls()[0].ID, llm.Text("<sunny>"))}
		s.ask(session, req)
		s.ask(session, bus.Prompt("this fails"))
		s.Must(session.Replace(s.ctx, 0, 1, llm.User(llm.Text("summary"))))
		s.ask(session, bus.Prompt("and this is cut off"))
		return session
	}
	for _, dialect := range []llm.Dialect{llm.OpenAIChat, llm.OpenAIResponses, llm.Anthropic, llm.Gemini} {
		t.Run(string(dialect), func(t *testing.T) {
			from := live(t, dialect, mock.PartialDisconnect, mock.RateLimit, mock.ReasonThenCallTool("get_weather", `{"city":"Oslo"}`),
				mock.Empty, mock.ReasoningSuccess, mock.AuthError, mock.MaxTokens)
			recorded := converse(from)
			if got := storyOf(t, recorded.Events(from.ctx)); len(got.Attempts) != 7 || got.Messages[0].Source.ReplayState == nil {
				t.Fatalf("the recording is not the one meant: %+v", got)
			}
			second := playing(t, from.save(recorded), "")
			replayed := converse(second)
			wantSameStory(t, from, recorded, second, replayed)
			third := playing(t, second.save(replayed), "")
			wantSameStory(t, from, recorded, third, converse(third))
			for e, err := range replayed.Events(second.ctx) {
				second.Must(err)
				if m, ok := e.Data.(*events.Message); ok && !m.Replayed {
					t.Errorf("seq %d is not marked as replayed", e.Seq)
				}
			}
		})
	}
}

func TestRecordedFallbackStaysInTheRecording(t *testing.T) {
	routes := `
routes:
  main: {dialect: openai-chat, model: m, baseURL: %[1]q, retry: {maxRetries: 4}, fallback: [backup]}
  backup: {dialect: anthropic, model: b, baseURL: %[1]q}
`
	from := newTestBus(t, retrier.Config{SkipWaits: true})
	from.caller("defaultRoute: main" + fmt.Sprintf(routes, mock.Start(t, append(slices.Repeat([]mock.Step{mock.ServerError}, 6), mock.Success)...).URL))
	recorded := from.once("hi")

	on, provider := newTestBus(t, retrier.Config{SkipWaits: true}), mock.Start(t)
	on.caller("defaultRoute: recorded" + fmt.Sprintf(routes, provider.URL) + fmt.Sprintf("  recorded: {dialect: replay, recording: %q, retry: {maxRetries: 0}}", from.save(recorded)))
	replayed := on.client.NewSession(nil)
	if got := on.ask(replayed, bus.Prompt("hi")); got.Attempts != 7 || got.Route != "backup" || got.Text() != mock.DefaultText {
		t.Errorf("outcome = %+v, want the backup's answer on attempt 7", got)
	}
	wantSameStory(t, from, recorded, on, replayed)
	if n := len(provider.Requests()); n > 0 {
		t.Errorf("the replay made %d provider requests", n)
	}
}

func TestRecordedStopsEndTheReplayByThemselves(t *testing.T) {
	anHour := mock.RateLimit.WithRetryAfter(time.Hour)
	for name, c := range map[string]struct {
		step mock.Step
		when bus.UpdateKind
		code llm.Code
	}{
		"cancelled in mid-stream": {mock.Stall.WithText("half"), bus.Streamed, llm.CodeAborted},
		"cancelled while waiting": {anHour, bus.Retrying, llm.CodeAborted},
		"overdue while waiting":   {anHour, bus.Retrying, llm.CodeDeadline},
	} {
		t.Run(name, func(t *testing.T) {
			from := newTestBus(t, retrier.Config{})
			from.caller(fmt.Sprintf("routes: {main: {dialect: openai-chat, model: m, baseURL: %q, retry: {preset: always}}}", mock.Start(t, c.step).URL))
			recorded := from.client.NewSession(nil)
			call, err := recorded.Send(from.ctx, bus.Prompt("hi"))
			from.Must(err)
			stop := journal.Stop{Session: recorded.ID(), CallID: call.Ref().CallID}
			if c.code == llm.CodeDeadline {
				stop.Deadline = time.Now()
			}
			from.await(call, c.when)
			from.Must(rig.JournalOf(from.client).RequestStop(from.ctx, stop))
			from.await(call, bus.Done)
			for _, waits := range []retrier.Config{{}, {SkipWaits: true}} {
				on := newTestBus(t, waits)
				on.caller(replayRoute(from.save(recorded), ""))
				replayed := on.client.NewSession(nil)
				if got := on.ask(replayed, bus.Prompt("hi")); got.Failure == nil || got.Failure.Code != c.code {
					t.Errorf("outcome = %+v, want %s", got, c.code)
				}
				wantSameStory(t, from, recorded, on, replayed)
			}
		})
	}
}

func TestCallCancelledBeforeAnyAttempt(t *testing.T) {
	from := newTestBus(t, retrier.Config{})
	recorded, req := from.client.NewSession(nil), bus.Prompt("hi")
	req.Queue = true
	call, err := recorded.Send(from.ctx, req)
	from.Must(err)
	from.Must(call.Cancel(from.ctx))
	if outcome, _ := call.Wait(from.ctx); outcome.Failure == nil {
		t.Fatalf("outcome = %+v", outcome)
	}
	on := playing(t, from.save(recorded), "")
	wantSameStory(t, from, recorded, on, on.once("hi"))
}

func TestDifferentRequestsInAnyOrderAndEqualOnesInTurnAcrossCallers(t *testing.T) {
	from := live(t, llm.OpenAIChat, mock.Say("a1"), mock.Say("b"), mock.Say("a2"), mock.Say("a3"))
	route := replayRoute(from.save(from.once("A"), from.once("B"), from.once("A"), from.once("A")), "match: request")
	on := newTestBus(t, retrier.Config{})
	for range 2 {
		for _, call := range [][2]string{{"B", "b"}, {"A", "a1"}, {"A", "a2"}, {"A", "a3"}} {
			stop := on.caller(route)
			on.wantText(on.client.NewSession(nil), call[0], call[1])
			stop()
		}
		stop := on.caller(route)
		on.wantMismatch(on.client.NewSession(nil), bus.Prompt("A"), "spent", "3 times", "llmbus rewind recorded")
		stop()
		on.Must(replayer.Rewind(on.ctx, rig.JournalOf(on.client), "recorded"))
	}
}

func TestTwoCallersGiveEachRecordedCallOutOnce(t *testing.T) {
	const calls = 24
	var steps []mock.Step
	var want []string
	for i := range calls {
		want = append(want, fmt.Sprintf("answer %02d", i))
		steps = append(steps, mock.PartialEOF, mock.Say(want[i]))
	}
	from := live(t, llm.OpenAIChat, steps...)
	var recorded []*bus.Session
	for range calls {
		recorded = append(recorded, from.once("same"))
	}
	for _, match := range []string{"match: request", "match: order"} {
		dir := from.save(recorded...)
		on := playing(t, dir, match)
		on.caller(replayRoute(dir, match))
		got := make([]string, calls)
		var asking sync.WaitGroup
		for i := range got {
			asking.Go(func() {
				outcome, err := on.client.NewSession(nil).Ask(on.ctx, bus.Prompt("same"))
				if got[i] = outcome.Text(); err != nil || outcome.Attempts != 2 {
					t.Errorf("%s: outcome = %+v, %v", match, outcome, err)
				}
			})
		}
		asking.Wait()
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s: answers = %q", match, got)
		}
	}
}

func TestAMissShowsADiffAgainstTheNearestRequest(t *testing.T) {
	filler := strings.Repeat("naïve words ", 5000)
	base := func() bus.Request {
		req := bus.Prompt("What is the weather in Oslo today?")
		req.System, req.Options.MaxTokens = "Be brief.\nBe kind.\n"+filler+"END", 100
		req.Tools = []llm.Tool{{Name: "weather", Description: "Looks it up", Parameters: []byte(`{"type":"object","required":["city"]}`)}}
		return req
	}
	from := live(t, llm.OpenAIChat, mock.Success, mock.Say("found"), mock.Success)
	other, recorded := base(), from.client.NewSession(nil)
	other.Messages = bus.Prompt("Write a poem about a teapot").Messages
	decoy := from.client.NewSession(nil)
	from.ask(decoy, other)
	from.ask(recorded, base())
	from.ask(recorded, bus.Prompt("thanks"))
	on := playing(t, from.save(decoy, recorded), "")

	for want, change := range map[string]func(*bus.Request){
		"-message 1, user text: What is the weather in Oslo today?\n+message 1, user text: What is the weather in Rome today?": func(r *bus.Request) {
			r.Messages = bus.Prompt("What is the weather in Rome today?").Messages
		},
		"-model: m\n+model: large":        func(r *bus.Request) { r.Model = "large" },
		"-    Be kind.\n+    Be kind.\\r": func(r *bus.Request) { r.System = strings.Replace(r.System, "kind.\n", "kind.\r\n", 1) },
		"words FIN":                       func(r *bus.Request) { r.System = strings.Replace(r.System, "END", "FIN", 1) },
		"+tool weather: Guesses":          func(r *bus.Request) { r.Tools[0].Description = "Guesses" },
		`+        "town"`:                 func(r *bus.Request) { r.Tools[0].Parameters = []byte(`{"type":"object","required":["town"]}`) },
		`+      "maxTokens": 5`:           func(r *bus.Request) { r.Options.MaxTokens = 5 },
		"+message 1, user image: image/png, ": func(r *bus.Request) {
			r.Messages[0].Content = append(r.Messages[0].Content, llm.Image("image/png", []byte("x")))
		},
	} {
		req := base()
		change(&req)
		on.wantMismatch(on.client.NewSession(nil), req, want, "turn 1, step 1 of", recorded.ID()+".jsonl")
	}
	req := base()
	req.Model, req.Labels = "m", map[string]string{"run": "2"}
	req.Tools[0].Parameters = []byte("{\r\n \"required\": [\"city\"], \"type\": \"object\"}")
	if got := on.ask(on.client.NewSession(nil), req); got.Text() != "found" {
		t.Errorf("after the misses, the same request got %v", got.Failure)
	}
}

func TestIgnoreSkipsDeclaredTextOnBothSides(t *testing.T) {
	from := live(t, llm.OpenAIChat, mock.Say("one"), mock.Say("two"))
	recorded := from.once("It is 09:30 in \"run-1\".")
	from.ask(recorded, bus.Prompt("Now 09:31."))
	dir := from.save(recorded)

	strict := playing(t, dir, "")
	strict.wantMismatch(strict.client.NewSession(nil), bus.Prompt("It is 17:05 in \"run-22\"."))
	on := playing(t, dir, `ignore: ['\d\d:\d\d', '"run-\d+"']`)
	session := on.client.NewSession(nil)
	on.wantText(session, "It is 17:05 in \"run-22\".", "one")
	on.wantMismatch(session, bus.Prompt("Later 17:06."), "turn 2, step 1")
	on.wantText(session, "Now 17:06.", "two")
}

func TestByOrderEachSessionTakesTheNextParentFirst(t *testing.T) {
	from := live(t, llm.OpenAIChat, mock.Say("p1"), mock.Say("c1"), mock.Say("p2"), mock.Say("c2"))
	parent := from.once("q")
	child, err := parent.Fork(from.ctx, bus.ForkOptions{ID: "0-sorts-first"})
	from.Must(err)
	for _, session := range []*bus.Session{child, parent, child} {
		from.ask(session, bus.Prompt("q"))
	}
	on := playing(t, from.save(parent, child), "match: order")
	first, second := on.client.NewSession(nil), on.client.NewSession(nil)
	on.wantText(first, "anything", "p1")
	on.wantText(second, "at", "c1")
	on.wantText(second, "all", "c2")
	on.wantMismatch(second, bus.Prompt("more"), "spent", "2 calls in session 0-sorts-first")
	on.wantText(first, "goes", "p2")
	on.wantMismatch(on.client.NewSession(nil), bus.Prompt("more"), "spent", "2 sessions")
}

func TestLineEndsChangeNeitherTheRepliesNorTheClaims(t *testing.T) {
	from := live(t, llm.OpenAIChat, mock.Say("a\r\nb\n"), mock.Say("second"))
	recorded := from.once("x\r\ny")
	from.ask(recorded, bus.Prompt("z"))
	clean := filepath.Join(from.save(recorded), recorded.ID()+".jsonl")
	file, err := os.ReadFile(clean)
	from.Must(err)
	windows := filepath.Join(t.TempDir(), "session.jsonl")
	from.Must(os.WriteFile(windows, append([]byte("\ufeff"), bytes.ReplaceAll(bytes.TrimSpace(file), []byte("\n"), []byte("\r\n\r\n"))...), 0o600))

	on := newTestBus(t, retrier.Config{})
	stop, session := on.caller(replayRoute(windows, "")), on.client.NewSession(nil)
	on.wantText(session, "x\r\ny", "a\r\nb\n")
	stop()
	on.caller(replayRoute(clean, ""))
	on.wantMismatch(on.client.NewSession(nil), bus.Prompt("x\r\ny"), "spent")
	on.wantText(session, "z", "second")
}

func TestARecordingThatEndsInsideAnAttemptIsNoSuccess(t *testing.T) {
	from := live(t, llm.OpenAIChat, mock.Stall.WithText("half"))
	recorded := from.client.NewSession(nil)
	call, err := recorded.Send(from.ctx, bus.Prompt("hi"))
	from.Must(err)
	from.await(call, bus.Streamed)
	on := playing(t, from.save(recorded), "")
	from.Must(call.Cancel(from.ctx))
	on.wantMismatch(on.client.NewSession(nil), bus.Prompt("hi"), "ends before this attempt's finish")
}

func TestAReplayedCallNeverTurnsLive(t *testing.T) {
	from := live(t, llm.OpenAIChat, mock.ServerError, mock.Success)
	dir := from.save(from.once("hi"))

	on := testBus{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, ctx: from.ctx}
	on.Run(host.Pipeline{}, "assembler") // with no retrier, the call rests after its first attempt
	stop := on.caller(strings.Replace(replayRoute(dir, ""), "recorded:", "main:", 1))
	call, err := on.Client().NewSession(nil).Send(on.ctx, bus.Prompt("hi"))
	on.Must(err)
	on.await(call, bus.Abandoned)
	stop()
	provider := mock.Start(t, mock.Success)
	on.caller(fmt.Sprintf("routes: {main: {dialect: openai-chat, model: m, baseURL: %q}}", provider.URL))
	on.Run(host.Pipeline{Retrier: retrier.Config{SkipWaits: true}}, "retrier")
	if got, _ := call.Wait(on.ctx); got.Failure == nil || got.Failure.Code != llm.CodeReplayMismatch || len(provider.Requests()) > 0 {
		t.Errorf("outcome = %+v after %d provider requests", got, len(provider.Requests()))
	}
}
