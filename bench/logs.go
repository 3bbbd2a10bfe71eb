package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/llmbus/llmbus/pkg/bus"
)

// tokensPerTurn sizes the calls of the long log.
const tokensPerTurn = 2000

// logsPart times the commands that read a long recording, which it first makes through the pipeline.
func logsPart(ctx context.Context, l *lab) error {
	return withClient(ctx, l, func(client *bus.Client, server *child) error {
		model := fmt.Sprint("burst-", tokensPerTurn)
		long, short := filepath.Join(l.dir, "long.jsonl"), filepath.Join(l.dir, "short.jsonl")
		session, turns := client.NewSession(nil), *chunks/tokensPerTurn
		for turn := 1; turn <= turns; turn++ {
			err := follow(ctx, session, model, "go on")
			if turn == max(turns/10, 1) {
				err = errors.Join(err, export(ctx, session, short))
			}
			if err != nil {
				return err
			}
		}
		tape := filepath.Join(l.dir, "tape.yaml")
		err := errors.Join(export(ctx, session, long), os.WriteFile(tape, fmt.Appendf(nil, "routes: {tape: {dialect: replay, recording: %q}}", long), 0o600))

		llmbus := func(args ...string) cost {
			c, failed := timed(exec.CommandContext(ctx, l.binary, args...))
			err = errors.Join(err, failed)
			return c
		}
		rate := func(what string, c cost) {
			fmt.Printf("%-46s %12.0f chunks/s  %d MB\n", what, float64(turns*tokensPerTurn)/c.wall.Seconds(), c.peakMB)
		}
		verified := llmbus("verify", long)
		rate("verify FILE", verified)
		compare("verify FILE", "ms", verified.wall.Seconds()*1000, "a tenth of it", llmbus("verify", short).wall.Seconds()*1000)
		rate("explain FILE", llmbus("explain", long))
		rate("derive the script, and replay its first call", llmbus("call", "--data", filepath.Join(l.dir, "tape"), "--config", tape, "--model", model, "go on"))
		rate("replay FILE onto the bus", llmbus("replay", "--data", server.data, long))
		rate("replay SESSION onto the bus", llmbus("replay", "--data", server.data, session.ID()))
		rate("export SESSION", llmbus("export", "--data", server.data, session.ID()))
		return err
	})
}

func export(ctx context.Context, session *bus.Session, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	return errors.Join(session.Export(ctx, out), out.Flush(), file.Close())
}
