package main

import (
	"fmt"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
)

func forkCommand() *cli.Command {
	return &cli.Command{
		Name: "fork", Usage: "start a child session from a session's history, and print its id", ArgsUsage: "SESSION",
		Flags: busFlags(
			&cli.StringFlag{Name: "at", Usage: "`SEQ` of the last event to inherit, between calls", DefaultText: "the end of the last finished call"},
			&cli.StringFlag{Name: "id", Usage: "the child's `ID`", DefaultText: "a fresh one"},
			labelFlag("tag the child, over its parent's labels, with"),
		),
		Action: fork,
	}
}

func fork(c *cli.Context) error {
	id, err := sessionArgument(c)
	if err != nil {
		return err
	}
	opts := bus.ForkOptions{ID: c.String("id")}
	if opts.Labels, err = labels(c); err != nil {
		return err
	}
	if c.IsSet("at") {
		// A number flag would read 010 as octal.
		at, err := strconv.ParseInt(c.String("at"), 10, 64)
		if err != nil {
			return usagef("--at takes a seq, a whole number, and got %.40q", c.String("at"))
		}
		opts.At = &at
	}
	return withSessionID(c, id, func(parent *bus.Session) error {
		child, err := parent.Fork(c.Context, opts)
		if err == nil {
			_, err = fmt.Fprintln(c.App.Writer, child.ID())
		}
		return err
	})
}
