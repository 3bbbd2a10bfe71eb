package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func deleteCommand() *cli.Command {
	return &cli.Command{
		Name: "delete", Usage: "erase a session everywhere, and list the forks that hold a copy", ArgsUsage: "SESSION",
		Flags: busFlags(jsonFlag("what was done as one object")), Action: deleteSession,
	}
}

func deleteSession(c *cli.Context) error {
	id, err := sessionArgument(c)
	if err != nil {
		return err
	}
	return withBus(c, func(conn connection) error {
		progress := showProgress(c.App.ErrWriter, "erased %d of %d messages; if interrupted, delete again\n")
		report, err := retention.Delete(c.Context, conn.Journal, id, progress)
		if err != nil {
			return err
		}
		if c.Bool("json") {
			err = json.NewEncoder(c.App.Writer).Encode(report)
		} else {
			showDelete(c.App.Writer, id, report)
		}
		if len(report.Unreached) > 0 {
			return fmt.Errorf("an archive whose recorder is not running may still hold the file (%s): start it, and delete again", strings.Join(report.Unreached, ", "))
		}
		return err
	})
}

func showDelete(w io.Writer, id string, r bus.DeleteReport) {
	if r.CancelledRun != "" {
		fmt.Fprintln(w, "cancelled run", console.Line(r.CancelledRun, events.MaxIDLength))
	}
	if r.Cancelled != "" {
		fmt.Fprintln(w, "cancelled call", console.Line(r.Cancelled, events.MaxIDLength))
	}
	fmt.Fprintln(w, "deleted session", id)
	for _, what := range r.MayRemain {
		fmt.Fprintln(w, "may remain on the NATS server's disk, unreadable through NATS:", what)
	}
	for _, fork := range r.Forks {
		fmt.Fprintf(w, "fork %s holds a copy\n", fork)
	}
	for _, child := range r.SubAgents {
		fmt.Fprintf(w, "sub-agent session %s holds its task and what it did\n", child)
	}
}
