package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/bus"
)

// tokensPerTurn sizes the calls of the long log.
const tokensPerTurn = 2000

// logsRow reads a long session whose replies came all at once, so that a message has many chunks.
func logsRow(ctx context.Context, l *lab) error {
	return readLongLog(ctx, l, deployment{}, "burst", *chunks, func() {})
}

// slowLogsRow reads one with a message for each chunk, as a quiet system stores a live stream.
// Its provider sends each token once the client has the one before.
func slowLogsRow(ctx context.Context, l *lab) error {
	ctx, stop := context.WithCancel(ctx)
	arrived := make(chan struct{}, tokensPerTurn)
	lockstep := httptest.NewServer(provider{pause: func(time.Time) {
		select {
		case <-arrived:
		case <-ctx.Done():
		}
	}})
	defer lockstep.Close()
	defer stop()
	return readLongLog(ctx, l, deployment{baseURL: lockstep.URL}, "paced", *chunks/50, func() { arrived <- struct{}{} })
}

// readLongLog makes a session through the pipeline, calling onText as its replies grow, and times the commands that read it.
func readLongLog(ctx context.Context, l *lab, on deployment, pace string, chunks int, onText func()) error {
	return l.withClient(ctx, on, func(client *bus.Client, server *child) error {
		model := fmt.Sprint(pace, "-", tokensPerTurn)
		long, short := filepath.Join(l.dir, "long.jsonl"), filepath.Join(l.dir, "short.jsonl")
		session, turns := client.NewSession(nil), max(chunks/tokensPerTurn, 10)
		for turn := 1; turn <= turns; turn++ {
			req, seen := bus.Prompt("go on"), 0
			req.Model = model
			_, err := session.Stream(ctx, req, func(u bus.Update) {
				if len(u.SoFar) > seen {
					seen = len(u.SoFar)
					onText()
				}
			})
			if turn == turns/10 {
				err = errors.Join(err, export(ctx, session, short))
			}
			if err != nil {
				return err
			}
		}
		stored, err := server.streamInfo(ctx)
		if err != nil {
			return err
		}
		tokens := turns * tokensPerTurn
		report("chunks in a message", "", float64(tokens)/float64(stored.State.Msgs))
		tape := filepath.Join(l.dir, "tape.yaml")
		err = errors.Join(export(ctx, session, long), os.WriteFile(tape, fmt.Appendf(nil, "routes: {tape: {dialect: replay, recording: %q}}", long), 0o600))

		llmbus := func(check func(string) error, args ...string) cost {
			ran, failed := l.llmbus(ctx, "", args...)
			err = errors.Join(err, cmp.Or(failed, check(ran.stdout)))
			return ran.cost
		}
		rate := func(what string, c cost) {
			fmt.Printf("%-46s %12.0f chunks/s  %d MB\n", what, float64(tokens)/c.wall.Seconds(), c.peakMB)
		}
		allCalls := has(1, fmt.Sprintf(" %d calls", turns))
		verified := llmbus(allCalls, "verify", long)
		rate("verify FILE", verified)
		compare("verify FILE", "ms", verified.wall.Seconds()*1000, "a tenth of it", llmbus(has(1, ": ok: "), "verify", short).wall.Seconds()*1000)
		rate("verify SESSION", llmbus(allCalls, "verify", "--data", server.data, session.ID()))
		rate("explain FILE", llmbus(allCalls, "explain", long))
		rate("derive the script, and replay its first call",
			llmbus(hasTokens(tokensPerTurn), "call", "--data", filepath.Join(server.data, "tape"), "--config", tape, "--model", model, "go on"))
		rate("replay FILE onto the bus", llmbus(server.replayed(ctx, tokens), "replay", "--json", "--data", server.data, long))
		rate("replay SESSION onto the bus", llmbus(server.replayed(ctx, tokens), "replay", "--json", "--data", server.data, session.ID()))
		rate("export SESSION", llmbus(has(tokens, `"text-delta"`), "export", "--data", server.data, session.ID()))
		return err
	})
}

// replayed checks that the replay which `llmbus replay --json` reports has so many tokens in its chunks.
func (c *child) replayed(ctx context.Context, tokens int) func(string) error {
	return func(said string) error {
		var replay bus.Replayed
		js, err := jetstream.New(c.conn)
		if err := errors.Join(err, json.Unmarshal([]byte(said), &replay)); err != nil {
			return err
		}
		stream, err := js.Stream(ctx, replay.Stream)
		if err != nil {
			return err
		}
		var chunks strings.Builder
		for i := range uint64(replay.Events) {
			msg, err := stream.GetMsg(ctx, replay.FirstSequence+i)
			if err != nil {
				return err
			}
			if strings.HasSuffix(msg.Subject, ".chunk") {
				chunks.Write(msg.Data)
			}
		}
		return hasTokens(2 * tokens)(chunks.String()) // in a delta, and in the chunk that ends its block
	}
}

func export(ctx context.Context, session *bus.Session, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	return errors.Join(session.Export(ctx, out), out.Flush(), file.Close())
}
