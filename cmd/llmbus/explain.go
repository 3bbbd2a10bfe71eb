package main

import (
	"errors"
	"io"
	"iter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
)

func explainCommand() *cli.Command {
	return &cli.Command{
		Name: "explain", ArgsUsage: "SESSION|FILE", Usage: "say where a session's time and tokens went",
		Flags:  busFlags(jsonFlag("the analysis as one JSON object"), &cli.BoolFlag{Name: "tree", Usage: "one waterfall of the session and its sub-agents"}),
		Action: explainSession,
	}
}

func explainSession(c *cli.Context) error {
	source, err := oneArgument(c)
	if err != nil {
		return err
	}
	if c.Bool("tree") {
		return explainTree(c, source)
	}
	fromFile, now := isFile(source), time.Now
	if fromFile {
		now = nil // a file does not say what has happened since its last event
	}
	return withLog(c, source, func(log iter.Seq2[events.Event, error]) error {
		analysis, err := explain.Log(log, now)
		switch {
		case err != nil && fromFile:
			return usage(err)
		case err != nil:
			return err
		}
		return printResult(c, analysis, func(w io.Writer) { console.Explain(w, analysis, console.WantsColour(c.App.Writer)) })
	})
}

func explainTree(c *cli.Context, root string) error {
	if isFile(root) {
		return usagef("--tree takes a session's id, since a file does not hold its sub-agents")
	}
	return withBus(c, func(conn connection) error {
		tree, err := explain.NewTree(root, func(id string) (explain.Analysis, error) {
			analysis, err := explain.Log(sessionLog(c.Context, conn.client, id), time.Now)
			if id != root && errors.Is(err, bus.ErrNoSession) {
				err = nil // the tree lists it as missing
			}
			return analysis, err
		})
		if err != nil {
			return err
		}
		return printResult(c, tree, func(w io.Writer) { console.ExplainTree(w, tree, console.WantsColour(c.App.Writer)) })
	})
}
