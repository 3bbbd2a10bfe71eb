package bustest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

// askAll sends each prompt in a session of its own, all at once, and returns how many requests the mock got.
func askAll(t *testing.T, mode, dir string, prompts []string, then func(testing.TB)) (run *observed, bought int) {
	t.Setenv(bustest.RecordVariable, mode)
	script := []mock.Step{mock.When("one", mock.PartialDisconnect)}
	for _, prompt := range prompts {
		script = append(script, mock.When(prompt, mock.Say("re: "+prompt)))
	}
	run = observe(t, func(t testing.TB) {
		kit := bustest.Start(t, bustest.Recording(dir), bustest.Mock(script...))
		var asking sync.WaitGroup
		for _, prompt := range prompts {
			asking.Go(func() {
				if got, err := kit.Session().Ask(t.Context(), bus.Prompt(prompt)); err != nil || got.Text() != "re: "+prompt {
					t.Errorf("%s: %q, %v", prompt, got.Text(), err)
				}
			})
		}
		asking.Wait()
		if kit.Mock != nil {
			bought = len(kit.Mock.Requests())
		}
		then(t)
	})
	return run, bought
}

func changedFiles(before, after map[string]string) (names []string) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))))) {
		if before[name] != after[name] {
			names = append(names, name)
		}
	}
	return names
}

func TestOnlyWhatIsMissingIsBought(t *testing.T) {
	dir, prompts, pass := t.TempDir(), []string{"one", "two", "three", "four", "five", "six"}, func(testing.TB) {}
	if err := os.WriteFile(filepath.Join(dir, "notes.txt"), []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	record := func(mode string, wantBought int, says string, wantChanged int) {
		t.Helper()
		before := contents(t, dir)
		run, bought := askAll(t, mode, dir, prompts, pass)
		run.want(false, says)
		if changed := changedFiles(before, contents(t, dir)); bought != wantBought || len(changed) != wantChanged {
			t.Errorf("%s made %d requests and changed %v, want %d and %d files", mode, bought, changed, wantBought, wantChanged)
		}
	}
	record("missing", 7, "6 new calls", 6)
	record("1", 7, "6 new calls", 0)
	record("missing", 0, "0 new calls, 6 kept, 0 dropped", 0)

	prompts[2] = "drei"
	good := contents(t, dir)
	run, _ := askAll(t, "missing", dir, prompts[:3], func(t testing.TB) { t.Errorf("wrong") })
	run.want(true, "stays as it was")
	if diff := cmp.Diff(good, contents(t, dir)); diff != "" {
		t.Errorf("a failed test changed the recording:\n%s", diff)
	}
	record("missing", 0, "0 new calls, 6 kept, 1 dropped", 1) // the failed run has bought it
	prompts = prompts[:4]
	record("missing", 0, "4 kept, 2 dropped", 3) // one of the two was session.jsonl, which another replaces
	record("", 0, "", 0)
	if files := contents(t, dir); len(files) != 5 || files["notes.txt"] != "mine" {
		t.Errorf("files = %v", slices.Collect(maps.Keys(files)))
	}
}

func TestAMissingKeyIsNeededOnlyToBuyAndIsNeverRecorded(t *testing.T) {
	dir := t.TempDir()
	record(t, dir)
	good, keyless := contents(t, dir), realRoute(t)
	t.Setenv("BUSTEST_KEY", "")
	t.Setenv(bustest.RecordVariable, "missing")
	observe(t, func(t testing.TB) { family(t, bustest.Start(t, bustest.Recording(dir), keyless)) }).want(false, "2 kept")
	observe(t, func(t testing.TB) { bustest.Start(t, bustest.Recording(dir), keyless).Ask(t, "new") }).want(true, "not recorded", "BUSTEST_KEY")
	if diff := cmp.Diff(good, contents(t, dir)); diff != "" {
		t.Errorf("the recording changed:\n%s", diff)
	}
}

func TestAnUndeclaredTimestampIsNamedWithItsFix(t *testing.T) {
	path := bustest.Recording(t.TempDir())
	ask := func(at time.Time, options ...bustest.Option) *observed {
		return observe(t, func(t testing.TB) {
			if got := bustest.Start(t, append(options, path)...).Ask(t, "It is "+at.Format(time.RFC3339Nano)+" here."); got.Failure != nil {
				t.Errorf("%v", got.Failure)
			}
		})
	}
	t.Setenv(bustest.RecordVariable, "1")
	first := ask(time.Now(), bustest.Mock(mock.Success))
	first.want(false, "the current time", "message 1, user text")
	fix := bustest.Ignore(regexp.MustCompile("Ignore\\(`(.*)`\\)").FindStringSubmatch(first.output.String())[1])
	if again := ask(time.Now(), bustest.Mock(mock.Success), fix); strings.Contains(again.output.String(), "warning") {
		t.Errorf("it still warns:\n%s", &again.output)
	}
	t.Setenv(bustest.RecordVariable, "")
	ask(time.Now().AddDate(0, 1, 1), fix).want(false)
}

func TestARedactedRecordingReplaysForTheRealTextWithoutItsTools(t *testing.T) {
	const address = "ann.lee@example.org"
	dir, ran := t.TempDir(), 0
	type mail struct {
		To string `json:"to"`
	}
	send := bus.NewTool("send", "", func(_ context.Context, m mail) (string, error) {
		if ran++; ran == 1 {
			return "", errors.New("no answer from " + m.To)
		}
		return "sent to " + m.To, nil
	})
	clerk := bus.Agent{Name: "clerk", Tools: []bus.Tool{send}}
	agent := bus.Agent{Tools: []bus.Tool{clerk.AsTool("")}}
	run := func(mode, system string, options ...bustest.Option) (text string, o *observed) {
		t.Setenv(bustest.RecordVariable, mode)
		o = observe(t, func(t testing.TB) {
			kit := bustest.Start(t, append(options, bustest.Recording(dir), bustest.Redact(`[\w.]+@example\.org=>someone`), bustest.RecordedTools())...)
			clerk.System = system
			agent.Tools[0] = clerk.AsTool("")
			outcome, _ := agent.Run(t.Context(), kit.Session(), bus.Prompt("Write to "+address))
			text = outcome.Text()
		})
		return text, o
	}
	call := mock.CallTool("send", fmt.Sprintf(`{"to":%q}`, address))
	_, o := run("1", "", bustest.Mock(mock.CallTool("clerk", `{"task":"mail `+address+`"}`), call, call, mock.Say("sent"), mock.Say("I wrote to "+address)))
	o.want(false, `rule 1 put "someone"`)
	if files := fmt.Sprint(contents(t, dir)); ran != 2 || strings.Contains(files, "ann.") || strings.Contains(files, "example.org") {
		t.Fatalf("the tool ran %d times, and the files are %s", ran, files)
	}
	text, o := run("", "")
	if o.want(false); text != "I wrote to someone" {
		t.Errorf("answer = %q", text)
	}
	// With a new prompt, the model asks for something else.
	_, o = run("missing", "Be brief.", bustest.Mock(mock.CallTool("send", `{"to":"the boss"}`), mock.Say("sent")))
	o.want(true, "no tool call in", `-      "to": "someone"`, `+      "to": "the boss"`, "stays as it was")
	_, o = run("missing", "Be quick.", bustest.Mock(call, call, call, mock.Say("sent")))
	if o.want(true, "more often"); ran != 2 {
		t.Errorf("the tool ran %d times, want only the 2 of the recording", ran)
	}
}

func TestSpeedKeepsThePaceOfARecordingThatHasTimes(t *testing.T) {
	const pause = 150 * time.Millisecond
	timed, untimed := t.TempDir(), t.TempDir()
	t.Setenv(bustest.RecordVariable, "1")
	record := func(options ...bustest.Option) {
		observe(t, func(t testing.TB) { bustest.Start(t, options...).Ask(t, "hi") }).want(false)
	}
	record(bustest.Recording(timed), bustest.Speed(1), bustest.Mock(mock.Say("late").WithDelay(pause)))
	record(bustest.Recording(untimed), bustest.Mock(mock.Success))
	t.Setenv(bustest.RecordVariable, "")
	kit, began := bustest.Start(t, bustest.Recording(timed), bustest.Speed(0.5)), time.Now()
	if got := kit.Ask(t, "hi"); got.Text() != "late" || time.Since(began) < 2*pause-10*time.Millisecond {
		t.Errorf("%q came after %v", got.Text(), time.Since(began))
	}
	observe(t, func(t testing.TB) { bustest.Start(t, bustest.Recording(untimed), bustest.Speed(1)) }).want(true, "has no times")
}

func TestAFailedRunKeepsItsAnswersButNotItsFailures(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(bustest.RecordVariable, "missing")
	run := func(want string, steps ...mock.Step) *observed {
		return observe(t, func(t testing.TB) {
			kit, got := bustest.Start(t, bustest.Recording(dir), bustest.Mock(steps...)), ""
			for range want {
				got += kit.Ask(t, "next").Text()
			}
			if got != want {
				t.Errorf("got %q", got)
			}
		})
	}
	run("a", mock.Say("a")).want(false)
	run("abcd", mock.Say("b"), mock.AuthError, mock.AuthError).want(true, "1 new answer is kept")
	run("abcd", mock.Say("c"), mock.AuthError).want(true, `got "abc"`)
	run("abcd", mock.Say("d")).want(false, "1 new call, 3 kept")
	if entries, _ := os.ReadDir(dir); len(entries) != 4 {
		t.Errorf("the folder holds %v, want just four sessions", entries)
	}
}

func TestRecordingAgainNeitherRestoresNorKeepsARedactedSignature(t *testing.T) {
	t.Setenv(bustest.RecordVariable, "1")
	dir := t.TempDir()
	for _, rules := range [][]string{nil, {"Ann=>someone"}, nil} {
		var signature string
		observe(t, func(t testing.TB) {
			kit := bustest.Start(t, bustest.Recording(dir), bustest.Dialect(llm.Anthropic), bustest.Redact(rules...), bustest.Mock(mock.Say("hi").WithReasoning("hm")))
			kit.Ask(t, "hi")
			signature = kit.Mock.Requests()[0].Private
		}).want(false)
		files := fmt.Sprint(contents(t, dir))
		if redacted := rules != nil; strings.Contains(files, ":removed") != redacted || strings.Contains(files, signature) == redacted {
			t.Errorf("with the rules %q, the files are %s", rules, files)
		}
	}
}
