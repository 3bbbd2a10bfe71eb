package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/rerun"
	"github.com/llmbus/llmbus/pkg/bus"
)

func diffCommand() *cli.Command {
	return &cli.Command{
		Name: "diff", Usage: "compare the answers of two sessions, files, folders or reruns, or of one rerun and what it asked again", ArgsUsage: "A B | RERUN",
		Flags: busFlags(
			&cli.BoolFlag{Name: "ignore-text", Usage: "exit with 0 if only the replies' text differs"},
			&cli.BoolFlag{Name: "all", Usage: "list the calls that are the same too"},
			jsonFlag("every call and the totals as one JSON object"),
		),
		Action: diff,
	}
}

func diff(c *cli.Context) error {
	if c.NArg() < 1 || c.NArg() > 2 {
		return usagef("diff takes two sessions, files, folders or reruns, or one rerun, and got %d arguments", c.NArg())
	}
	_, ids, err := splitSources(c.Args().Slice())
	switch {
	case err != nil:
		return err
	case len(ids) > 0:
		return withBus(c, func(conn connection) error { return showDiff(c, conn.client) })
	case c.NArg() == 1:
		return usagef("diff needs something to compare %.140q with", c.Args().First())
	default:
		return showDiff(c, nil)
	}
}

func showDiff(c *cli.Context, client *bus.Client) error {
	a, b, err := readSides(c, client)
	if err != nil {
		return usage(err) // status 1 is for a difference
	}
	report := compare.Sessions(a, b)
	if report.Total.Calls == 0 {
		return usagef("there is no call to compare")
	}
	err = printResult(c, report, func(w io.Writer) { console.Diff(w, report, c.Bool("all"), console.WantsColour(c.App.Writer)) })
	if c.Bool("ignore-text") {
		delete(report.Total.Differences, compare.Text)
	}
	if err == nil && len(report.Total.Differences) > 0 {
		return errReported
	}
	return err
}

func readSides(c *cli.Context, client *bus.Client) (a, b []compare.Session, err error) {
	first := c.Args().First()
	if c.NArg() == 2 {
		if a, err = readSide(c, client, first); err == nil {
			b, err = readSide(c, client, c.Args().Get(1))
		}
		return a, b, err
	}
	sources, b, err := rerun.Results(c.Context, client, first)
	if err == nil && len(sources) == 0 {
		err = fmt.Errorf("there is no rerun %s; to compare a session, name two", first)
	}
	if err == nil {
		a, err = rerun.ReadAll(c.Context, client, sources)
	}
	return a, b, err
}

// readSide reads a file, a folder, a session or a rerun, whichever is the first to have the name.
func readSide(c *cli.Context, client *bus.Client, name string) ([]compare.Session, error) {
	sources, err := rerunSources([]string{name})
	if err != nil {
		return nil, err
	}
	sessions, err := rerun.ReadAll(c.Context, client, sources)
	if errors.Is(err, bus.ErrNoSession) {
		if _, sessions, err = rerun.Results(c.Context, client, name); err == nil && len(sessions) == 0 {
			err = fmt.Errorf("%s is no file, folder, session or rerun", name)
		}
		return sessions, err
	}
	folder, _ := filepath.Abs(name) // rerunSources has shown that it can be
	for i, s := range sessions {
		if path, err := filepath.Rel(folder, s.File); err == nil {
			sessions[i].Path, sessions[i].Name = path, filepath.Join(name, path)
		}
	}
	return sessions, err
}

// rerunSources returns the sessions that arguments name, each once.
func rerunSources(args []string) (sources []rerun.Source, err error) {
	paths, ids, err := splitSources(args)
	for _, path := range paths {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		sources = append(sources, rerun.Source{File: path})
	}
	for _, id := range ids {
		sources = append(sources, rerun.Source{Session: id})
	}
	seen := map[rerun.Source]bool{}
	return slices.DeleteFunc(sources, func(s rerun.Source) bool {
		repeated := seen[s]
		seen[s] = true
		return repeated
	}), err
}
