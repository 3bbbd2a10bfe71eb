package main

import (
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
)

func budgetsCommand() *cli.Command {
	return &cli.Command{
		Name: "budgets", Usage: "show what each budget has spent and has left",
		Flags: busFlags(
			&cli.StringFlag{Name: "per", Usage: "only the budgets for `LABEL` or for session; as LABEL=VALUE, only that value"},
			jsonFlag("each balance as an object on one line"),
		),
		Before: noArguments, Action: budgets,
	}
}

func budgets(c *cli.Context) error {
	var query bus.BudgetQuery
	per, value, named := strings.Cut(c.String("per"), "=")
	if query.Per = per; named {
		query.Value = &value
	}
	return withBus(c, func(conn connection) error {
		balances, err := conn.client.Budgets(c.Context, query)
		if err != nil {
			return err
		}
		return printRows(c, balances, "no budgets", func(w io.Writer) { console.Balances(w, balances) })
	})
}
