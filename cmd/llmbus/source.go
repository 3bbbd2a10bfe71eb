package main

import (
	"context"
	"iter"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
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

// splitSources sorts arguments into session files and session ids. A folder stands for the session files in it.
func splitSources(sources []string) (paths, ids []string, err error) {
	for _, source := range sources {
		files, err := replayer.Files(source)
		switch {
		case err == nil:
			paths = append(paths, files...)
		case isFile(source):
			return nil, nil, usagef("%.140q is neither a session id nor a session file or a folder of them: %w", source, err)
		default:
			ids = append(ids, source)
		}
	}
	return paths, ids, nil
}

// sessionLog returns the events of a session on the bus.
func sessionLog(ctx context.Context, client *bus.Client, id string) iter.Seq2[events.Event, error] {
	session, err := client.Session(id, nil)
	if err != nil {
		return func(yield func(events.Event, error) bool) { yield(events.Event{}, err) }
	}
	return session.Events(ctx)
}
