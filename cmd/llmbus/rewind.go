package main

import (
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/events"
)

func rewindCommand() *cli.Command {
	return &cli.Command{
		Name: "rewind", Usage: "let a replay route, or all of them, play its recording from the start again", ArgsUsage: "[ROUTE]",
		Flags: busFlags(), Action: rewind,
	}
}

func rewind(c *cli.Context) (err error) {
	route := "*"
	if c.Args().Present() {
		if route, err = oneArgument(c); err != nil {
			return err
		}
		if err := events.ValidateID("route", route); err != nil {
			return usage(err)
		}
	}
	return withBus(c, func(conn connection) error { return conn.Journal.Rewind(c.Context, route) })
}
