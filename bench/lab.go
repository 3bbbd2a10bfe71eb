package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

// lab is a scratch folder with the llmbus binary, and a provider.
type lab struct {
	dir, binary, config string
	provider            *child
}

func newLab(ctx context.Context) (l *lab, err error) {
	// Such a variable could lead the commands, prune and delete among them, to a real bus.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "LLMBUS_") {
			os.Unsetenv(name)
		}
	}
	l = &lab{}
	if l.dir, err = os.MkdirTemp("", "llmbus-bench-"); err != nil {
		return nil, err
	}
	l.binary, l.config = filepath.Join(l.dir, "llmbus"), filepath.Join(l.dir, "llmbus.yaml")
	if _, err = timed(exec.CommandContext(ctx, "go", "build", "-o", l.binary, "github.com/llmbus/llmbus/cmd/llmbus")); err == nil {
		l.provider, err = startRole("provider")
	}
	if err == nil {
		err = os.WriteFile(l.config, []byte(l.configuration(deployment{})), 0o600)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) close() {
	if l.provider != nil {
		l.provider.stop()
	}
	os.RemoveAll(l.dir)
}

// child is a server in another process.
type child struct {
	conn             *nats.Conn // set by withClient
	cmd              *exec.Cmd
	http, nats, data string
	others           []*child // the rest of its deployment, in the order of their starts
}

func (l *lab) startFloor() (*child, error) { return startRole("http://" + l.provider.http) }

func startRole(role string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return start(exec.Command(self, "-role", role))
}

var readyField = regexp.MustCompile(`\b(http|nats)=(?:http://)?(\S+)`)

// start returns once the child has logged that it is ready, and passes on what it logs later.
func start(cmd *exec.Cmd) (*child, error) {
	logs, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c, lines, said := &child{cmd: cmd}, bufio.NewScanner(logs), ""
	for lines.Scan() {
		said += lines.Text() + "\n"
		if !strings.Contains(lines.Text(), "ready") {
			continue
		}
		for _, field := range readyField.FindAllStringSubmatch(lines.Text(), -1) {
			*map[string]*string{"http": &c.http, "nats": &c.nats}[field[1]] = field[2]
		}
		go func() {
			for lines.Scan() {
				if !strings.Contains(lines.Text(), "level=INFO") {
					fmt.Fprintln(os.Stderr, lines.Text())
				}
			}
		}()
		return c, nil
	}
	return nil, fmt.Errorf("%s did not start (%w): %s", cmd.Path, cmd.Wait(), said)
}

func (c *child) baseURL() string { return "http://" + c.http + "/v1" }

// stop returns the CPU time that the child and its others used, and the sum of their peaks of memory.
func (c *child) stop() (total cost) {
	if c.cmd != nil {
		total.peakMB = peakMB(c.cmd.Process.Pid)
		_ = c.cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
		_ = c.cmd.Wait()                          // a role dies of the signal
		total.cpu = c.cmd.ProcessState.UserTime() + c.cmd.ProcessState.SystemTime()
	}
	for _, other := range slices.Backward(c.others) {
		used := other.stop()
		total.cpu, total.peakMB = total.cpu+used.cpu, total.peakMB+used.peakMB
	}
	return total
}

type cost struct {
	wall, cpu time.Duration
	peakMB    int
}

type commandResult struct {
	cost
	stdout string
}

// llmbus runs a command. Its output goes to a file, so that reading a long one does not slow it.
func (l *lab) llmbus(ctx context.Context, stdin string, args ...string) (commandResult, error) {
	out, err := os.Create(filepath.Join(l.dir, "stdout"))
	if err != nil {
		return commandResult{}, err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	cmd := exec.CommandContext(ctx, l.binary, args...)
	cmd.Stdin, cmd.Stdout = strings.NewReader(stdin), out
	used, err := timed(cmd)
	stdout, readErr := os.ReadFile(out.Name())
	return commandResult{used, string(stdout)}, errors.Join(err, readErr)
}

// timed runs a command to its end.
func timed(cmd *exec.Cmd) (cost, error) {
	var said strings.Builder
	cmd.Stderr = &said
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return cost{}, err
	}
	ended, c := make(chan error), cost{}
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				return c, fmt.Errorf("%s: %w: %.500s", strings.Join(cmd.Args, " "), err, said.String())
			}
			c.wall = time.Since(began)
			return c, nil
		case <-time.After(10 * time.Millisecond):
			c.peakMB = max(c.peakMB, peakMB(cmd.Process.Pid))
		}
	}
}

// peakMB is a process's high-water mark on Linux, and 0 elsewhere.
func peakMB(pid int) (mb int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if at := strings.Index(string(status), "VmHWM:"); at >= 0 {
		_, _ = fmt.Sscanf(string(status[at:]), "VmHWM: %d", &mb)
	}
	return mb >> 10
}
