package main

import (
	"io"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
)

func usageCommand() *cli.Command {
	return &cli.Command{
		Name: "usage", Usage: "sum up calls, tokens and money, of pruned sessions too",
		Flags: busFlags(append(periodFlags("calls that ended"),
			&cli.StringSliceFlag{Name: "by", Usage: "a row for each value of `KEY,...`: a label's name, or route, model, minute, hour, day or month, in UTC"},
			labelFlag("only calls that have the label, or whose session has"),
			&cli.StringFlag{Name: "route", Usage: "only what went to the route `NAME`"},
			jsonFlag("each row as an object on one line"),
		)...),
		Before: noArguments, Action: sumUsage,
	}
}

func sumUsage(c *cli.Context) (err error) {
	query := bus.UsageQuery{Filter: bus.SessionFilter{Route: c.String("route")}}
	for _, keys := range c.StringSlice("by") {
		for key := range strings.SplitSeq(keys, ",") {
			query.By = append(query.By, strings.TrimSpace(key))
		}
	}
	if query.Filter.Labels, err = labels(c); err != nil {
		return err
	}
	// Days are in UTC, so the dates that bound them are too.
	if query.Filter.Since, query.Filter.Until, err = period(c, time.UTC); err != nil {
		return err
	}
	if err := query.Validate(); err != nil {
		return usagef("--by: %w", err)
	}
	return withBus(c, func(conn connection) error {
		rows, err := conn.client.Usage(c.Context, query)
		if err != nil {
			return err
		}
		return printRows(c, rows, "no calls", func(w io.Writer) { console.Usage(w, query.By, rows) })
	})
}
