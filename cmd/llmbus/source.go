package main

import (
	"iter"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// isFile says whether an argument that may be a session or a file is a file: one exists by that name, or it is no id.
func isFile(source string) bool {
	info, err := os.Stat(source)
	return err == nil && !info.IsDir() || events.ValidateID("session", source) != nil
}

// withLog gives use the events of a session or a file. A file needs no bus.
func withLog(c *cli.Context, source string, use func(iter.Seq2[events.Event, error]) error) error {
	if isFile(source) {
		if _, err := os.Stat(source); err != nil {
			return usagef("%.140q is neither a session id nor a file: %w", source, err)
		}
		return use(events.ReadPath(source))
	}
	return withSessionID(c, source, func(session *bus.Session) error { return use(session.Events(c.Context)) })
}
