package main

import (
	"encoding/json"
	"iter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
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
		switch analysis, err := explain.Log(log, now); {
		case err != nil && fromFile:
			return usage(err)
		case err != nil:
			return err
		case c.Bool("json"):
			return json.NewEncoder(c.App.Writer).Encode(analysis)
		default:
			return console.Explain(c.App.Writer, analysis, console.WantsColour(c.App.Writer))
		}
	})
}
