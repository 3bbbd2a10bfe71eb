package main

import (
	"encoding/json"
	"errors"
	"iter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
)

func explainTree(c *cli.Context, root string) error {
	if isFile(root) {
		return usagef("--tree takes a session's id, since a file does not hold its sub-agents")
	}
	return withBus(c, func(conn connection) error {
		read := func(id string) iter.Seq2[events.Event, error] {
			return func(yield func(events.Event, error) bool) {
				session, err := conn.client.Session(id, nil)
				if err != nil {
					yield(events.Event{}, err)
					return
				}
				for e, err := range session.Events(c.Context) {
					if id != root && errors.Is(err, bus.ErrNoSession) || !yield(e, err) {
						return
					}
				}
			}
		}
		tree, err := explain.LogTree(root, read, time.Now)
		switch {
		case err != nil:
			return err
		case c.Bool("json"):
			return json.NewEncoder(c.App.Writer).Encode(tree)
		default:
			return console.ExplainTree(c.App.Writer, tree, console.WantsColour(c.App.Writer))
		}
	})
}
