package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rerun"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

const (
	rerunRouteFilter = "from-route"
	// maxRerunName leaves room in a session's id for what follows the name.
	maxRerunName = 64
)

func rerunCommand() *cli.Command {
	return &cli.Command{
		Name: "rerun", Usage: "ask recorded calls again from their recorded history, with a change; it runs no tool", ArgsUsage: "[SESSION|FILE...]",
		Flags: busFlags(append([]cli.Flag{
			&cli.StringFlag{Name: "route", Usage: "send to this `ROUTE`, and ask for its model", DefaultText: "the recorded one"},
			&cli.StringFlag{Name: "model", Usage: "ask for this `MODEL`"},
			&cli.StringFlag{Name: "system", Usage: "put this `TEXT` in the place of each system prompt"},
			&cli.StringFlag{Name: "name", Usage: "the rerun's `NAME`: the same one resumes it, and a new one asks afresh", DefaultText: "made from the command"},
			&cli.IntFlag{Name: "parallel", Value: 8, Usage: "at most `N` calls at once"},
			&cli.BoolFlag{Name: "dry-run", Usage: "say what it would cost, and make no call"},
		}, sessionFilterFlags(rerunRouteFilter)...)...),
		Action: rerunSessions,
	}
}

func rerunSessions(c *cli.Context) error {
	sources, err := rerunSources(c.Args().Slice())
	if err != nil {
		return err
	}
	filter, err := sessionFilter(c, rerunRouteFilter)
	if err != nil {
		return err
	}
	r, err := describeRerun(c)
	if err != nil {
		return err
	}
	return withCaller(c, r.Name, func(conn connection) (err error) {
		r.Journal, r.Client = conn.Journal, conn.client
		r.Price = func(route, model string) *models.Price { return control.Price(c.Context, conn.Journal, route, model) }
		if conn.ownCaller == nil {
			err = checkServedRoute(c, conn, r.Change.Route)
		}
		if err == nil {
			r.Routes, err = control.Ping(c.Context, conn.Journal, control.Caller, r.Name)
		}
		if err == nil && !c.Args().Present() {
			sources, err = filterSources(c.Context, conn.client, filter)
		}
		if err != nil {
			return err
		}
		return planAndRerun(c, conn, r, sources)
	})
}

// describeRerun names the rerun after the command as it was typed, so that typing it again resumes it, even if --since 1h has moved on.
func describeRerun(c *cli.Context) (r rerun.Rerun, err error) {
	r.Change = rerun.Change{Route: c.String("route"), Model: c.String("model")}
	if c.IsSet("system") {
		r.Change.System = new(c.String("system"))
	}
	var filters []string
	for _, flag := range sessionFilterFlags(rerunRouteFilter) {
		if name := flag.Names()[0]; name == "label" && c.IsSet(name) {
			filters = append(filters, c.StringSlice(name)...)
		} else if c.IsSet(name) {
			filters = append(filters, name+" "+c.String(name))
		}
	}
	r.Name = cmp.Or(c.String("name"), rerun.Name(r.Change, filters, c.Args().Slice()))
	switch {
	case c.Args().Present() == (len(filters) > 0):
		return r, usagef("rerun takes either sessions and files, or filters such as --label, --since and --limit")
	case c.Int("parallel") < 1:
		return r, usagef("--parallel must be 1 or more")
	case len(r.Name) > maxRerunName || r.Name[0] == '-' || events.ValidateID("rerun", r.Name) != nil:
		return r, usagef("bad --name %.140q: want at most %d of A-Z a-z 0-9 _ -, and no - first", r.Name, maxRerunName)
	}
	return r, nil
}

// filterSources leaves out the sessions of reruns, this one's included, and those that made no call.
func filterSources(ctx context.Context, client *bus.Client, filter bus.SessionFilter) (sources []rerun.Source, err error) {
	limit := filter.Limit
	filter.Limit = 0
	for s, err := range client.Sessions(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if _, ofRerun := s.Labels[control.RerunLabel]; ofRerun || s.Calls == 0 {
			continue
		}
		if sources = append(sources, rerun.Source{Session: s.ID}); len(sources) == limit {
			break
		}
	}
	return sources, nil
}

func planAndRerun(c *cli.Context, conn connection, r rerun.Rerun, sources []rerun.Source) error {
	plan, err := r.Plan(c.Context, sources)
	if err != nil {
		return usage(err)
	}
	view := console.RerunView{Out: c.App.ErrWriter, Live: console.IsTerminal(c.App.ErrWriter)}
	if c.Bool("dry-run") {
		view.Out = c.App.Writer
	}
	view.Plan(r.Name, plan)
	switch {
	case plan.Calls+plan.Answered == 0:
		return usagef("there is no call to ask again")
	case c.Bool("dry-run"):
		return nil
	}
	defer context.AfterFunc(c.Context, func() {
		fmt.Fprintln(c.App.ErrWriter, "\ninterrupted: waiting for the calls under way, which are paid for")
	})()
	progress, err := r.Run(c.Context, plan, rerun.Options{Parallel: c.Int("parallel"), Serve: conn.serveSession, Progress: view.Progress})
	view.End(progress)
	if plan.Answered+progress.Done > 0 {
		_, printing := fmt.Fprintln(c.App.Writer, diffCommandLine(c, r.Name))
		err = cmp.Or(err, printing)
	}
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted: the same command resumes it")
	case err != nil:
		return fmt.Errorf("%w; the same command resumes it", err)
	case progress.Failed > 0:
		return fmt.Errorf("the first failure was %w; the same command asks the failed calls again", progress.Failure)
	}
	return nil
}

// serveSession has this command's own caller, if it has one, work for one more session. A caller for all would buy calls that others left waiting.
func (conn *connection) serveSession(ctx context.Context, session string) (stop func() error, err error) {
	if conn.ownCaller == nil {
		return func() error { return nil }, nil
	}
	group, err := host.Start(ctx, host.Service{Name: "caller", Run: func(ctx context.Context, ready func()) error {
		return conn.ownCaller(ctx, session, ready)
	}})
	return group.Stop, err
}
