package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

const testKeyVariable = "LLMBUS_TEST_PROVIDER_KEY"

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "LLMBUS_") && name != "LLMBUS_SEED" || strings.HasSuffix(name, "_API_KEY") {
			os.Unsetenv(name)
		}
	}
	os.Setenv(testKeyVariable, rig.Key+"\n")
	os.Setenv("LLMBUS_NATS_LISTEN", "127.0.0.1:0")
	os.Setenv("LLMBUS_HTTP", "127.0.0.1:0")
	goleak.VerifyTestMain(m)
}

// output is a stream that a test can wait on.
type output struct {
	mu      sync.Mutex
	text    bytes.Buffer
	changed chan struct{}
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
	return o.text.Write(p)
}

func (o *output) snapshot() (string, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.changed == nil {
		o.changed = make(chan struct{})
	}
	return o.text.String(), o.changed
}

func (o *output) String() string {
	text, _ := o.snapshot()
	return text
}

// process is a command running in the background.
type process struct {
	t              *testing.T
	stdout, stderr output
	interrupt      func()
	done           chan struct{}
	code           int
}

func spawn(t *testing.T, stdin string, args ...string) *process {
	ctx, cancel := context.WithCancel(rig.Context(t))
	p := &process{t: t, interrupt: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.code = run(ctx, append([]string{"llmbus"}, args...), strings.NewReader(stdin), &p.stdout, &p.stderr)
	}()
	t.Cleanup(func() { <-p.done })
	return p
}

// await returns the first match of a pattern in one of the process's streams.
func (p *process) await(o *output, pattern string) []string {
	p.t.Helper()
	for ended := false; ; {
		text, changed := o.snapshot()
		if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
			return match
		} else if ended {
			p.t.Fatalf("ended with %d before %q:\n%s%s", p.code, pattern, &p.stdout, &p.stderr)
		}
		select {
		case <-changed:
		case <-p.done:
			ended = true
		}
	}
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	if <-p.done; p.code != code {
		p.t.Fatalf("exit status %d, want %d:\n%.2000s%.2000s", p.code, code, &p.stdout, &p.stderr)
	}
	return p
}

// workspace is a data directory and a configuration with one route to a mock.
type workspace struct {
	t            *testing.T
	provider     *mock.Server
	data, config string
}

func newWorkspace(t *testing.T, script ...mock.Step) workspace {
	t.Helper()
	d := workspace{t, mock.Start(t, script...), filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "llmbus.yaml")}
	text := fmt.Sprintf("defaultRoute: main\nroutes:\n  main: {dialect: openai-chat, baseURL: %q, apiKeyEnv: %s, model: m, retry: {initialDelay: 1ms}}\n"+
		"  keyless: {dialect: openai-chat, baseURL: %[1]q, apiKeyEnv: LLMBUS_TEST_UNSET}\n", d.provider.URL+"/v1", testKeyVariable)
	if err := os.WriteFile(d.config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return d
}

func (d workspace) pipe(stdin, command string, args ...string) *process {
	return spawn(d.t, stdin, append([]string{command, "--data", d.data, "--config", d.config}, args...)...)
}

func (d workspace) spawn(command string, args ...string) *process {
	return d.pipe("", command, args...)
}

func (d workspace) serve(args ...string) (server *process, url string) {
	d.t.Helper()
	server = d.spawn("serve", args...)
	return server, server.await(&server.stderr, `ready.* nats=(\S+)`)[1]
}

func outcomeOf(p *process) (outcome bus.Outcome) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), &outcome); err != nil {
		p.t.Fatalf("%v in %q", err, &p.stdout)
	}
	return outcome
}

func TestCallPipesOnlyTheWinningAttempt(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.PartialDisconnect.WithText("abandoned abandoned"), mock.Say("kept \x1b[2J"), mock.Say("second"))
	p := d.spawn("call", "hello", "there", "--session", "s1", "--label", "team=a,b").exits(0)
	if got := p.stdout.String(); got != `kept \x1b[2J`+"\n" || !strings.Contains(p.stderr.String(), "attempt 1 failed: TRANSPORT") {
		t.Errorf("stdout %q, stderr %q", got, &p.stderr)
	}
	for range 2 { // the same id joins
		outcome := outcomeOf(d.pipe("\ufefffrom stdin", "call", "--json", "--session", "s1", "--id", "c2", "-").exits(0))
		if outcome.Text() != "second" || outcome.Turn != 2 || outcome.Attempts != 1 || outcome.Usage == nil {
			t.Errorf("outcome = %+v", outcome)
		}
	}
	if sent := d.provider.Requests(); len(sent) != 3 || !bytes.Contains(sent[2].Body, []byte(`"hello there"`)) || !bytes.Contains(sent[2].Body, []byte(`"from stdin"`)) {
		t.Errorf("%d requests, the last %s", len(sent), sent[len(sent)-1].Body)
	}
}

func TestTheKeyIsNowhereButInTheRequest(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.AuthError.WithText("Incorrect API key provided: "+rig.Key), mock.Success)
	server, _ := d.serve()
	failed := d.spawn("call", "--json", "--session", "s", "hi").exits(1)
	passed := d.spawn("call", "--session", "s", "hi").exits(0)
	server.interrupt()
	server.exits(0)
	if outcomeOf(failed).Failure.Code != llm.CodeAuth || d.provider.Requests()[0].Header.Get("Authorization") != "Bearer "+rig.Key {
		t.Fatalf("the key was not put to the test: %s", &failed.stdout)
	}
	for _, p := range []*process{server, failed, passed} {
		if strings.Contains(p.stdout.String()+p.stderr.String(), rig.Key) {
			t.Errorf("the key is in the output: %s%s", &p.stdout, &p.stderr)
		}
	}
	stored := false
	err := filepath.WalkDir(d.data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if stored = stored || bytes.Contains(content, []byte("Incorrect API key")); bytes.Contains(content, []byte(rig.Key)) {
			t.Errorf("the key is in %s", path)
		}
		return err
	})
	if info, _ := os.Stat(d.data); err != nil || !stored || runtime.GOOS != "windows" && info.Mode().Perm() != 0o700 {
		t.Errorf("walk: %v; failure stored: %v; mode %v", err, stored, info.Mode())
	}
}

func TestTailAndCancelJoinARunningCall(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Stall.WithText("so \x1b]0;far"))
	call := d.spawn("call", "--json", "--session", "s", "hi")
	if _, err := d.provider.WaitArrived(rig.Context(t), 1); err != nil {
		t.Fatal(err)
	}
	text, raw := d.spawn("tail", "s"), d.spawn("tail", "--json", "s")
	text.await(&text.stdout, `assistant/chunk .*\\x1b`)
	raw.await(&raw.stdout, `"type":"assistant/chunk"`)
	d.spawn("cancel", "s").exits(0)
	call.await(&call.stdout, `"code":"ABORTED"`)
	// The call's process hosts the server, and stays for as long as others use it.
	d.spawn("cancel", "s").exits(1)
	text.await(&text.stdout, `llm/failed +ABORTED`)
	raw.await(&raw.stdout, `"specversion":"1.0".*"type":"llm/failed"`)
	text.interrupt()
	raw.interrupt()
	call.exits(1)
	if strings.Contains(text.exits(0).stdout.String()+raw.exits(0).stdout.String(), "\x1b") {
		t.Error("an escape code reached the terminal")
	}
}

func TestLookingNeverSpends(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Say("mine"), mock.Say("theirs"))
	server, url := d.serve("--only", "retrier")
	if p := d.spawn("call", "hi").exits(1); !strings.Contains(p.stderr.String(), "caller of namespace llmbus is not running") {
		t.Errorf("with no caller: %s", &p.stderr)
	}
	client, err := bus.Connect(rig.Context(t), url, bus.Options{})
	if err != nil {
		t.Fatal(err)
	}
	session, _ := client.Session("queued", nil)
	req := bus.Prompt("later")
	req.Queue = true
	_, err = session.Send(rig.Context(t), req)
	client.Close()
	if server.interrupt(); err != nil {
		t.Fatal(err)
	}
	server.exits(0)

	d.spawn("call", "another session").exits(0)
	if n := len(d.provider.Requests()); n != 1 {
		t.Fatalf("%d requests: the queued call was made by a command that is not serve", n)
	}
	d.serve()
	tail := d.spawn("tail", "queued")
	tail.await(&tail.stdout, `assistant/message +"theirs"`)
}

func TestBadInputNamesItsCause(t *testing.T) {
	t.Parallel()
	d, held := newWorkspace(t), newWorkspace(t)
	held.serve()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	for _, c := range []struct {
		workspace workspace
		args      string
		want      string
	}{
		{d, "call --route nope hi", `unknown route "nope" (routes: keyless, main)`},
		{d, "call --route keyless hi", "LLMBUS_TEST_UNSET"},
		{d, "call --session a.b hi", `bad session id "a.b"`},
		{d, "call --id a/b hi", `bad call id "a/b"`},
		{d, "call --label x hi", "want key=value"},
		{d, "call", "the prompt is empty"},
		{d, "call hi --jsno", "-jsno"},
		{d, "call hi --route", "needs an argument"},
		{d, "call --namespace A.b hi", "bad namespace"},
		{d, "call --config missing.yaml hi", "missing.yaml"},
		{d, "cancel nobody", "no such session"},
		{d, "cancel a b", "takes one argument"},
		{d, "tail other.*.retry", "bad subject"},
		{d, "serve extra", "takes no argument"},
		{d, "serve --only caler", `unknown service "caler"`},
		{d, "serve --nats-listen " + taken.Addr().String(), "address already in use"},
		{d, "serve --nats-listen 0.0.0.0:0", "LLMBUS_TOKEN"},
		{d, "serve --nats-listen 4222", "want host:port"},
		{held, "serve", "already in use by llmbus process"},
	} {
		args := strings.Fields(c.args)
		if p := c.workspace.spawn(args[0], args[1:]...).exits(2); !strings.Contains(p.stderr.String(), c.want) {
			t.Errorf("%s: stderr %q, want %q", c.args, &p.stderr, c.want)
		}
	}
	for _, args := range []string{"bogus", "mock --sequence triumph", "mock --sequence random --weights x", "help bogus"} {
		spawn(t, "", strings.Fields(args)...).exits(2)
	}
	if p := d.pipe(strings.Repeat("x", llm.MaxRequestBytes+1), "call", "-").exits(2); !strings.Contains(p.stderr.String(), "32 MiB") {
		t.Errorf("stderr = %q", &p.stderr)
	}
	if n := len(d.provider.Requests()); n != 0 {
		t.Errorf("%d requests reached the provider", n)
	}
}

func TestMockCommand(t *testing.T) {
	t.Parallel()
	p, d := spawn(t, "", "mock", "--sequence", "rate_limit,success", "--retry-after", "1ms", "--text", "scripted", "--seed", "7"), newWorkspace(t)
	url := p.await(&p.stdout, `^\{"type":"ready","baseURL":"(.+?)","seed":7\}\n`)[1]
	if err := os.WriteFile(d.config, fmt.Appendf(nil, "routes: {m: {dialect: openai-chat, model: m, baseURL: %q}}", url), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := d.spawn("call", "--", "--not-a-flag").exits(0).stdout.String(); got != "scripted\n" {
		t.Errorf("stdout = %q", got)
	}
	p.await(&p.stdout, `(?s)"type":"request".*"rate_limit".*"type":"request".*"success"`)
}

func TestADataDirectoryKeepsTheUsersOwnFiles(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Say("hi"))
	own := []string{"staging", "host.json", "lock", "sessions/notes.txt"}
	for _, name := range own {
		path := filepath.Join(d.data, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(name), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	d.spawn("call", "hello").exits(0)
	for _, name := range own {
		if text, err := os.ReadFile(filepath.Join(d.data, name)); string(text) != name {
			t.Errorf("%s holds %q, %v", name, text, err)
		}
	}
}
