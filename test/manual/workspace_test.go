//go:build unix

package manual

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/mock"
)

const (
	natsAddress = "127.0.0.1:4222"
	httpAddress = "127.0.0.1:4280"
	mockAddress = "127.0.0.1:8000"
)

var (
	anyAddress = regexp.MustCompile(`(localhost|127\.0\.0\.1):[1-9]\d*|\w+://[\w.-]+(:\d+)?`)
	// namedFile is how a configuration says, on its first line, what the page's commands call it.
	namedFile = regexp.MustCompile(`^# (\S+\.yaml)\n`)
)

// workspace is a reader's shell: an empty folder, a data directory with a session s1, and a route that leads to a mock.
type workspace struct {
	t   *testing.T
	dir string
	env []string
	// actual maps the addresses in the manual to those of this test's own listeners.
	actual    map[string]string
	stopServe func()
}

func newWorkspace(t *testing.T, p page) *workspace {
	d := &workspace{t: t, dir: t.TempDir()}
	provider := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true})
	d.actual = map[string]string{"localhost:4318": strings.TrimPrefix(provider.URL, "http://")} // a collector that gets no span
	d.env = []string{
		"PATH=" + programs + ":" + os.Getenv("PATH"), "HOME=" + d.dir, "LLMBUS_DATA=" + filepath.Join(d.dir, "data"),
		"LLMBUS_CONFIG=" + filepath.Join(d.dir, "llmbus.yaml"), "LLMBUS_NATS_LISTEN=127.0.0.1:0", "LLMBUS_HTTP=127.0.0.1:0",
	}
	write(filepath.Join(d.dir, "llmbus.yaml"), fmt.Sprintf("routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", provider.URL))
	for _, block := range p.blocks("yaml") {
		if name := namedFile.FindStringSubmatch(block); name != nil {
			write(filepath.Join(d.dir, name[1]), block)
		}
	}
	d.run(`llmbus call --session s1 "Why is the sky blue?"`)
	return d
}

func write(path, text string) {
	must(0, os.MkdirAll(filepath.Dir(path), 0o755))
	must(0, os.WriteFile(path, []byte(text), 0o600))
}

// shell prepares a command with this test's addresses in it, and refuses one that names any other.
func (d *workspace) shell(line string) *exec.Cmd {
	d.t.Helper()
	line = anyAddress.ReplaceAllStringFunc(line, func(address string) string {
		for written, actual := range d.actual {
			if scheme, ok := strings.CutSuffix(address, written); ok {
				return scheme + actual
			}
		}
		d.t.Fatalf("%s\nnames %s, where this test has no listener", line, address)
		return ""
	})
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	d.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "bash", "-e", "-o", "pipefail", "-c", line)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = d.dir, d.env, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (d *workspace) run(line string) string {
	d.t.Helper()
	output, err := d.shell(line).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%s\n%v:\n%s", line, err, output)
	}
	return string(output)
}

// start runs a command that does not end by itself, and returns once it has printed a line that matches.
func (d *workspace) start(line, pattern string) (match []string, stop func()) {
	d.t.Helper()
	cmd := d.shell(line)
	output := must(cmd.StdoutPipe())
	cmd.Stderr = cmd.Stdout
	must(0, cmd.Start())
	stop = func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) // it may have ended
			_ = cmd.Wait()
		}
	}
	d.t.Cleanup(stop)
	var printed []string
	for lines := bufio.NewScanner(output); lines.Scan(); printed = append(printed, lines.Text()) {
		if match = regexp.MustCompile(pattern).FindStringSubmatch(lines.Text()); match != nil {
			return match, stop
		}
	}
	d.t.Fatalf("%s\nended without printing %q:\n%s", line, pattern, strings.Join(printed, "\n"))
	return nil, nil
}

// serve replaces the running serve, if there is one.
func (d *workspace) serve(line string) {
	d.t.Helper()
	if d.stopServe != nil {
		d.stopServe()
	}
	var ready []string
	ready, d.stopServe = d.start(line, `msg=ready http=http://(\S+) nats=nats://(\S+)`)
	d.actual[httpAddress], d.actual[natsAddress], d.actual["localhost:4333"] = ready[1], ready[2], ready[2]
	d.env = append(d.env, "NATS_URL="+ready[2])
}
