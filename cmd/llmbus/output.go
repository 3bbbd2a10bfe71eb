package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/urfave/cli/v2"
)

// printResult prints a command's result: as JSON with --json, and otherwise as show writes it. show may ignore write errors.
func printResult(c *cli.Context, result any, show func(io.Writer)) error {
	if c.Bool("json") {
		return json.NewEncoder(c.App.Writer).Encode(result)
	}
	out := bufio.NewWriter(c.App.Writer) // keeps the first write error
	show(out)
	return out.Flush()
}

// printRows is printResult for a list, whose JSON has a line for each row. An empty one says none.
func printRows[T any](c *cli.Context, rows []T, none string, show func(io.Writer)) error {
	out := bufio.NewWriterSize(c.App.Writer, 64<<10)
	switch {
	case c.Bool("json"):
		lines := json.NewEncoder(out)
		for i := range rows {
			_ = lines.Encode(&rows[i]) // Flush reports a failed write
		}
	case len(rows) == 0:
		fmt.Fprintln(c.App.ErrWriter, none)
	default:
		show(out)
	}
	return out.Flush()
}

func newLogger(c *cli.Context, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{Level: level}))
}
