package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
)

const (
	demoPrompt = "Why is the sky blue?"
	demoAnswer = "Air scatters blue light far more than red, so blue reaches you from all over the sky."
	demoPace   = 20 * time.Millisecond
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name: "demo", Usage: "a tour that needs no key: a cut stream, its recorded retry, the log, and its replay",
		Before: noArguments, Action: demo,
	}
}

func demo(c *cli.Context) (err error) {
	dir, err := os.MkdirTemp("", "llmbus-demo")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	t := tour{out: c.App.Writer, logger: newLogger(c, slog.LevelWarn)}

	t.say("1. A call to a mock provider, which cuts its first reply off halfway.")
	liveData := filepath.Join(dir, "live")
	first, err := t.callMock(c.Context, liveData)
	if err != nil {
		return err
	}
	t.say("\n2. The recorder's session.jsonl. The cut half stays as evidence, and is not the answer.")
	recording := filepath.Join(liveData, "sessions")
	if err := t.showLog(recording); err != nil {
		return err
	}
	t.say("\n3. The provider is gone. The same call replays from that file, failure and retry included.")
	second, err := t.call(c.Context, filepath.Join(dir, "replay"), llmbus.Route{Dialect: replayer.Dialect, Recording: recording})
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(first.Message.Content, second.Message.Content) || first.Attempts != second.Attempts {
		return errors.New("the replay differs from its recording")
	}
	t.say(fmt.Sprintf("\nThe same answer after the same %d attempts, with no provider and no key.", second.Attempts))
	_, err = fmt.Fprintf(t.out, "Next, set a key such as OPENAI_API_KEY and run: llmbus call %q\n", demoPrompt)
	return err
}

type tour struct {
	out    io.Writer
	logger *slog.Logger
}

func (t tour) say(line string) { fmt.Fprintf(t.out, "%s\n\n", line) }

func (t tour) callMock(ctx context.Context, data string) (bus.Outcome, error) {
	provider, err := mock.Listen(mock.Config{Text: demoAnswer, Script: []mock.Step{mock.PartialDisconnect.WithPace(demoPace), mock.Success.WithPace(demoPace)}})
	if err != nil {
		return bus.Outcome{}, err
	}
	defer provider.Close()
	return t.call(ctx, data, llmbus.Route{Dialect: llm.OpenAIChat, BaseURL: provider.URL + "/v1", Model: "demo"})
}

// call runs a whole bus for one call.
func (t tour) call(ctx context.Context, data string, route llmbus.Route) (outcome bus.Outcome, err error) {
	var s settings
	s.Routes = map[string]llmbus.Route{"mock": route}
	s.DataDir, s.Namespace, s.Logger = data, string(events.DefaultNamespace), t.logger
	id := events.NewID()
	err = s.withBus(ctx, id, func(conn connection) error {
		session, err := conn.client.Session(id, nil)
		if err != nil {
			return err
		}
		out := &indented{Writer: t.out}
		fmt.Fprintln(out, ">", demoPrompt)
		view := console.CallView{Out: out, Progress: out, Live: true}
		outcome, err = session.Stream(ctx, bus.Prompt(demoPrompt), view.Show)
		return err
	})
	return outcome, err
}

func (t tour) showLog(recording string) error {
	paths, err := replayer.Files(recording)
	if err != nil {
		return err
	}
	var began time.Time
	for e, err := range events.ReadPath(paths[0]) {
		if err != nil {
			return err
		}
		if e.Seq == events.NoSeq {
			began = e.Time
			continue
		}
		_, rest, _ := strings.Cut(console.Event(e), e.Session)
		fmt.Fprintf(t.out, "   %4d ms%s\n", e.Time.Sub(began).Milliseconds(), rest)
	}
	return nil
}

// indented sets each line in from the margin.
type indented struct {
	io.Writer
	midLine bool
}

func (w *indented) Write(p []byte) (int, error) {
	for line := range strings.Lines(string(p)) {
		if !w.midLine {
			line = "   " + line
		}
		if _, err := io.WriteString(w.Writer, line); err != nil {
			return 0, err
		}
		w.midLine = !strings.HasSuffix(line, "\n")
	}
	return len(p), nil
}
