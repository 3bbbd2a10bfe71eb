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
		switch {
		case outcome.Failure != nil && outcome.Failure.Code == llm.CodeAborted:
			fmt.Fprintf(c.App.Writer, "cancelled call %s\n", outcome.CallID)
		case outcome.CallID != "":
			fmt.Fprintf(c.App.Writer, "call %s had already ended\n", outcome.CallID)
		default:
			return err
		}
		return nil
	})
}

func cancelRun(c *cli.Context, run *bus.Run) error {
	if err := run.Cancel(c.Context); err != nil {
		return err
	}
	outcome, err := run.Wait(c.Context)
	id := console.Line(run.ID(), events.MaxIDLength)
	switch {
	case outcome.Failure != nil && outcome.Failure.Code == llm.CodeAborted:
		fmt.Fprintf(c.App.Writer, "cancelled run %s\n", id)
	case outcome.Session != "":
		fmt.Fprintf(c.App.Writer, "run %s had already ended\n", id)
	default:
		return err
	}
	return nil
}
