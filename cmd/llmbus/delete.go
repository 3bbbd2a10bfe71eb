package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func deleteCommand() *cli.Command {
	return &cli.Command{
		Name: "delete", Usage: "erase a session everywhere, or many by label or age", ArgsUsage: "[SESSION]",
		Flags: busFlags(
			labelFlag("the sessions that have, or have a call with, the label"),
			&cli.StringFlag{Name: "older-than", Usage: "the sessions with no event for `AGE`, such as 30d, and no call or run under way"},
			&cli.BoolFlag{Name: "forks", Usage: "their forks, branches, sub-agents and reruns too"},
			&cli.BoolFlag{Name: "dry-run", Usage: "only list the sessions"},
			jsonFlag("what was done as one object"),
		),
		Action: func(c *cli.Context) error {
			if slices.ContainsFunc([]string{"label", "older-than", "forks", "dry-run"}, c.IsSet) {
				return deleteMany(c)
			}
			return deleteSession(c)
		},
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
		err = printResult(c, report, func(w io.Writer) { showDelete(w, id, report) })
		return cmp.Or(unreachedError(report.Unreached), err)
	})
}

func unreachedError(consumers []string) error {
	if len(consumers) == 0 {
		return nil
	}
	return fmt.Errorf("an archive whose recorder is not running may still hold the file (%s): start it, and delete again", strings.Join(consumers, ", "))
}

func deleteMany(c *cli.Context) error {
	selection, err := deleteSelection(c)
	if err != nil {
		return err
	}
	return withBus(c, func(conn connection) error {
		progress := showProgress(c.App.ErrWriter, "erased %d of %d sessions; if interrupted, delete again\n")
		report, err := retention.DeleteMany(c.Context, conn.Journal, selection, progress)
		if err != nil {
			return err
		}
		err = printResult(c, report, func(w io.Writer) { showDeleteMany(w, report, selection.DryRun) })
		return cmp.Or(unreachedError(report.Unreached), err)
	})
}

func deleteSelection(c *cli.Context) (s bus.Selection, err error) {
	s.Forks, s.DryRun = c.Bool("forks"), c.Bool("dry-run")
	if s.Labels, err = labels(c); err != nil {
		return s, err
	}
	if c.IsSet("older-than") {
		if s.OlderThan, err = age(c, "older-than"); err != nil {
			return s, err
		}
		s.OlderThan = max(s.OlderThan, time.Nanosecond) // 0s is every idle session, as in a prune
	}
	switch filtered := len(s.Labels) > 0 || s.OlderThan > 0; {
	case filtered && c.Args().Present():
		return s, usagef("give a session, or --label and --older-than, but not both")
	case !filtered:
		s.Session, err = sessionArgument(c)
	}
	return s, err
}

func showDeleteMany(w io.Writer, r bus.DeleteManyReport, dryRun bool) {
	verb := "deleted"
	if dryRun {
		verb = "would delete"
		for _, id := range r.Deleted {
			fmt.Fprintln(w, id)
		}
	}
	fmt.Fprintln(w, verb, sessionCount(len(r.Deleted)))
	showMayRemain(w, r.MayRemain)
	if len(r.Spared) > 0 {
		fmt.Fprintf(w, "spared %s in use: %s\n", sessionCount(len(r.Spared)), console.Line(strings.Join(r.Spared, ", "), 500))
	}
	if len(r.Copies) > 0 {
		fmt.Fprintf(w, "left their forks and sub-agents, which hold copies and go only with --forks: %s\n", strings.Join(r.Copies, ", "))
	}
}

func showMayRemain(w io.Writer, mayRemain []string) {
	for _, what := range mayRemain {
		fmt.Fprintln(w, "may remain on the NATS server's disk, unreadable through NATS:", what)
	}
}

func showDelete(w io.Writer, id string, r bus.DeleteReport) {
	if r.CancelledRun != "" {
		fmt.Fprintln(w, "cancelled run", console.Line(r.CancelledRun, events.MaxIDLength))
	}
	if r.Cancelled != "" {
		fmt.Fprintln(w, "cancelled call", console.Line(r.Cancelled, events.MaxIDLength))
	}
	fmt.Fprintln(w, "deleted session", id)
	showMayRemain(w, r.MayRemain)
	for _, fork := range r.Forks {
		fmt.Fprintf(w, "fork %s holds a copy\n", fork)
	}
	for _, child := range r.SubAgents {
		fmt.Fprintf(w, "sub-agent session %s holds its task and what it did\n", child)
	}
}
