//go:build unix

package format

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
)

// routes never changes, since private state returns only to the base URL that
// issued it. The mock is reached as that URL's proxy, so its own port does not matter.
const routes = `routes: {main: {dialect: anthropic, baseURL: "http://provider.test", model: m}}`

var program string

func TestMain(m *testing.M) {
	os.Unsetenv(bustest.RecordVariable)
	dir, err := os.MkdirTemp("", "llmbus-format")
	if err != nil {
		panic(err)
	}
	exit := func(code int) {
		os.RemoveAll(dir)
		os.Exit(code)
	}
	program = filepath.Join(dir, "llmbus")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "github.com/llmbus/llmbus/cmd/llmbus")
	build.Env = append(os.Environ(), "GOFLAGS=-buildvcs=false")
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Printf("%v\n%s", err, output)
		exit(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(exit))
}

// site is a data directory and a provider.
type site struct {
	t        *testing.T
	ctx      context.Context
	data     string
	env      []string
	provider *mock.Server
}

func newSite(t *testing.T, provider mock.Config) *site {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	s := &site{t: t, ctx: ctx, data: t.TempDir(), provider: mock.StartConfig(t, provider)}
	config := filepath.Join(t.TempDir(), "llmbus.yaml")
	s.must(os.WriteFile(config, []byte(routes), 0o600))
	s.env = []string{"LLMBUS_DATA=" + s.data, "LLMBUS_CONFIG=" + config, "HTTP_PROXY=" + s.provider.URL, "LLMBUS_NATS_LISTEN=127.0.0.1:0", "LLMBUS_HTTP=127.0.0.1:0"}
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, program, args...)
	cmd.Env = s.env
	return cmd
}

// run returns what a command prints, and fails the test unless it exits with that status.
func (s *site) run(status int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs strings.Builder
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		s.t.Fatalf("llmbus %v: %v, want status %d\n%.2000s%s", args, err, status, &out, &errs)
	}
	return out.String(), errs.String()
}

// serve returns once it is ready, with its NATS URL.
func (s *site) serve() (url string, stop func()) {
	s.t.Helper()
	cmd := s.command("serve")
	log, err := cmd.StderrPipe()
	s.must(err)
	s.must(cmd.Start())
	lines := bufio.NewReader(log)
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		rest, _ := io.ReadAll(lines)
		if err := cmd.Wait(); err != nil {
			s.t.Errorf("serve: %v\n%s", err, rest)
		}
	})
	s.t.Cleanup(stop)
	for {
		line, err := lines.ReadString('\n')
		if ready := regexp.MustCompile(`ready.* nats=(\S+)`).FindStringSubmatch(line); ready != nil {
			return ready[1], stop
		}
		s.t.Log(line)
		s.must(err)
	}
}

func (s *site) wantIn(what, text string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.t.Errorf("%s lacks %q:\n%.2000s", what, part, text)
		}
	}
}
