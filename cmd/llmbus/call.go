package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// ownCallerDrain lets an interrupted command's own caller hear the cancel and record it.
const ownCallerDrain = 2 * time.Second

func callCommand() *cli.Command {
	return &cli.Command{
		Name: "call", Usage: "make one turn and stream its answer; a PROMPT of - reads stdin", ArgsUsage: "PROMPT",
		Flags: busFlags(
			&cli.StringFlag{Name: "route", Usage: "send to this `ROUTE`, not the default one"},
			&cli.StringFlag{Name: "model", Usage: "ask for this `MODEL`, not the route's own"},
			&cli.StringFlag{Name: "session", Usage: "open or continue this `SESSION`"},
			&cli.StringFlag{Name: "id", Usage: "the call's `ID`: the same one in the same session joins that call"},
			&cli.StringFlag{Name: "system", Usage: "the system prompt's `TEXT`"},
			&cli.IntFlag{Name: "max-tokens", Usage: "end the reply after `N` tokens", DefaultText: "the provider's"},
			&cli.DurationFlag{Name: "timeout", Usage: "fail the call as DEADLINE after this `DURATION`", DefaultText: "none"},
			labelFlag("tag the call with"), jsonFlag("the outcome as one JSON object"),
		),
		Action: call,
	}
}

func call(c *cli.Context) error {
	req, err := callRequest(c)
	if err != nil {
		return err
	}
	id := events.NewID()
	if c.IsSet("session") {
		id = c.String("session")
	}
	if err := events.ValidateID("session", id); err != nil {
		return usage(err)
	}
	return withBus(c, func(conn connection) error {
		if conn.Unserved {
			err = serveOwnSession(c, conn, id)
		} else {
			err = checkServedRoute(c, conn, req.Route)
		}
		if err != nil {
			return err
		}
		session, err := conn.client.Session(id, nil)
		if err != nil {
			return err
		}
		if !c.IsSet("session") && !c.Bool("json") {
			fmt.Fprintln(c.App.ErrWriter, "session", id)
		}
		return showCall(c, session, req)
	})
}

func serveOwnSession(c *cli.Context, conn connection, session string) (err error) {
	pipeline := conn.settings.pipeline()
	pipeline.Caller.Session, pipeline.Caller.Drain = session, ownCallerDrain
	if pipeline.Caller.Routes, err = conn.settings.config.Build(os.Getenv); err != nil {
		return usage(err)
	}
	_, err = conn.Run(c.Context, pipeline, "caller")
	return err
}

func showCall(c *cli.Context, session *bus.Session, req bus.Request) error {
	out := bufio.NewWriter(c.App.Writer) // keeps the first write error
	view := console.CallView{Out: out, Progress: c.App.ErrWriter, Live: console.IsTerminal(c.App.Writer)}
	if c.Bool("json") {
		view.Out, view.Live = io.Discard, false
	}
	if timeout := c.Duration("timeout"); timeout > 0 {
		req.Deadline = time.Now().Add(timeout)
	}
	outcome, err := session.Stream(c.Context, req, func(u bus.Update) {
		view.Show(u)
		_ = out.Flush()
	})
	if c.Bool("json") {
		if err != nil && outcome.Failure == nil {
			outcome = bus.Outcome{Session: session.ID(), Failure: bus.FailureOf(err)}
		}
		_ = json.NewEncoder(out).Encode(outcome)
	}
	return errors.Join(err, out.Flush())
}

func callRequest(c *cli.Context) (bus.Request, error) {
	prompt := strings.Join(c.Args().Slice(), " ")
	if prompt == "-" {
		text := transform.NewReader(c.App.Reader, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
		piped, err := io.ReadAll(io.LimitReader(text, llm.MaxRequestBytes+1))
		if err != nil {
			return bus.Request{}, usagef("read the prompt: %w", err)
		}
		prompt = string(piped)
	}
	switch {
	case len(prompt) > llm.MaxRequestBytes:
		return bus.Request{}, usagef("the prompt is past the limit of %d MiB for a request", llm.MaxRequestBytes>>20)
	case strings.TrimSpace(prompt) == "":
		return bus.Request{}, usagef("the prompt is empty: give it as an argument, or - to read it from stdin")
	}
	req := bus.Prompt(prompt)
	req.ID, req.Route, req.Model, req.System = c.String("id"), c.String("route"), c.String("model"), c.String("system")
	req.Options.MaxTokens = c.Int("max-tokens")
	var err error
	req.Labels, err = labels(c)
	return req, err
}
