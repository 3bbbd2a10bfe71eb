package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/events"
)

func tailCommand() *cli.Command {
	return &cli.Command{
		Name: "tail", ArgsUsage: "SESSION|SUBJECT",
		Usage: "follow a session from its start, or a subject such as 'llmbus.*.retry' from now on",
		Flags: busFlags(jsonFlag("each event as a CloudEvent on one line")), Action: tail,
	}
}

func tail(c *cli.Context) error {
	source, err := oneArgument(c)
	if err != nil {
		return err
	}
	return withBus(c, func(conn connection) error {
		for e, err := range conn.client.Tail(c.Context, source) {
			if err == nil {
				err = showEvent(c, conn.Journal.Names().Namespace, e)
			}
			if err != nil && c.Context.Err() == nil {
				return err
			}
		}
		return nil
	})
}

func showEvent(c *cli.Context, namespace events.Namespace, e events.Event) error {
	if !c.Bool("json") {
		_, err := fmt.Fprintln(c.App.Writer, console.Event(e))
		return err
	}
	envelope, err := events.Seal(e)
	if err != nil {
		return err
	}
	line, err := envelope.Marshal(namespace)
	if err == nil {
		_, err = c.App.Writer.Write(append(line, '\n'))
	}
	return err
}
