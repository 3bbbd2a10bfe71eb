package main

import "github.com/urfave/cli/v2"

func exportCommand() *cli.Command {
	return &cli.Command{Name: "export", Usage: "write a session's session.jsonl to stdout", ArgsUsage: "SESSION", Flags: busFlags(), Action: export}
}

func export(c *cli.Context) error {
	id, err := sessionArgument(c)
	if err != nil {
		return err
	}
	return withBus(c, func(conn connection) error {
		session, err := conn.client.Session(id, nil)
		if err != nil {
			return err
		}
		return session.Export(c.Context, c.App.Writer)
	})
}
