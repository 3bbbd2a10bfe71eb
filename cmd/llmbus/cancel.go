package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func cancelCommand() *cli.Command {
	return &cli.Command{Name: "cancel", Usage: "abort a session's current call, or its agent's run", ArgsUsage: "SESSION", Flags: busFlags(), Action: cancel}
}

func cancel(c *cli.Context) error {
	return withSession(c, func(session *bus.Session) error {
		if run, err := session.CurrentRun(c.Context); err == nil {
			return cancelRun(c, run)
		}
		call, err := session.Current(c.Context)
		if errors.Is(err, bus.ErrNoCall) && !errors.Is(err, bus.ErrNoSession) {
			return fmt.Errorf("session %s has no call under way, and no run", session.ID())
		}
		if err == nil {
			err = call.Cancel(c.Context)
		}
		if err != nil {
			return err
		}
		outcome, err := call.Wait(c.Context)
		return showCancelled(c, "call "+outcome.CallID, outcome, err)
	})
}

func cancelRun(c *cli.Context, run *bus.Run) error {
	if err := run.Cancel(c.Context); err != nil {
		return err
	}
	outcome, err := run.Wait(c.Context)
	return showCancelled(c, "run "+console.Line(run.ID(), events.MaxIDLength), outcome, err)
}

func showCancelled(c *cli.Context, what string, outcome bus.Outcome, err error) error {
	switch {
	case outcome.Failure != nil && outcome.Failure.Code == llm.CodeAborted:
		fmt.Fprintf(c.App.Writer, "cancelled %s\n", what)
	case outcome.Session != "":
		fmt.Fprintf(c.App.Writer, "%s had already ended\n", what)
	default:
		return err
	}
	return nil
}
