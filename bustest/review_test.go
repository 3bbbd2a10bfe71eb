package bustest_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

// observed is a test that may fail without failing the one that watches it.
type observed struct {
	testing.TB
	failed, skipped bool
	output          strings.Builder
	cleanups        []func()
}

func (o *observed) Cleanup(f func())                { o.cleanups = append(o.cleanups, f) }
func (o *observed) Failed() bool                    { return o.failed }
func (o *observed) Skipped() bool                   { return o.skipped }
func (o *observed) Logf(format string, args ...any) { fmt.Fprintf(&o.output, format+"\n", args...) }

func (o *observed) Errorf(format string, args ...any) {
	o.failed = true
	o.Logf(format, args...)
}

func (o *observed) Fatalf(format string, args ...any) {
	o.Errorf(format, args...)
	runtime.Goexit()
}

func (o *observed) SkipNow() {
	o.skipped = true
	runtime.Goexit()
}

// observe runs test as package testing does: a panic marks it as failed only after its cleanups.
func observe(t testing.TB, test func(testing.TB)) *observed {
	o, done := &observed{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() { o.failed = recover() != nil || o.failed }()
		defer func() {
			for _, cleanup := range slices.Backward(o.cleanups) {
				cleanup()
			}
		}()
		test(o)
	}()
	<-done
	return o
}

func (o *observed) want(failed bool, parts ...string) {
	o.Helper()
	if o.failed != failed {
		o.TB.Errorf("failed = %v, want %v:\n%s", o.failed, failed, &o.output)
	}
	for _, part := range parts {
		if !strings.Contains(o.output.String(), part) {
			o.TB.Errorf("the output lacks %q:\n%s", part, &o.output)
		}
	}
}

// family makes a call in a session and one in its fork.
func family(t testing.TB, kit *bustest.Kit) (answers []string) {
	parent := kit.Session()
	first, _ := parent.Ask(t.Context(), bus.Prompt("parent"))
	child, err := parent.Fork(t.Context(), bus.ForkOptions{})
	if err != nil {
		t.Fatalf("%v", err)
	}
	req := bus.Prompt("child")
	req.Route = "real"
	second, _ := child.Ask(t.Context(), req)
	return []string{first.Text(), second.Text()}
}

// realRoute configures the route to record from.
func realRoute(t *testing.T, steps ...mock.Step) bustest.Option {
	path := filepath.Join(t.TempDir(), "llmbus.yaml")
	text := fmt.Sprintf("routes: {real: {dialect: anthropic, model: m, baseURL: %q, apiKeyEnv: BUSTEST_KEY, retry: {initialDelay: 1ms}}}", mock.Start(t, steps...).URL)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("BUSTEST_KEY", "sk-never-recorded")
	return bustest.Config(path)
}

func record(t *testing.T, path string) {
	t.Helper()
	t.Setenv(bustest.RecordVariable, "1")
	source := realRoute(t, mock.PartialDisconnect, mock.Say("p"), mock.Say("c"))
	observe(t, func(t testing.TB) { family(t, bustest.Start(t, bustest.Recording(path), source)) }).want(false, "recorded")
	t.Setenv(bustest.RecordVariable, "")
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if text, err := fs.ReadFile(os.DirFS(dir), entry.Name()); err == nil {
			files[entry.Name()] = string(text)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestRecordThenReplayAParentAndItsChild(t *testing.T) {
	for name, want := range map[string][]string{"": {"session.1.jsonl", "session.jsonl"}, "x.jsonl": {"x.1.jsonl", "x.jsonl"}} {
		dir := filepath.Join(t.TempDir(), "new")
		path := filepath.Join(dir, name)
		observe(t, func(t testing.TB) { bustest.Start(t, bustest.Recording(path)) }).want(true, "LLMBUS_RECORD=1")
		record(t, path)
		files := contents(t, dir)
		if got := slices.Sorted(maps.Keys(files)); !slices.Equal(got, want) || strings.Contains(fmt.Sprint(files), "sk-never") {
			t.Fatalf("files = %v, want %v without the key", got, want)
		}
		for _, match := range []bustest.Option{bustest.Ignore("unused"), bustest.ByOrder()} {
			if got := family(t, bustest.Start(t, bustest.Recording(path), match)); !slices.Equal(got, []string{"p", "c"}) {
				t.Errorf("answers = %q", got)
			}
		}

		t.Setenv(bustest.RecordVariable, "true")
		observe(t, func(t testing.TB) {
			bustest.Start(t, bustest.Recording(path), bustest.Mock(mock.Success)).Ask(t, "alone")
		}).want(false)
		if files := contents(t, dir); len(files) != 1 || !strings.Contains(files[want[1]], "alone") {
			t.Errorf("after recording one session, the files are %v", slices.Collect(maps.Keys(files)))
		}
		t.Setenv(bustest.RecordVariable, "0")
	}
}

func TestOnlyAWholePassingTestReplacesARecording(t *testing.T) {
	dir := t.TempDir()
	record(t, dir)
	good := contents(t, dir)
	t.Setenv(bustest.RecordVariable, "1")
	run := func(then func(testing.TB, *bustest.Kit), steps ...mock.Step) *observed {
		return observe(t, func(t testing.TB) {
			kit := bustest.Start(t, bustest.Recording(dir), bustest.Mock(steps...))
			if len(steps) > 0 {
				kit.Ask(t, "new")
			}
			then(t, kit)
		})
	}
	run(func(t testing.TB, _ *bustest.Kit) { t.Errorf("wrong") }, mock.Success).want(true, "stays as it was")
	run(func(testing.TB, *bustest.Kit) { panic("bug") }, mock.Success).want(true, "stays as it was")
	run(func(t testing.TB, _ *bustest.Kit) { t.SkipNow() }, mock.Success).want(false)
	run(func(testing.TB, *bustest.Kit) {}).want(true, "made no call")
	run(func(t testing.TB, kit *bustest.Kit) {
		_, _ = kit.Session().Send(t.Context(), bus.Prompt("left running"))
		_, _ = kit.Mock.WaitArrived(t.Context(), 2)
	}, mock.Success, mock.Success.WithGate(make(chan struct{}))).want(true, "still under way")

	keyless := realRoute(t)
	t.Setenv("BUSTEST_KEY", "")
	observe(t, func(t testing.TB) { bustest.Start(t, bustest.Recording(dir), keyless) }).want(true, "cannot record", "BUSTEST_KEY")
	t.Setenv(bustest.RecordVariable, "yes please")
	observe(t, func(t testing.TB) { bustest.Start(t, bustest.Recording(dir), keyless) }).want(true, "want 1 or 0")
	if diff := cmp.Diff(good, contents(t, dir)); diff != "" {
		t.Errorf("the recording changed:\n%s", diff)
	}

	t.Setenv(bustest.RecordVariable, "1")
	if err := os.WriteFile(filepath.Join(dir, "another-test.jsonl"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	run(func(testing.TB, *bustest.Kit) {}).want(true, "another-test.jsonl")

	data := filepath.Join(t.TempDir(), "cases.jsonl")
	if err := os.WriteFile(data, []byte(`{"question":"mine"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	observe(t, func(t testing.TB) { bustest.Start(t, bustest.Recording(data), bustest.Mock(mock.Success)).Ask(t, "hi") }).want(true, "would be lost")
}

func TestAnUnspentScriptFailsTheTest(t *testing.T) {
	dir := t.TempDir()
	record(t, dir)
	ask := func(options ...bustest.Option) *observed {
		return observe(t, func(t testing.TB) { bustest.Start(t, options...).Ask(t, "parent") })
	}
	ask(bustest.Recording(dir)).want(true, "not spent", "turn 2, step 1 of "+filepath.Join(dir, "session.1.jsonl"))
	ask(bustest.Recording(dir), bustest.AllowUnspent()).want(false)
	ask(bustest.Mock(mock.ConnectionRefused, mock.Success, mock.RateLimit)).want(true, "step 3, rate_limit")
}

func TestAFailedTestPrintsItsLogAndTheDiff(t *testing.T) {
	dir := t.TempDir()
	record(t, dir)
	observe(t, func(t testing.TB) {
		kit := bustest.Start(t, bustest.Recording(dir))
		kit.Ask(t, "parent")
		kit.Ask(t, "stranger\x1b[2J")
		t.Errorf("wrong")
	}).want(true, "llm/retry ", "TRANSPORT", "-message 1, user text: parent\n"+`+message 1, user text: stranger\x1b[2J`)
	if passed := observe(t, func(t testing.TB) { family(t, bustest.Start(t, bustest.Recording(dir))) }); passed.output.Len() > 0 {
		t.Errorf("a test that passed printed:\n%s", &passed.output)
	}
}
