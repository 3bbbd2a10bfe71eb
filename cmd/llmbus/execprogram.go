package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
)

// The statuses that a shell gives.
const (
	statusNotExecutable exitStatus = 126
	statusNotFound      exitStatus = 127
	statusSignal        exitStatus = 128 // plus the signal's number
)

// program is the command that exec runs. It has llmbus's own stdin, stdout and stderr, and so its terminal.
type program struct {
	*exec.Cmd
	signals chan os.Signal
}

// newProgram takes the process's signals from now until releaseSignals.
func newProgram(c *cli.Context) program {
	p := program{Cmd: exec.Command(c.Args().First(), c.Args().Tail()...), signals: make(chan os.Signal, len(passedSignals))}
	p.Stdin, p.Stdout, p.Stderr = c.App.Reader, c.App.Writer, c.App.ErrWriter
	for _, s := range passedSignals {
		if !signal.Ignored(s) { // as under nohup, which holds for the program too
			signal.Notify(p.signals, s)
		}
	}
	// main ignores SIGPIPE, and a program would inherit that. One that is caught is back to its default in the program.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return p
}

func (p program) releaseSignals() { signal.Stop(p.signals) }

// Start does not start a program that was interrupted meanwhile.
func (p program) Start() error {
	select {
	case s := <-p.signals:
		return statusSignal + exitStatus(s.(syscall.Signal))
	default:
		return p.Cmd.Start()
	}
}

func (p program) notStarted(err error) error {
	if errors.Is(err, errReported) {
		return err
	}
	fmt.Fprintln(p.Stderr, "llmbus:", console.Text(err.Error()))
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return statusNotFound
	}
	return statusNotExecutable
}

// wait passes signals on until the program ends. It was interrupted if any asked it to stop, whatever its status.
func (p program) wait() (status exitStatus, interrupted bool) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = p.Wait() // its state says more
	}()
	for {
		select {
		case s := <-p.signals:
			interrupted = interrupted || asksToStop(s)
			if !cameFromTerminal(s) {
				_ = p.Process.Signal(s) // it may just have ended
			}
		case <-ended:
			if state, ok := p.ProcessState.Sys().(syscall.WaitStatus); ok && state.Signaled() {
				return statusSignal + exitStatus(state.Signal()), true
			}
			return exitStatus(p.ProcessState.ExitCode()), interrupted || len(p.signals) > 0
		}
	}
}
