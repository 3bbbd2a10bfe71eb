package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// noWorkerNotice is how long a run may lack a worker before the command says so.
const noWorkerNotice = 2 * time.Second

func runCommand() *cli.Command {
	return &cli.Command{
		Name: "run", Usage: "give a run to an agent's workers and follow it; a PROMPT of - reads stdin", ArgsUsage: "AGENT PROMPT",
		Flags: busFlags(
			&cli.StringFlag{Name: "session", Usage: "open or continue this `SESSION`"},
			&cli.StringFlag{Name: "id", Usage: "the run's `ID`: the same one in the same session joins that run, or resumes it after a failure"},
			&cli.DurationFlag{Name: "timeout", Usage: "fail the run as DEADLINE after this `DURATION`, its waits included", DefaultText: "none"},
			&cli.BoolFlag{Name: "detach", Usage: "print the session's id and return, once the run is stored"},
			labelFlag("tag the run and its calls with"), jsonFlag("the last outcome as one JSON object"),
		),
		Action: runAgent,
	}
}

func runAgent(c *cli.Context) error {
	if c.NArg() < 2 {
		return usagef("run takes an agent's name and a prompt")
	}
	id, req, err := readRequest(c, c.Args().Tail())
	if err != nil {
		return err
	}
	req.Deadline = deadline(c)
	return withSessionID(c, id, func(session *bus.Session) error {
		mentionEarlierRun(c, session, req.ID)
		run, err := session.Start(c.Context, c.Args().First(), req)
		switch {
		case err != nil:
			return showRunOutcome(c, session, bus.Outcome{}, err)
		case c.Bool("detach"):
			return showReceipt(c, run)
		case !c.IsSet("session") && !c.Bool("json"):
			fmt.Fprintln(c.App.ErrWriter, "session", id)
		}
		outcome, err := followRun(c.Context, run, c.Args().First(), c.App.ErrWriter)
		if err != nil && c.Context.Err() != nil {
			err = fmt.Errorf("%w: the run carries on, and `llmbus cancel %s` ends it", context.Canceled, id)
		}
		return showRunOutcome(c, session, outcome, err)
	})
}

// mentionEarlierRun explains a wait that may last days, and reports whether there is one.
func mentionEarlierRun(c *cli.Context, session *bus.Session, own string) bool {
	earlier, err := session.CurrentRun(c.Context)
	if err != nil || earlier.ID() == own {
		return false
	}
	fmt.Fprintf(c.App.ErrWriter, "waiting for run %s, which is still under way: `llmbus cancel %s` ends it\n", console.Line(earlier.ID(), events.MaxIDLength), session.ID())
	return true
}

func showReceipt(c *cli.Context, run *bus.Run) error {
	receipt := struct {
		Session string `json:"session"`
		RunID   string `json:"runId"`
	}{run.Session().ID(), run.ID()}
	return printResult(c, receipt, func(w io.Writer) { fmt.Fprintln(w, receipt.Session) })
}

// followRun writes a line to progress for each thing that the run does, and returns its outcome.
func followRun(ctx context.Context, run *bus.Run, agent string, progress io.Writer) (bus.Outcome, error) {
	view := console.RunView{Progress: progress}
	unclaimed := time.AfterFunc(noWorkerNotice, func() { view.Say("queued: no worker of agent %s has taken the run yet", agent) })
	defer unclaimed.Stop()
	for e, err := range run.Events(ctx) {
		if err != nil {
			return bus.Outcome{}, err
		}
		if e.Type() != events.TypeRunStarted && e.Type() != events.TypeRunResumed {
			unclaimed.Stop()
		}
		view.Show(e)
		if e.Type() == events.TypeRunWaiting {
			pending, _ := run.Session().Pending(ctx) // if the bus has failed, the next event says so
			view.ShowPending(run.Session().ID(), pending)
		}
	}
	return run.Wait(ctx)
}

func showRunOutcome(c *cli.Context, session *bus.Session, outcome bus.Outcome, err error) error {
	if err != nil && outcome.Failure == nil {
		outcome.Session, outcome.Message, outcome.Failure = session.ID(), nil, bus.FailureOf(err)
	}
	return errors.Join(err, printResult(c, outcome, func(w io.Writer) {
		if err == nil {
			view := console.CallView{Out: w, Progress: c.App.ErrWriter}
			view.Show(bus.Update{Kind: bus.Done, Outcome: &outcome})
		}
	}))
}
