package main

import (
	"encoding/json"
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
		Flags: busFlags(jsonFlag("the analysis as one JSON object")), Action: explainSession,
	}
}

func explainSession(c *cli.Context) error {
	source, err := oneArgument(c)
	if err != nil {
		return err
	}
	if isFile(source) {
		return withLog(c, source, func(log iter.Seq2[events.Event, error]) error {
			analysis, err := explain.Log(log, nil) // a file does not say what has happened since its last event
			if err != nil {
				return usage(err)
			}
			return showAnalysis(c, analysis)
		})
	}
	return withSessionID(c, source, func(session *bus.Session) error {
		analysis, err := explain.Log(session.Events(c.Context), time.Now)
		if err != nil {
			return err
		}
		return showAnalysis(c, analysis)
	})
}

func showAnalysis(c *cli.Context, analysis explain.Analysis) error {
	if c.Bool("json") {
		return json.NewEncoder(c.App.Writer).Encode(analysis)
	}
	return console.Explain(c.App.Writer, analysis, console.WantsColour(c.App.Writer))
}
