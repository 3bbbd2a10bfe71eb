package main

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/export"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name: "export", Usage: "write a session's log to stdout, or sessions into a folder that tests replay", ArgsUsage: "SESSION|FILE",
		Flags: busFlags(
			&cli.StringSliceFlag{Name: "redact", KeepSpace: true, Usage: "replace each match, in whatever form the log has it: `'REGEXP=>TEXT'`; may be repeated"},
			&cli.StringSliceFlag{Name: "keep", Usage: fmt.Sprintf("with --redact, keep a `KIND` of content that no rule can see into: %v; may be repeated", redact.Kinds())},
			&cli.BoolFlag{Name: "packed", Usage: "write each reply's text once and whole, not a line for each chunk", DefaultText: "only with --out"},
			&cli.StringFlag{Name: "out", Usage: "write a file for each session, and for its forks and sub-agents, into `DIR`"},
			labelFlag("with --out, export the sessions that have, or have a call with, the label"),
		),
		Action: exportSessions,
	}
}

func exportSessions(c *cli.Context) error {
	redactor, err := redact.New(c.StringSlice("redact"), c.StringSlice("keep"))
	if err != nil {
		return usage(err)
	}
	format := export.Format{Redactor: redactor, Packed: c.Bool("packed")}
	switch {
	case c.IsSet("out"):
		format.Packed = format.Packed || !c.IsSet("packed")
		err = exportFolder(c, format)
	case c.IsSet("label"):
		err = usagef("--label may pick many sessions, so it needs --out DIR")
	default:
		err = exportOne(c, format)
	}
	if err != nil {
		return err
	}
	for _, line := range redactor.Report() {
		fmt.Fprintln(c.App.ErrWriter, console.Text(line))
	}
	return nil
}

func exportOne(c *cli.Context, format export.Format) error {
	source, err := oneArgument(c)
	if err != nil {
		return err
	}
	if format == (export.Format{}) && !isFile(source) {
		return withSessionID(c, source, func(session *bus.Session) error { return session.Export(c.Context, c.App.Writer) })
	}
	return withLog(c, source, func(log export.Log) error { return format.Write(c.App.Writer, log) })
}

func exportFolder(c *cli.Context, format export.Format) error {
	wanted, err := labels(c)
	switch {
	case err != nil:
		return err
	case c.String("out") == "":
		return usagef("--out needs a folder")
	case c.Args().Present() == (len(wanted) > 0):
		return usagef("export --out takes either --label, or sessions and files")
	}
	paths, ids, err := splitSources(c.Args().Slice())
	if err != nil {
		return err
	}
	var logs []export.Log
	for _, path := range paths {
		logs = append(logs, events.ReadPath(path))
	}
	if len(ids)+len(wanted) == 0 {
		return writeFolder(c, format, logs)
	}
	return withBus(c, func(conn connection) error {
		family, err := chooseFamily(c, conn, ids, wanted)
		if err != nil {
			return err
		}
		for _, id := range family {
			logs = append(logs, sessionLog(c.Context, conn.client, id))
		}
		return writeFolder(c, format, logs)
	})
}

// chooseFamily returns the sessions with these ids or labels, and their descendants.
func chooseFamily(c *cli.Context, conn connection, ids []string, wanted events.Labels) ([]string, error) {
	for _, id := range ids {
		for _, err := range sessionLog(c.Context, conn.client, id) {
			if err != nil {
				return nil, err
			}
			break // it exists
		}
	}
	if len(wanted) > 0 {
		for s, err := range conn.client.Sessions(c.Context, bus.SessionFilter{Labels: wanted}) {
			if err != nil {
				return nil, err
			}
			ids = append(ids, s.ID)
		}
		if slices.Reverse(ids); len(ids) == 0 {
			return nil, usagef("no session has these labels: %w", bus.ErrNoSession)
		}
	}
	return export.WithDescendants(c.Context, conn.Journal, ids)
}

func writeFolder(c *cli.Context, format export.Format, logs []export.Log) error {
	files, err := format.Folder(c.String("out"), logs)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := console.Text(file.Path)
		fmt.Fprintln(c.App.Writer, path)
		if file.UnderWay != nil {
			fmt.Fprintf(c.App.ErrWriter, "%s ends inside a call that is still under way, which cannot be replayed\n", path)
		}
	}
	fmt.Fprintln(c.App.ErrWriter, "exported", english.Plural(len(files), "session", ""))
	return nil
}
