package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func cancelCommand() *cli.Command {
	return &cli.Command{Name: "cancel", Usage: "abort a session's current call", ArgsUsage: "SESSION", Flags: busFlags(), Action: cancel}
}

func cancel(c *cli.Context) error {
	return withSession(c, func(session *bus.Session) error {
		call, err := session.Current(c.Context)
		if errors.Is(err, bus.ErrNoCall) && !errors.Is(err, bus.ErrNoSession) {
			return fmt.Errorf("session %s has no call under way", session.ID())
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
