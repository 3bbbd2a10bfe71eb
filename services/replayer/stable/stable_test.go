package stable_test

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
	"github.com/llmbus/llmbus/services/replayer/stable"
)

type log = iter.Seq2[events.Event, error]

func TestMain(m *testing.M) {
	os.Unsetenv(bustest.RecordVariable)
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// withChildren returns the logs of sessions and of their sub-agents, which outlive the kit.
func withChildren(t *testing.T, kit *bustest.Kit, ids ...string) (logs []log) {
	for _, id := range ids {
		var file bytes.Buffer
		must(0, must(kit.Client.Session(id, nil)).Export(t.Context(), &file))
		logs = append(logs, logOf(file.Bytes()))
		for _, e := range kit.Events(t, id, events.TypeToolCall) {
			if child := e.Data.(*events.ToolCall).Child; child != "" && !strings.Contains(id, "fork") {
				logs = append(logs, withChildren(t, kit, child)...)
			}
		}
	}
	return logs
}

func logOf(file []byte) log {
	return func(yield func(events.Event, error) bool) { events.ReadFile(bytes.NewReader(file))(yield) }
}

func logsOf(files stable.Files) (logs []log) {
	for _, file := range files {
		logs = append(logs, logOf(file))
	}
	return logs
}

func texts(files stable.Files) map[int][]string {
	lines := map[int][]string{}
	for number, file := range files {
		lines[number] = strings.Split(string(file), "\n")
	}
	return lines
}

var signature = regexp.MustCompile(`("replayState"|"id":"rs_).*`)

func unsigned(files stable.Files) stable.Files {
	files = maps.Clone(files)
	for number, file := range files {
		files[number] = signature.ReplaceAll(file, nil)
	}
	return files
}

func wantSame(t *testing.T, what string, got, want stable.Files) {
	t.Helper()
	if diff := cmp.Diff(texts(want), texts(got)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func saved(t *testing.T, logs []log, o stable.Options) string {
	t.Helper()
	dir := t.TempDir()
	must(0, stable.Save(dir, logs, o))
	for _, path := range must(stable.Paths(dir)) {
		if err := events.Verify(events.ReadPath(path)).Err(); err != nil {
			t.Errorf("%v in\n%s", err, must(os.ReadFile(path)))
		}
	}
	return dir
}

// desk has two sub-agents at once, of which the one named ends last, then an approval, and then a fork.
func desk(t *testing.T, last string, options ...bustest.Option) []log {
	kit, ctx, firstDone := bustest.Start(t, options...), t.Context(), make(chan struct{})
	helper := func(name string) bus.Tool {
		look := bus.NewTool("look", "", func(context.Context, struct{}) (string, error) {
			if name == last {
				<-firstDone
			}
			return "found by " + name, nil
		})
		return bus.Agent{Name: name, Tools: []bus.Tool{look}}.AsTool("")
	}
	refund := bus.NewTool("refund", "", func(context.Context, struct{}) (string, error) { return "refunded", nil })
	refund.Approval = true
	agent := bus.Agent{Name: "desk", System: "Be fair.", Parallel: true, Tools: []bus.Tool{helper("billing"), helper("shipping"), refund}}
	session := kit.Session()
	var serving sync.WaitGroup
	working, stop := context.WithCancel(ctx)
	serving.Go(func() { _ = agent.Serve(working, kit.Client) })
	defer serving.Wait()
	defer stop()
	run := must(session.Start(ctx, "desk", bus.Request{Messages: []llm.Message{llm.User(llm.Text("my ticket"))}}))
	release := sync.OnceFunc(func() { close(firstDone) })
	for e, err := range run.Events(ctx) {
		switch must(e, err).Type() {
		case events.TypeToolResult:
			release()
		case events.TypeRunWaiting:
			must(session.Approve(ctx, bus.Decision{By: "finance"}))
		}
	}
	fork := must(session.Fork(ctx, bus.ForkOptions{ID: "fork"}))
	must(fork.Ask(ctx, bus.Request{Messages: []llm.Message{llm.User(llm.Text("and now"))}}))
	logs := withChildren(t, kit, session.ID(), fork.ID())
	if last == "billing" {
		slices.Reverse(logs)
	}
	return logs
}

func deskScript() bustest.Option {
	return bustest.Mock(
		mock.When("and now", mock.Say("Nothing more.")),
		mock.When("refunded", mock.Say("It is refunded.")),
		mock.When("All is well", mock.CallTool("refund", "{}")),
		mock.When("found by", mock.Say("All is well.")),
		mock.When("found by", mock.Say("All is well.")),
		mock.When("look at", mock.CallTool("look", "{}")),
		mock.When("look at", mock.CallTool("look", "{}")),
		mock.ServerError, mock.PartialDisconnect,
		mock.CallTools(mock.ToolCall{Name: "billing", Arguments: `{"task":"look at the bill"}`}, mock.ToolCall{Name: "shipping", Arguments: `{"task":"look at the parcel"}`}),
	)
}

func TestTheSameAnswersGiveTheSameFiles(t *testing.T) {
	for _, dialect := range []llm.Dialect{llm.OpenAIChat, llm.Anthropic, llm.OpenAIResponses, llm.Gemini} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			logs := desk(t, "billing", deskScript(), bustest.Dialect(dialect))
			files := must(stable.Of(logs, stable.Options{}))
			if len(files) != 4 || bytes.Count(files[0], []byte(`"llm/retry"`)) != 2 {
				t.Fatalf("want 4 files, and 2 retries in the first: %v", texts(files))
			}
			again := desk(t, "shipping", deskScript(), bustest.Dialect(dialect))
			wantSame(t, "recorded again, but for signatures", unsigned(must(stable.Of(again, stable.Options{}))), unsigned(files))
			wantSame(t, "recorded over itself", must(stable.Of(again, stable.Options{Previous: files})), files)
			wantSame(t, "made of itself", must(stable.Of(logsOf(files), stable.Options{})), files)
			replayed := desk(t, "shipping", bustest.Recording(saved(t, logs, stable.Options{})))
			wantSame(t, "made of its replay", must(stable.Of(replayed, stable.Options{})), files)
			for _, child := range []int{2, 3} {
				header := must(events.ParseLine(bytes.SplitN(files[child], []byte("\n"), 2)[0])).Data.(*events.Header)
				link := fmt.Sprintf(`"key":%q,"owner":"recorded","child":%q`, header.ParentToolCall, header.ID)
				if header.ParentSession != "session-0" || !bytes.Contains(files[0], []byte(link)) {
					t.Errorf("%+v is not linked to its parent:\n%s", header, files[0])
				}
			}
		})
	}
}

// chats asks each group of prompts in a session of its own, one after another, and returns the logs and the answers.
func chats(t *testing.T, option bustest.Option, sessions ...[]string) (logs []log, answers []string) {
	kit := bustest.Start(t, option)
	for _, prompts := range sessions {
		session := kit.Session()
		for _, prompt := range prompts {
			outcome := must(session.Ask(t.Context(), bus.Request{System: "Be brief.", Messages: []llm.Message{llm.User(llm.Text(prompt))}}))
			answers = append(answers, outcome.Text())
		}
		logs = append(logs, withChildren(t, kit, session.ID())...)
	}
	return logs, answers
}

func says(texts ...string) bustest.Option {
	var steps []mock.Step
	for _, text := range texts {
		steps = append(steps, mock.Say(text))
	}
	return bustest.Mock(steps...)
}

func TestAChangedPromptChangesOnlyItsOwnLines(t *testing.T) {
	t.Parallel()
	logs, _ := chats(t, says("A", "B", "C", "D", "E", "F", "G", "H"), []string{"a", "b", "c"}, []string{"d"}, []string{"e"}, []string{"f", "g"}, []string{"h"})
	before := must(stable.Of(logs, stable.Options{}))
	logs, _ = chats(t, says("a far longer reply", "B", "C", "D", "E", "F", "G", "H"), []string{"other", "b", "c"}, []string{"d"}, []string{"e"}, []string{"f", "g"}, []string{"h"})
	after := texts(must(stable.Of(logs, stable.Options{Previous: before})))
	var changed []events.Type
	for number, lines := range texts(before) {
		for i, line := range lines {
			// A later call's usage counts the changed text too.
			if line != after[number][i] && !strings.Contains(line, `"step":1,"attempt":1`) || i < 6 && line != after[number][i] {
				changed = append(changed, must(events.ParseLine([]byte(line))).Type())
			}
		}
	}
	if want := []events.Type{events.TypeUserMessage, events.TypeChunk, events.TypeMessage}; !slices.Equal(changed, want) {
		t.Errorf("changed lines = %v, want %v", changed, want)
	}

	// Without the first file's session, the last takes its place and the others stay.
	all := maps.Clone(before)
	delete(all, 0)
	fewer := must(stable.Of(logsOf(all), stable.Options{Previous: before}))
	for number := 1; number < 4; number++ {
		if !bytes.Equal(fewer[number], before[number]) || len(fewer) != 4 || fewer[0] == nil {
			t.Errorf("file %d of %v, want it unchanged from\n%s", number, texts(fewer), before[number])
		}
	}
}

func TestEqualRequestsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	sessions := [][]string{{"roll", "again"}, {"roll"}, {"other"}, {"roll"}, {"roll", "again"}}
	logs, want := chats(t, says("6", "1", "5", "x", "4", "6", "2"), sessions...)
	slices.Reverse(logs)
	for _, o := range []stable.Options{{}, {KeepTimes: true}} {
		dir := saved(t, logs, o)
		if _, got := chats(t, bustest.Recording(dir), sessions...); !slices.Equal(got, want) {
			t.Errorf("answers with %+v = %q, want %q", o, got, want)
		}
		if timed := bytes.Contains(must(os.ReadFile(filepath.Join(dir, "session.jsonl"))), []byte(`"time":`)); timed != o.KeepTimes {
			t.Errorf("the file has times: %t, with %+v", timed, o)
		}
	}
	kit := bustest.Start(t, bustest.ByOrder(), bustest.AllowUnspent(), bustest.Recording(saved(t, logs, stable.Options{Matching: replayer.Matching{ByOrder: true}})))
	for _, want := range []string{"6", "5", "x", "4", "6"} {
		if got := kit.Ask(t, "anything").Text(); got != want {
			t.Errorf("by order = %q, want %q", got, want)
		}
	}
}
