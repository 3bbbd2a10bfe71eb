package main

import (
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
)

func exportCommand() *cli.Command {
	return &cli.Command{Name: "export", Usage: "write a session's session.jsonl to stdout", ArgsUsage: "SESSION", Flags: busFlags(), Action: export}
}

func export(c *cli.Context) error {
	return withSession(c, func(session *bus.Session) error { return session.Export(c.Context, c.App.Writer) })
}
