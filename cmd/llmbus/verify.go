package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/events"
)

// maxVerdictLength keeps a line of the report readable, whatever a file holds.
const maxVerdictLength = 1000

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name: "verify", ArgsUsage: "SESSION|FILE...",
		Usage: "check logs against their rules, and each message against its chunks",
		Flags: busFlags(), Action: verify,
	}
}

// verify looks at every source, and ends with the highest status that any of them earned.
func verify(c *cli.Context) error {
	if c.NArg() == 0 {
		return usagef("verify takes one or more sessions or files")
	}
	var worst error
	for _, source := range c.Args().Slice() {
		err := withLog(c, source, func(log iter.Seq2[events.Event, error]) error {
			return showReport(c.App.Writer, source, events.Verify(log))
		})
		if err != nil && !errors.Is(err, errReported) {
			fmt.Fprintln(c.App.ErrWriter, "llmbus:", console.Text(err.Error()))
		}
		if err != nil && (worst == nil || exitCode(err) > exitCode(worst)) {
			worst = errors.Join(err, errReported)
		}
	}
	return worst
}

func showReport(w io.Writer, source string, report events.Report) error {
	say := func(text string) {
		fmt.Fprintf(w, "%s: %s\n", console.Line(source, maxVerdictLength), console.Line(text, maxVerdictLength))
	}
	for _, breach := range report.Breaches {
		say(breach.Error())
	}
	if _, unopened := errors.AsType[*fs.PathError](report.Unread); unopened || errors.Is(report.Unread, events.ErrNewerFormat) {
		return usage(report.Unread)
	}
	switch listed := len(report.Breaches); {
	case report.Unread != nil:
		return report.Unread
	case report.Unlisted > 0:
		say(fmt.Sprintf("FAILED: %d breaches, of which the first %d are listed", listed+report.Unlisted, listed))
	case listed > 0:
		say("FAILED: " + english.Plural(listed, "breach", "breaches"))
	default:
		say("ok: " + summarize(report))
		return nil
	}
	return errReported
}

func summarize(report events.Report) string {
	summary := english.Plural(int(report.Events), "event", "") + ", " + english.Plural(report.Calls, "call", "") + ", " + english.Plural(report.Messages, "message", "")
	if report.Header.IsHarness() {
		summary += ", by the rules of DeepSeek Harness"
	}
	if call := report.UnderWay; call != nil {
		summary += fmt.Sprintf("; the call of turn %d step %d is under way, with no outcome yet", call.Turn, call.Step)
	}
	return summary
}
