package main

import (
	"fmt"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/host"
)

func healthFlag(usage string) cli.Flag {
	return &cli.StringFlag{Name: "health", EnvVars: []string{"LLMBUS_HEALTH"}, Usage: usage}
}

func healthCommand() *cli.Command {
	return &cli.Command{
		Name: "health", Usage: "exit 0 if a running serve or mock is healthy; for an image that has no curl",
		Flags: []cli.Flag{healthFlag("ask `ADDR`/healthz")}, Before: noArguments,
		Action: func(c *cli.Context) error {
			address := c.String("health")
			if _, _, err := net.SplitHostPort(address); err != nil {
				return usagef("--health needs the host:port that `llmbus serve --health` was given: %w", err)
			}
			if err := host.CheckHealth(c.Context, address); err != nil {
				return fmt.Errorf("not healthy: %w", err)
			}
			_, err := fmt.Fprintln(c.App.Writer, "healthy")
			return err
		},
	}
}
