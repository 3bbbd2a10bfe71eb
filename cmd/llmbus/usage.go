package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

// errReported ends a command with status 1 after it has said what failed.
var errReported = errors.New("failed")

// usageError is bad usage, configuration or input: status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func onUsageError(c *cli.Context, err error, _ bool) error {
	return usagef("%w: see `%s --help`", err, c.Command.HelpName)
}

func exitCode(err error) int {
	_, misused := errors.AsType[usageError](err)
	_, noHelpTopic := errors.AsType[cli.ExitCoder](err)
	failure, failed := errors.AsType[*llm.Failure](err)
	misconfigured := failed && (failure.Code == llm.CodeNoRoute || failure.Code == llm.CodeMissingCredential)
	if misused || noHelpTopic || misconfigured || errors.Is(err, bus.ErrInvalid) || errors.Is(err, bus.ErrNoSession) {
		return 2
	}
	return 1
}
