package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
)

// timeSessions stores many sessions of one short call, and times what looks at them all.
func timeSessions(w *stopwatch) error {
	stored := drive(w.ctx, busClients, 0, upTo(w.sessions), func(ctx context.Context, prompt string) ([]time.Duration, error) {
		return nil, follow(ctx, w.client.NewSession(map[string]string{"team": "support"}), "burst-20", "ticket "+prompt)
	})
	_, err := recorderLag(w.ctx, w.server)
	if err := errors.Join(stored.err(), err); err != nil {
		return err
	}
	allCalls := fmt.Sprintf(`"calls":%d,`, w.sessions)
	w.timeCommand("llmbus sessions", has(w.sessions, "\n"), "sessions", "--json", "--label", "team=support")
	w.timeCommand("llmbus sessions --grep, one match", has(1, "\n"), "sessions", "--json", "--grep", "ticket 1 lorem")
	w.timeCommand("llmbus usage", has(1, allCalls), "usage", "--json", "--by", "team,model")
	w.time("usage by a NATS request", func() (string, error) { return w.request("usage", `{"by":["team","model"]}`) }, has(1, allCalls))
	w.timeGet("the page's list", "/timeline/sessions?label=team=support", has(min(w.sessions, 50), `"updatedAt":`))
	w.timeGet("the page's overview", "/timeline/overview", has(1, `"total":{`+allCalls))

	var name string
	w.time("llmbus rerun", func() (string, error) {
		name = events.NewID() // one that has run would ask nothing
		return w.llmbus("", "rerun", "--label", "team=support", "--model", "burst-21", "--name", name)
	}, func(string) error {
		_, lagErr := recorderLag(w.ctx, w.server)
		usage, err := w.llmbus("", "usage", "--json", "--label", "rerun="+name)
		return errors.Join(lagErr, err, has(1, fmt.Sprintf(`"outputTokens":%d,`, 21*w.sessions))(usage))
	})
	w.timeCommand("llmbus diff of that rerun", has(w.sessions, `"textDiff":`), "diff", "--json", "--ignore-text", name)
	return nil
}

// timeExec records and replays a program that makes one call, and then one that makes many short ones.
func timeExec(w *stopwatch) error {
	self, err := os.Executable()
	for _, program := range []struct {
		what, model string
		calls       int
	}{{"one call", w.model(), 1}, {"short calls, 8 at once", "burst-20", w.sessions}} {
		recording := filepath.Join(w.server.data, "recording-"+program.model)
		for _, mode := range []struct{ what, flag string }{{"record", "--record=all"}, {"replay", "--record="}} {
			w.time("llmbus exec, "+mode.what+" "+program.what, func() (string, error) {
				ran, err := w.lab.llmbus(w.ctx, "", "exec", "--recording", recording, "--config", w.lab.config, mode.flag,
					"--", self, "-role", "client", program.model, strconv.Itoa(program.calls))
				return ran.stdout, err
			}, has(1, fmt.Sprintf("made %d whole calls", program.calls)))
		}
	}
	return err
}

// playClient is the program that exec runs.
func playClient(model, calls string) error {
	count, err := strconv.Atoi(calls)
	seen := drive(context.Background(), 8, 0, upTo(count), streamer(os.Getenv("OPENAI_BASE_URL"), model))
	fmt.Printf("made %d whole calls\n", len(seen.took))
	return errors.Join(err, seen.err())
}
