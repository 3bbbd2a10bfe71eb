package main

import (
	"bufio"
	"fmt"
	"time"

	"github.com/goccy/go-json"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func sessionsCommand() *cli.Command {
	return &cli.Command{
		Name: "sessions", Usage: "list sessions, pruned ones too, newest first",
		Flags:  busFlags(append(sessionFilterFlags("route"), jsonFlag("each session as an object on one line"))...),
		Before: noArguments, Action: sessions,
	}
}

func sessions(c *cli.Context) error {
	filter, err := sessionFilter(c, "route")
	if err != nil {
		return err
	}
	return withBus(c, func(conn connection) error {
		out := bufio.NewWriterSize(c.App.Writer, 64<<10)
		lines, table := json.NewEncoder(out), console.SessionTable{Out: out}
		asJSON, count := c.Bool("json"), 0
		for summary, err := range conn.client.Sessions(c.Context, filter) {
			count++
			if err == nil && asJSON {
				err = lines.Encode(&summary)
			} else if err == nil {
				table.Add(summary)
			}
			if err != nil {
				return err
			}
		}
		table.Flush()
		if count == 0 && !asJSON {
			fmt.Fprintln(c.App.ErrWriter, "no sessions")
		}
		return out.Flush()
	})
}

// sessionFilterFlags returns the flags that pick sessions. routeFlag names the one that does so by route.
func sessionFilterFlags(routeFlag string) []cli.Flag {
	return append(periodFlags("sessions active"),
		labelFlag("only sessions that have, or have a call with, the label"),
		&cli.BoolFlag{Name: "failed", Usage: "only sessions with a call, or a last run, that failed"},
		&cli.BoolFlag{Name: "awaiting-approval", Usage: "only sessions with a tool call that a person has yet to decide"},
		&cli.BoolFlag{Name: "retried", Usage: "only sessions with a call that was retried"},
		&cli.StringFlag{Name: "slower-than", Usage: "only sessions with a call that took longer than `DURATION`, such as 10s"},
		&cli.StringFlag{Name: routeFlag, Usage: "only sessions that used the route `NAME`, or NAME/MODEL"},
		&cli.StringFlag{Name: "code", Usage: "only sessions in which an attempt, a call or a run failed with `CODE`, such as RATE_LIMIT"},
		&cli.StringFlag{Name: "grep", Usage: "only sessions with `TEXT`, in any case, in a prompt, a reply, or a tool's arguments or result"},
		&cli.IntFlag{Name: "limit", Aliases: []string{"n"}, Usage: "at most `N` sessions", DefaultText: "all"},
	)
}

func sessionFilter(c *cli.Context, routeFlag string) (f bus.SessionFilter, err error) {
	f = bus.SessionFilter{Failed: c.Bool("failed"), Retried: c.Bool("retried"), Route: c.String(routeFlag), Limit: c.Int("limit")}
	f.AwaitingApproval, f.Code, f.Grep = c.Bool("awaiting-approval"), llm.Code(c.String("code")), c.String("grep")
	if c.IsSet("grep") && f.Grep == "" {
		return f, usagef("--grep needs a text to search for")
	}
	if c.IsSet("limit") && f.Limit < 1 {
		return f, usagef("--limit must be 1 or more")
	}
	if f.SlowerThan, err = age(c, "slower-than"); err != nil {
		return f, err
	}
	if f.Labels, err = labels(c); err != nil {
		return f, err
	}
	f.Since, f.Until, err = period(c, time.Local)
	return f, err
}
