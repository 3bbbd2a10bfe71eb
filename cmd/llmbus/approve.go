package main

import (
	"context"
	"fmt"
	"io"
	"os/user"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func approveCommand() *cli.Command {
	return &cli.Command{
		Name: "approve", Usage: "let a tool call that awaits approval run", ArgsUsage: "SESSION [TOOL_CALL]",
		Flags: decisionFlags(&cli.BoolFlag{Name: "list", Usage: "decide nothing: show what is waiting, with its arguments"}),
		Action: func(c *cli.Context) error {
			if c.Bool("list") {
				return listPending(c)
			}
			return decide(c, "approved", (*bus.Session).Approve)
		},
	}
}

func denyCommand() *cli.Command {
	return &cli.Command{
		Name: "deny", Usage: "refuse a tool call that awaits approval; the run goes on without it", ArgsUsage: "SESSION [TOOL_CALL]",
		Flags:  decisionFlags(),
		Action: func(c *cli.Context) error { return decide(c, "denied", (*bus.Session).Deny) },
	}
}

func decisionFlags(more ...cli.Flag) []cli.Flag {
	return busFlags(append(more,
		&cli.StringFlag{Name: "by", Usage: "the `NAME` of who decides, for the log", DefaultText: "the OS user"},
		&cli.StringFlag{Name: "reason", Usage: "the `TEXT` of why; the model is told that of a denial"},
		jsonFlag("each tool call as an object on one line"),
	)...)
}

func decide(c *cli.Context, verb string, store func(*bus.Session, context.Context, bus.Decision) (bus.Pending, error)) error {
	if c.NArg() < 1 || c.NArg() > 2 {
		return usagef("%s takes a session and, if several tool calls are waiting, the key or id of one", c.Command.Name)
	}
	if err := events.ValidateID("session", c.Args().First()); err != nil {
		return usage(err)
	}
	// A script's unset variable must not decide whichever call is waiting.
	if c.NArg() == 2 && c.Args().Get(1) == "" {
		return usagef("the tool call's key or id is empty")
	}
	decision := bus.Decision{ToolCall: c.Args().Get(1), By: c.String("by"), Reason: c.String("reason")}
	if current, err := user.Current(); err == nil && !c.IsSet("by") {
		decision.By = current.Username
	}
	return withSessionID(c, c.Args().First(), func(session *bus.Session) error {
		call, err := store(session, c.Context, decision)
		if err != nil {
			return err
		}
		return printResult(c, call, func(w io.Writer) { fmt.Fprintln(w, verb, console.Pending(call)) })
	})
}

func listPending(c *cli.Context) error {
	return withSession(c, func(session *bus.Session) error {
		pending, err := session.Pending(c.Context)
		if err != nil {
			return err
		}
		return printRows(c, pending, "nothing is waiting", func(w io.Writer) {
			for _, call := range pending {
				fmt.Fprintf(w, "awaits %s: %s\n", call.For, console.Pending(call))
			}
		})
	})
}
