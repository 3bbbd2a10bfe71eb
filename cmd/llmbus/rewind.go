package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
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
	return withBus(c, func(conn connection) error {
		played, err := retention.Count(c.Context, conn.Journal, conn.Journal.Names().Claims(route))
		if err == nil {
			err = replayer.Rewind(c.Context, conn.Journal, route)
		}
		if err != nil {
			return err
		}
		result := "nothing to rewind: no recording has been played there"
		if len(played) > 0 {
			result = "rewound " + strings.Join(slices.Sorted(maps.Keys(played)), ", ")
		}
		_, err = fmt.Fprintln(c.App.Writer, console.Text(result))
		return err
	})
}
