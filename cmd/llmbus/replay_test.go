package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/journal"
)

func wantIn(t *testing.T, o *output, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(o.String(), part) {
			t.Errorf("the output lacks %q:\n%s", part, o)
		}
	}
}

// exportBeside saves a session in the folder of the desk's configuration.
func (d desk) exportBeside(session string) (path string) {
	path = filepath.Join(filepath.Dir(d.config), session+".jsonl")
	if err := os.WriteFile(path, []byte(d.spawn("export", session).exits(0).stdout.String()), 0o600); err != nil {
		d.t.Fatal(err)
	}
	return path
}

func TestDemoRetriesReplaysAndLeavesNothingBehind(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Setenv("LLMBUS_CONFIG", "not-read.yaml")
	p := spawn(t, "", "demo").exits(0)
	wantIn(t, &p.stdout, "llm/retry-started", "same 2 attempts")
	if got := p.stdout.String(); strings.Count(got, "   "+demoAnswer+"\n") != 2 || strings.Count(got, "attempt 1 failed: TRANSPORT") != 2 || p.stderr.String() != "" {
		t.Errorf("want the cut and the answer twice, and no complaint:\n%s%s", got, &p.stderr)
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestSuccessiveCallsPlayARecordingOnceUntilItIsRewound(t *testing.T) {
	d := newDesk(t, mock.Say("first"), mock.Say("second"))
	for _, session := range []string{"a", "b"} {
		d.spawn("call", "--session", session, "hi").exits(0)
		d.exportBeside(session)
	}
	if err := os.WriteFile(d.config, []byte("routes:\n  tape: {dialect: replay, recording: .}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"first\n", "second\n"} {
		if p := d.spawn("call", "hi").exits(0); p.stdout.String() != want || strings.Contains(p.stderr.String(), "WARN") {
			t.Errorf("stdout = %q, want %q; stderr:\n%s", &p.stdout, want, &p.stderr)
		}
	}
	wantIn(t, &d.spawn("call", "hi").exits(1).stderr, "REPLAY_MISMATCH", "llmbus rewind tape")
	wantIn(t, &d.spawn("call", "ho").exits(1).stderr, "\n-message 1, user text: hi\n+message 1, user text: ho\n")
	d.spawn("rewind", "another").exits(0)
	d.spawn("call", "hi").exits(1)
	d.spawn("rewind").exits(0)
	wantIn(t, &d.spawn("call", "hi").exits(0).stdout, "first")
}

func TestForkAndReplayCommands(t *testing.T) {
	d := newDesk(t, mock.ServerError, mock.Say("one"), mock.Say("two"))
	d.spawn("call", "--session", "s", "--label", "team=a", "q1").exits(0)
	child := strings.TrimSpace(d.spawn("fork", "s").exits(0).stdout.String())
	d.spawn("call", "--session", child, "q2").exits(0)
	if body := string(d.provider.Requests()[2].Body); !strings.Contains(body, "q1") || !strings.Contains(body, "one") {
		t.Errorf("the child's request lacks its parent's history: %s", body)
	}
	wantIn(t, &d.spawn("fork", "s", "--at", "2").exits(2).stderr, "inside a call", "nearest cut")
	d.spawn("fork", "nobody").exits(2)
	file := d.exportBeside(child)
	d.spawn("verify", file).exits(0)

	wantIn(t, &d.spawn("replay", "llmbus.*.retry", "--since", "1h", "--label", "team=a").exits(0).stdout, "3 events to llmbus-replay.*.*")
	wantIn(t, &d.spawn("replay", "llmbus.s.outcome", "--to", "debug", "--json").exits(0).stdout, `"subject":"debug.*.*"`, `"events":1`)
	wantIn(t, &d.spawn("replay", "s", "--until", "2001-01-01").exits(0).stdout, "0 events")
	other := rig.New(t, journal.Storage{InMemory: true})
	unused := filepath.Join(t.TempDir(), "unused")
	wantIn(t, &spawn(t, "", "replay", file, "--data", unused, "--to-nats", other.Server.URL(), "--speed", "1000").exits(0).stdout, "from sequence 1)")
	if _, err := os.Stat(unused); err == nil {
		t.Error("replaying a file to another server made a data directory")
	}
	for _, args := range [][]string{{"nobody"}, {"missing.jsonl"}, {"s", "--to", "llmbus"}, {"s", "--speed", "-2"}, {"s", "--speed", "NaN"}, {"x.*.retry"}, {filepath.Dir(file)}} {
		d.spawn("replay", args...).exits(2)
	}
	if n := len(d.provider.Requests()); n != 3 {
		t.Errorf("%d provider requests, want 3", n)
	}
}

func TestBadReplayRoutesAreNamedWithTheirLine(t *testing.T) {
	d := newDesk(t)
	if err := os.WriteFile(filepath.Join(filepath.Dir(d.config), "damaged.jsonl"), []byte(`{"type":"session","version":1,"id":"s"}`+"\n\n{\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for lines, want := range map[[2]string]string{
		{"dialect: replay", "recording: missing.jsonl"}:    "missing.jsonl",
		{"dialect: replay", "recording: damaged.jsonl"}:    "damaged.jsonl: line 3",
		{"dialect: replay", "recording: ''"}:               "needs a recording",
		{"dialect: replay", "fallback: [live]"}:            "no fallback",
		{"dialect: replay", "ignore: ['ok', '(']"}:         "missing closing )",
		{"dialect: replay", "ignore: [[a]]"}:               "want a regular expression",
		{"recording: x\n    dialect: replay", "match: by"}: "want request or order",
		{"dialect: anthropic", "recording: x"}:             "dialect: replay",
		{"dialect: anthropic", "fallback: [tape]"}:         "is a replay",
	} {
		text := fmt.Sprintf("routes:\n  live: {dialect: openai-chat, baseURL: %q}\n  r:\n    %s\n    %s\n", d.provider.URL, lines[0], lines[1])
		line := strings.Count(text, "\n")
		if strings.Contains(text, "[tape]") {
			text += "  tape: {dialect: replay, recording: x}\n"
		}
		if err := os.WriteFile(d.config, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		wantIn(t, &d.spawn("call", "--route", "live", "hi").exits(2).stderr, fmt.Sprintf("llmbus.yaml, line %d:", line), want)
	}
}
