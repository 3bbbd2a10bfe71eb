package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

// errReported ends a command with status 1 after it has said what failed.
var errReported = errors.New("failed")

// usage marks an error as bad usage, configuration or input: status 2.
func usage(err error) error { return input.Invalid(err) }

func usagef(format string, args ...any) error { return usage(fmt.Errorf(format, args...)) }

func onUsageError(c *cli.Context, err error, _ bool) error {
	return usagef("%w: see `%s --help`", err, c.Command.HelpName)
}

// exitStatus ends a command with the status of a program that it ran.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func (exitStatus) Is(target error) bool { return target == errReported }

func exitCode(err error) int {
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	_, noHelpTopic := errors.AsType[cli.ExitCoder](err)
	failure, failed := errors.AsType[*llm.Failure](err)
	misconfigured := failed && (failure.Code == llm.CodeNoRoute || failure.Code == llm.CodeMissingCredential)
	if noHelpTopic || misconfigured || errors.Is(err, bus.ErrInvalid) || errors.Is(err, bus.ErrNoSession) {
		return 2
	}
	return 1
}
