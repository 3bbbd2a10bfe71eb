package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
)

func wantIn(t *testing.T, o *output, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(o.String(), part) {
			t.Errorf("the output lacks %q:\n%s", part, o)
		}
	}
}

// exportBeside saves a session in the folder of the workspace's configuration.
func (d workspace) exportBeside(session string) (path string) {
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
	d := newWorkspace(t, mock.Say("first"), mock.Say("second"))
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
	miss := &d.spawn("call", "ho").exits(1).stderr
	if wantIn(t, miss, "\n-message 1, user text: hi\n+message 1, user text: ho\n"); strings.Count(miss.String(), "+++ live") != 1 {
		t.Errorf("want the diff once:\n%s", miss)
	}
	wantIn(t, &d.spawn("rewind", "another").exits(0).stdout, "nothing to rewind")
	d.spawn("call", "hi").exits(1)
	wantIn(t, &d.spawn("rewind").exits(0).stdout, "rewound tape\n")
	wantIn(t, &d.spawn("call", "hi").exits(0).stdout, "first")
}

func TestACallMeantForARecordingNeverReachesTheProviderOfARunningServe(t *testing.T) {
	d := newWorkspace(t, mock.Success, mock.Success)
	server, _ := d.serve()
	defer server.interrupt()
	if said := d.spawn("call", "--session", "s", "hi").exits(0).stderr.String(); said != "" {
		t.Errorf("a call with serve's own file said %q", said)
	}
	d.exportBeside("s")
	call := func(route string, args ...string) *process {
		other := d
		other.config = filepath.Join(filepath.Dir(d.config), "other.yaml")
		if err := os.WriteFile(other.config, []byte("routes: {"+route+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		return other.spawn("call", append(args, "hi")...)
	}
	wantIn(t, &call("tape: {dialect: replay, recording: s.jsonl}").exits(2).stderr, "would not replay route tape")
	wantIn(t, &call("main: {dialect: replay, recording: s.jsonl}", "--route", "main").exits(2).stderr, "would not replay route main")
	wantIn(t, &call(fmt.Sprintf("mine: {dialect: anthropic, baseURL: %q}", d.provider.URL)).exits(0).stderr, "not with route mine")
	if n := len(d.provider.Requests()); n != 2 {
		t.Errorf("%d provider requests, want 2", n)
	}
}

func TestDeleteErasesReplayedCopiesOfThatSessionAlone(t *testing.T) {
	d := newWorkspace(t, mock.Success, mock.Success)
	server, url := d.serve()
	defer server.interrupt()
	for _, session := range []string{"gone", "kept"} {
		d.pipe(strings.Repeat("long ", 300_000), "call", "--session", session, "-").exits(0)
		d.spawn("replay", session).exits(0)
		d.spawn("replay", session, "--to", "debug.today").exits(0)
	}
	d.spawn("replay", d.exportBeside("gone"), "--nats", url, "--to-nats", url, "--namespace", "other").exits(0)
	d.spawn("delete", "gone").exits(0)

	nc, err := natsconn.Dial(url)
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	js, _ := jetstream.New(nc)
	for subject, want := range map[string]bool{
		"llmbus-replay.gone.*": false, "debug.today.gone.*": false,
		"llmbus-replay.kept.*": true, "debug.today.kept.*": true, "other-replay.gone.*": true,
	} {
		name, _ := js.StreamNameBySubject(t.Context(), subject)
		stream, err := js.Stream(t.Context(), name)
		if err != nil {
			t.Fatal(subject, err)
		}
		if _, err := stream.GetLastMsgForSubject(t.Context(), subject); (err == nil) != want {
			t.Errorf("the last message on %s: %v, want one: %v", subject, err, want)
		}
	}
	store, err := js.ObjectStore(t.Context(), "llmbus-replay_objects")
	if err != nil {
		t.Fatal(err)
	}
	if objects, err := store.List(t.Context()); err != nil || len(objects) != 1 || !strings.HasPrefix(objects[0].Name, "kept/") {
		t.Errorf("replayed objects = %v (%v), want the one of kept", objects, err)
	}
}

func TestAFlagBeforeTheCommandIsToldWhereToGo(t *testing.T) {
	wantIn(t, &spawn(t, "", "--data", t.TempDir(), "sessions").exits(2).stderr, "flags go after the command")
}

func TestForkAndReplayCommands(t *testing.T) {
	d := newWorkspace(t, mock.ServerError, mock.Say("one"), mock.Say("two"))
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
	other := rig.New(t, topology.Storage{InMemory: true})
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
	d := newWorkspace(t)
	if err := os.WriteFile(filepath.Join(filepath.Dir(d.config), "damaged.jsonl"), []byte(`{"type":"session","version":1,"id":"s"}`+"\n\n{\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for lines, want := range map[[2]string]string{
		{"dialect: replay", "recording: missing.jsonl"}:    "missing.jsonl",
		{"dialect: replay", "recording: damaged.jsonl"}:    "damaged.jsonl: line 3",
		{"dialect: replay", "recording: ''"}:               "needs a recording",
		{"dialect: replay", "fallback: [live]"}:            "no fallback",
		{"dialect: replay", "ignore: ['ok', '(']"}:         "missing closing )",
		{"dialect: replay", "ignore: [[a]]"}:               "put a pattern in single quotes",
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
