//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/mock"
)

func TestExecPassesStdinSignalsAndTheStatusThrough(t *testing.T) {
	t.Parallel()
	provider, dir := mock.Start(t, mock.Say("one"), mock.Say("two"), mock.AuthError), filepath.Join(t.TempDir(), "recording")
	// A process of its own, since a signal is for a whole process. With no file, the SDKs' variables give the route.
	command := func(script string, flags ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], append(append([]string{asProgram, "llmbus", "exec", "--recording", dir}, flags...), "--", "sh", "-c", script, os.Args[0])...)
		cmd.Env = append(os.Environ(), "OPENAI_API_KEY=k", "OPENAI_BASE_URL="+provider.URL)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal of whoever runs the test
		return cmd
	}
	const call = `"$0" ` + asProgram + ` llmbus call -`
	cmd := command(call, "--record", "all")
	cmd.Stdin = strings.NewReader("from stdin")
	if out, err := cmd.Output(); err != nil || string(out) != "one\n" {
		t.Fatalf("%q, %v", out, err)
	}
	good := readFolder(t, dir)

	cmd = command(`trap 'echo stopping; exit 0' INT; echo other | `+call+`; while :; do sleep 0.05; done`, "--record", "missing")
	pipe, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewReader(pipe)
	answer, _ := lines.ReadString('\n')
	_ = cmd.Process.Signal(os.Interrupt)
	last, _ := lines.ReadString('\n')
	if err := cmd.Wait(); err != nil || answer+last != "two\nstopping\n" || !cmp.Equal(good, readFolder(t, dir)) {
		t.Errorf("an interrupted run said %q, ended with %v, and must leave the recording alone", answer+last, err)
	}

	out, err := command(`echo again | `+call+`; exit 0`, "--record", "all").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "refused the key") || !cmp.Equal(good, readFolder(t, dir)) {
		t.Errorf("a run with a bad key said %q, ended with %v, and must leave the recording alone", out, err)
	}

	for script, want := range map[string]int{"exit 7": 7, "kill -PIPE $$": 128 + int(syscall.SIGPIPE)} {
		if cmd := command(script); cmd.Run() == nil || cmd.ProcessState.ExitCode() != want {
			t.Errorf("%s: %v, want status %d", script, cmd.ProcessState, want)
		}
	}
	spawn(t, "", "exec", "--recording", dir, "--", "no-such-program").exits(127)
	spawn(t, "", "exec", "--recording", dir, "--", dir).exits(126)
}
