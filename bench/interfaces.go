package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// size is a call's prompt and reply.
type size struct{ promptBytes, tokens, repeats int }

var sizes = []size{{200, 37, 31}, {700_000, 43_000, 5}}

func (s size) model() string  { return fmt.Sprint("burst-", s.tokens) }
func (s size) prompt() string { return strings.Repeat("naïve ", s.promptBytes/7) }

// stopwatch prints a row for each way in: its median time at each size.
type stopwatch struct {
	ctx  context.Context
	errs []error
}

func (w *stopwatch) row(what string, do func(size) error) {
	fmt.Printf("%-46s", what)
	for _, s := range sizes {
		seen := drive(w.ctx, 1, 0, func(n int) bool { return n <= s.repeats }, func(context.Context, string) ([]time.Duration, error) { return nil, do(s) })
		if err := seen.err(); err != nil {
			w.errs = append(w.errs, fmt.Errorf("%s: %w", what, err))
		}
		fmt.Printf(" %9.1f ms", percentileMs(seen.took, 50))
	}
	fmt.Println()
}

// interfacesPart times making one call, and reading it back, through each interface that users have.
func interfacesPart(ctx context.Context, l *lab) error {
	fmt.Printf("%-46s %12s %12s\n", "", "small", "large")
	w := &stopwatch{ctx: ctx}
	err := withClient(ctx, l, func(client *bus.Client, server *child) error {
		timeCalls(w, l, client, server)
		return timeReads(w, l, client, server)
	})
	return errors.Join(err, timeDialects(w, *l), errors.Join(w.errs...))
}

func timeCalls(w *stopwatch, l *lab, client *bus.Client, server *child) {
	post := func(url string, stream bool) func(size) error {
		return func(s size) error {
			body := fmt.Sprintf(`{"model":%q,"stream":%v,"max_tokens":99999,"messages":[{"role":"user","content":%q}]}`, s.model(), stream, s.prompt())
			reply, err := fetch(w.ctx, http.MethodPost, url, body)
			return errors.Join(err, checkWhole(s.model(), reply))
		}
	}
	w.row("the provider itself", post(l.provider.baseURL()+"/chat/completions", true))
	w.row("pkg/bus", func(s size) error { return follow(w.ctx, client.NewSession(nil), s.model(), s.prompt()) })
	for _, path := range []string{"/chat/completions", "/messages"} {
		w.row("POST /v1"+path+", streamed", post(server.baseURL()+path, true))
		w.row("POST /v1"+path, post(server.baseURL()+path, false))
	}
	w.row("NATS request", func(s size) error {
		reply, err := server.conn.Request("llmbus-api.call", fmt.Appendf(nil, `{"model":%q,"prompt":%q}`, s.model(), s.prompt()), time.Minute)
		if err != nil {
			return err
		}
		return checkWhole(s.model(), string(reply.Data))
	})
	for _, where := range []struct{ what, data string }{{"llmbus call", server.data}, {"llmbus call, with no serve", filepath.Join(l.dir, "unserved")}} {
		w.row(where.what, func(s size) error {
			call := exec.CommandContext(w.ctx, l.binary, "call", "--data", where.data, "--config", l.config, "--model", s.model(), "-")
			call.Stdin = strings.NewReader(s.prompt())
			_, err := timed(call)
			return err
		})
	}
}

func timeReads(w *stopwatch, l *lab, client *bus.Client, server *child) error {
	ids := map[size]string{}
	for _, s := range sizes {
		session := client.NewSession(nil)
		ids[s] = session.ID()
		if follow(w.ctx, session, s.model(), s.prompt()) != nil {
			return errors.New("could not make a session to look at")
		}
	}
	llmbus := func(args ...string) error {
		_, err := timed(exec.CommandContext(w.ctx, l.binary, append(args, "--data", server.data)...))
		return err
	}
	for _, command := range []string{"export", "verify", "explain", "replay", "fork"} {
		w.row("llmbus "+command, func(s size) error { return llmbus(command, ids[s]) })
	}
	w.row("fork, and llmbus delete of the child", func(s size) error {
		parent, err := client.Session(ids[s], nil)
		if err != nil {
			return err
		}
		child := events.NewID()
		if _, err := parent.Fork(w.ctx, bus.ForkOptions{ID: child}); err != nil {
			return err
		}
		return llmbus("delete", child)
	})
	w.row("the timeline page's download", func(s size) error {
		_, err := fetch(w.ctx, http.MethodGet, "http://"+server.http+"/timeline/sessions/"+ids[s]+"/recording", "")
		return err
	})
	return nil
}

// timeDialects uses the mock, which speaks them all. Its own time, a flush for each event, is included.
func timeDialects(w *stopwatch, l lab) error {
	provider, err := mock.Listen(mock.Config{RepeatLast: true, Keep: 1})
	if err != nil {
		return err
	}
	defer provider.Close()
	for _, s := range sizes {
		provider.Script(s.model(), mock.Step{Behaviour: mock.Success.Behaviour, Text: strings.Repeat(string(stampMark)+"word", s.tokens), DeltaSize: 5})
	}
	dialects, routes := []string{"openai-chat", "openai-responses", "anthropic", "gemini"}, "routes:\n"
	for _, dialect := range dialects {
		routes += fmt.Sprintf("  %s: {dialect: %[1]s, baseURL: %q}\n", dialect, provider.URL)
	}
	l.routes = routes
	return withClient(w.ctx, &l, func(client *bus.Client, _ *child) error {
		for _, dialect := range dialects {
			w.row("pkg/bus to the mock as "+dialect, func(s size) error {
				req := bus.Prompt(s.prompt())
				req.Route, req.Model = dialect, s.model()
				outcome, err := client.NewSession(nil).Ask(w.ctx, req)
				return errors.Join(err, checkWhole(s.model(), outcome.Text()))
			})
		}
		return nil
	})
}

func fetch(ctx context.Context, method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %.200s", response.Status, reply)
	}
	return string(reply), err
}
