package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// size is how much each interface is given.
type size struct {
	name             string
	bytes, tokens    int // of a prompt or a tool's result, and of a reply
	inputs, sessions int // to embed, and of one call each
}

var sizes = []size{{"small", 200, 37, 1, 10}, {"usual", 70_000, 4_300, 200, 300}, {"ten times", 700_000, 43_000, 2_000, 3_000}}

func (s size) model() string { return fmt.Sprint("burst-", s.tokens) }

// text is new each time, so that nothing stored earlier stands in for it.
func (s size) text() string { return events.NewID() + strings.Repeat(" naïve", s.bytes/7) }

// whole checks that text has one reply.
func (s size) whole(text string) error { return checkWhole(s.model(), text) }

var dialects = []string{"openai-chat", "openai-responses", "anthropic", "gemini"}

// stopwatch times interfaces at one size, on a new `llmbus serve`. That also has a route to the mock for each dialect.
type stopwatch struct {
	size
	ctx    context.Context
	lab    *lab
	mock   *mock.Server
	client *bus.Client
	server *child

	lines []string
	ms    map[string][]float64 // for each line, at each size so far
	err   error
}

// atEachSize makes a row that prints a table: a line for each thing that its parts time, and a column for each size.
func atEachSize(parts ...func(*stopwatch) error) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		provider, err := mock.Listen(mock.Config{RepeatLast: true, Keep: 1})
		if err != nil {
			return err
		}
		defer provider.Close()
		var on deployment
		for _, dialect := range dialects {
			on.routes += fmt.Sprintf("  %s: {dialect: %[1]s, baseURL: %q}\n", dialect, provider.URL)
		}
		w := &stopwatch{ctx: ctx, lab: l, mock: provider, ms: map[string][]float64{}}
		defer w.print()
		for _, w.size = range sizes {
			err := l.withClient(ctx, on, func(client *bus.Client, server *child) error {
				w.client, w.server = client, server
				for _, part := range parts {
					if err := part(w); err != nil {
						return err
					}
				}
				return nil
			})
			if err := errors.Join(w.err, err); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
		return nil
	}
}

// time notes the median time of do, run up to 31 times in half a second. Each result is checked, off the clock.
func (w *stopwatch) time(what string, do func() (string, error), check func(string) error) {
	var took []time.Duration
	for end := time.Now().Add(time.Second / 2); len(took) < 31 && time.Now().Before(end); {
		began := time.Now()
		result, err := do()
		took = append(took, time.Since(began))
		if err == nil {
			err = check(result)
		}
		if err != nil {
			w.err = errors.Join(w.err, fmt.Errorf("%s: %w", what, err))
			return
		}
	}
	if w.ms[what] == nil {
		w.lines = append(w.lines, what)
	}
	slices.Sort(took)
	w.ms[what] = append(w.ms[what], percentileMs(took, 50))
}

func (w *stopwatch) print() {
	fmt.Printf("%-46s", "")
	for _, s := range sizes {
		fmt.Printf(" %12s", s.name)
	}
	for _, what := range w.lines {
		fmt.Printf("\n%-46s", what)
		for _, ms := range w.ms[what] {
			fmt.Printf(" %9.1f ms", ms)
		}
	}
	fmt.Println()
}

// llmbus runs a command that joins the server.
func (w *stopwatch) llmbus(stdin string, args ...string) (string, error) {
	ran, err := w.lab.llmbus(w.ctx, stdin, append(args, "--data", w.server.data)...)
	return ran.stdout, err
}

func (w *stopwatch) request(endpoint, body string) (string, error) {
	reply, err := w.server.conn.Request("llmbus-api."+endpoint, []byte(body), time.Minute)
	if err != nil {
		return "", err
	}
	return string(reply.Data), nil
}

func (w *stopwatch) timeCommand(what string, check func(string) error, args ...string) {
	w.time(what, func() (string, error) { return w.llmbus("", args...) }, check)
}

func (w *stopwatch) timeGet(what, path string, check func(string) error) {
	w.time(what, func() (string, error) { return fetch(w.ctx, "http://"+w.server.http+path, "") }, check)
}

// has checks that a result has part count times.
func has(count int, part string) func(string) error {
	return func(result string) error {
		if got := strings.Count(result, part); got != count {
			return fmt.Errorf("want %q %d times, got it %d times in: %.300s", part, count, got, result)
		}
		return nil
	}
}

func hasTokens(count int) func(string) error { return has(count, string(stampMark)) }
