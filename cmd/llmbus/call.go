package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// abortTime is how long an interrupted call waits for its outcome.
const abortTime = 5 * time.Second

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
	if c.Int("max-tokens") < 0 {
		return usagef("--max-tokens cannot be negative")
	}
	id, req, err := readRequest(c, c.Args().Slice())
	if err != nil {
		return err
	}
	req.Route, req.Model, req.System, req.Options.MaxTokens = c.String("route"), c.String("model"), c.String("system"), c.Int("max-tokens")
	return withCaller(c, id, func(conn connection) error {
		if conn.pipeline == nil { // another process makes the call
			if err := checkServedRoute(c, conn, req.Route); err != nil {
				return err
			}
		}
		session, err := conn.client.Session(id, nil)
		if err != nil {
			return err
		}
		if c.IsSet("session") {
			mentionEarlierCall(c, session, req.ID)
		} else if !c.Bool("json") {
			fmt.Fprintln(c.App.ErrWriter, "session", id)
		}
		return showCall(c, session, req)
	})
}

// mentionEarlierCall explains a wait that may be long, such as for the call of a command that was killed.
func mentionEarlierCall(c *cli.Context, session *bus.Session, own string) {
	if mentionEarlierRun(c, session, "") {
		return
	}
	if earlier, err := session.Current(c.Context); err == nil && earlier.Ref().CallID != own {
		fmt.Fprintf(c.App.ErrWriter, "waiting for call %s, which is still under way: `llmbus cancel %s` aborts it\n", console.Line(earlier.Ref().CallID, events.MaxIDLength), session.ID())
	}
}

func showCall(c *cli.Context, session *bus.Session, req bus.Request) error {
	out := bufio.NewWriter(c.App.Writer) // keeps the first write error
	view := console.CallView{Out: out, Progress: c.App.ErrWriter, Live: console.IsTerminal(c.App.Writer)}
	if c.Bool("json") {
		view.Out, view.Live = io.Discard, false
	}
	req.Deadline = deadline(c)
	outcome, err := streamToOutcome(c.Context, session, req, func(u bus.Update) {
		view.Show(u)
		_ = out.Flush()
	})
	if c.Bool("json") {
		if err != nil && outcome.Failure == nil {
			outcome.Session, outcome.Failure = session.ID(), bus.FailureOf(err)
		}
		_ = json.NewEncoder(out).Encode(outcome)
	}
	return errors.Join(err, out.Flush())
}

// streamToOutcome is Session.Stream, except that after an interrupt it stays for the outcome, which may yet be the answer.
func streamToOutcome(ctx context.Context, session *bus.Session, req bus.Request, watch func(bus.Update)) (bus.Outcome, error) {
	call, err := session.Send(ctx, req)
	if err != nil {
		return bus.Outcome{}, err
	}
	following, leave := context.WithCancelCause(context.WithoutCancel(ctx))
	defer leave(nil)
	defer context.AfterFunc(ctx, func() {
		aborting, cancel := context.WithTimeout(following, abortTime)
		defer cancel()
		if err := call.Cancel(aborting); err != nil {
			leave(llm.Failf(bus.CodeUnavailable, "interrupted, but call %s could not be cancelled: %v", call.Ref().CallID, err))
		}
		<-aborting.Done()
		leave(context.Cause(ctx))
	})()
	var u bus.Update
	for u, err = range call.Updates(following) {
		watch(u)
	}
	if u.Outcome == nil {
		return bus.Outcome{Session: session.ID(), CallRef: call.Ref()}, err
	}
	return *u.Outcome, err
}

// readRequest reads what call and run share. Without --session, the session is a fresh one.
func readRequest(c *cli.Context, words []string) (session string, req bus.Request, err error) {
	if c.Duration("timeout") < 0 {
		return "", req, usagef("--timeout cannot be negative")
	}
	prompt, err := readPrompt(c, words)
	if err != nil {
		return "", req, err
	}
	session, req = events.NewID(), bus.Prompt(prompt)
	if c.IsSet("session") {
		session = c.String("session")
	}
	req.ID = c.String("id")
	req.Labels, err = labels(c)
	return session, req, cmp.Or(err, usage(events.ValidateID("session", session)))
}

// deadline counts --timeout from now. It is zero if there is none.
func deadline(c *cli.Context) time.Time {
	if c.Duration("timeout") == 0 {
		return time.Time{}
	}
	return time.Now().Add(c.Duration("timeout"))
}

// readPrompt joins arguments into a prompt, or reads it from stdin.
func readPrompt(c *cli.Context, args []string) (string, error) {
	prompt := strings.Join(args, " ")
	if prompt == "-" {
		text := transform.NewReader(c.App.Reader, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
		piped, err := io.ReadAll(io.LimitReader(text, llm.MaxRequestBytes+1))
		if err != nil {
			return "", usagef("read the prompt: %w", err)
		}
		prompt = string(piped)
	}
	switch {
	case len(prompt) > llm.MaxRequestBytes:
		return "", usagef("the prompt is past the limit of %d MiB for a request", llm.MaxRequestBytes>>20)
	case strings.TrimSpace(prompt) == "":
		return "", usagef("the prompt is empty: give it as an argument, or - to read it from stdin")
	}
	return prompt, nil
}
