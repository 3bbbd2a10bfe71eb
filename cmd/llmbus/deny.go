package main

import (
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
)

func denyCommand() *cli.Command {
	return &cli.Command{
		Name: "deny", Usage: "refuse a tool call that awaits approval; the run goes on without it", ArgsUsage: "SESSION [TOOL_CALL]",
		Flags:  decisionFlags(),
		Action: func(c *cli.Context) error { return decide(c, "denied", (*bus.Session).Deny) },
	}
}
