package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/bus"
)

const progressEvery = 5 * time.Second

func pruneCommand() *cli.Command {
	return &cli.Command{
		Name: "prune", Usage: "drop idle sessions from the stream, and keep their files",
		Flags: busFlags(
			&cli.StringFlag{Name: "older-than", Usage: "sessions with no event for `AGE`, such as 12h or 30d (required)"},
			jsonFlag("what was done as one object"),
		),
		Before: noArguments, Action: prune,
	}
}

func prune(c *cli.Context) error {
	if !c.IsSet("older-than") {
		return usagef("prune needs --older-than, such as --older-than 30d, or 0s for every idle session")
	}
	olderThan, err := age(c, "older-than")
	if err != nil {
		return err
	}
	return withBus(c, func(conn connection) error {
		progress := showProgress(c.App.ErrWriter, "purged %d of %d sessions; if interrupted, the next prune goes on from here\n")
		report, err := retention.Prune(c.Context, conn.Journal, olderThan, progress)
		if err != nil {
			return err
		}
		return printResult(c, report, func(w io.Writer) { showPrune(w, report) })
	})
}

// showProgress prints how much is done, and the total, at most every progressEvery.
func showProgress(w io.Writer, format string) retention.Progress {
	shown := time.Now()
	return func(done, total int) {
		if time.Since(shown) > progressEvery {
			shown = time.Now()
			fmt.Fprintf(w, format, done, total)
		}
	}
}

func sessionCount(n int) string { return english.Plural(n, "session", "") }

func showPrune(w io.Writer, r bus.PruneReport) {
	fmt.Fprintf(w, "pruned %s, freed %s\n", sessionCount(r.Pruned), humanize.IBytes(uint64(r.FreedBytes)))
	if r.Spared > 0 {
		fmt.Fprintf(w, "kept the events of %s for consumers that have yet to read them (%s): prune again later\n",
			sessionCount(r.Spared), console.Line(strings.Join(r.WaitingFor, ", "), 500))
	}
	if r.Unrecorded > 0 {
		fmt.Fprintf(w, "left %s that a recorder does not hold whole: see its log\n", sessionCount(r.Unrecorded))
	}
}
