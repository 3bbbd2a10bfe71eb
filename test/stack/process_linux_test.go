package stack

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// process is one container's command, which can be run again and again on the same files and ports.
type process struct {
	t             *testing.T
	name, service string
	argv, env     []string
	healthCheck   []string
	log           string // the file that gets its output
	volume        string // the folder that stands in for its named volume

	mu       sync.Mutex
	cmd      *exec.Cmd
	exited   chan struct{}
	expected bool // whether an exit would be our doing
}

func (p *process) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = p.env
	// The kernel ends the process even if this test is killed or times out.
	// In a group of its own, it is not hung up on while paused if the test's shell exits.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (p *process) note(what string) {
	out := must(os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	defer out.Close()
	fmt.Fprintf(out, "--- %s %s\n", time.Now().UTC().Format(time.RFC3339Nano), what)
}

// start runs the command. Like a restart policy, it runs a service again that found no server to connect to.
func (p *process) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	exited := make(chan struct{})
	p.exited, p.expected = exited, false
	p.spawn()
	go func() {
		defer close(exited)
		for p.again(p.cmd.Wait()) {
		}
	}()
}

func (p *process) spawn() {
	p.note("start")
	out := must(os.OpenFile(p.log, os.O_APPEND|os.O_WRONLY, 0))
	defer out.Close()
	p.cmd = p.command(p.argv...)
	p.cmd.Stdout, p.cmd.Stderr = out, out
	if err := p.cmd.Start(); err != nil {
		panic(err)
	}
}

func (p *process) again(exit error) bool {
	text := strings.TrimSpace(p.output())
	unconnected := strings.HasPrefix(text[strings.LastIndexByte(text, '\n')+1:], "llmbus: connect to NATS")
	if unconnected {
		time.Sleep(500 * time.Millisecond)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.expected:
		return false
	case !unconnected:
		p.t.Errorf("%s exited by itself (%v):\n%s", p.name, exit, text[max(0, len(text)-1000):])
		return false
	}
	p.spawn()
	return true
}

// signal returns a channel that is closed once the process has exited.
func (p *process) signal(s syscall.Signal) <-chan struct{} {
	p.note(s.String())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expected = p.expected || s == syscall.SIGKILL || s == syscall.SIGTERM
	_ = p.cmd.Process.Signal(s) // it may have exited, which start reports
	return p.exited
}

func (p *process) kill() { <-p.signal(syscall.SIGKILL) }

// terminate stops the process as `docker stop` does, and holds it to a clean exit within the grace period.
func (p *process) terminate(grace time.Duration) {
	select {
	case <-p.signal(syscall.SIGTERM):
		if state := p.cmd.ProcessState; !state.Success() {
			p.t.Errorf("%s after SIGTERM: %v", p.name, state)
		}
	case <-time.After(grace):
		p.t.Errorf("%s was still running %s after SIGTERM", p.name, grace)
		<-p.signal(syscall.SIGQUIT) // its goroutines go to the log
	}
}

func (p *process) output() string { return string(must(os.ReadFile(p.log))) }

// eventually polls until try succeeds, and fails the test with its last error if that takes too long.
func eventually(t *testing.T, what string, try func() error) bool {
	t.Helper()
	for start := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		err := try()
		if err == nil {
			return true
		}
		if waited := time.Since(start); waited > 90*time.Second || waited > 15*time.Second && t.Failed() {
			t.Errorf("%s: %v", what, err)
			return false
		}
	}
}
