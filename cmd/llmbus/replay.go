package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func replayCommand() *cli.Command {
	return &cli.Command{
		Name: "replay", ArgsUsage: "SESSION|SUBJECT|FILE",
		Usage: "publish recorded events again, unchanged and in order, to PREFIX.<session>.<kind>",
		Flags: busFlags(append(periodFlags("events"),
			labelFlag("only calls with"),
			&cli.StringFlag{Name: "to", Usage: "the subjects' `PREFIX`; never a live namespace", DefaultText: "llmbus-replay"},
			&cli.StringFlag{Name: "to-nats", Usage: "publish on the server at `URL`, which gets none of the bus's credentials"},
			&cli.StringFlag{Name: "to-nats-creds", Usage: "user credentials `FILE` for that server"},
			&cli.StringFlag{Name: "to-nats-domain", Usage: "publish in the JetStream domain `NAME`"},
			&cli.Float64Flag{Name: "speed", Usage: "go at `X` times the recorded pace", DefaultText: "no waiting"},
			jsonFlag("where the events went as one JSON object"),
		)...),
		Action: replay,
	}
}

func replay(c *cli.Context) error {
	source, err := oneArgument(c)
	if err != nil {
		return err
	}
	opts := bus.ReplayOptions{To: c.String("to"), TargetDomain: c.String("to-nats-domain"), Speed: c.Float64("speed")}
	if opts.Since, opts.Until, err = period(c, time.Local); err != nil {
		return err
	}
	if opts.Labels, err = labels(c); err != nil {
		return err
	}
	if opts.Target, err = dialTarget(c); err != nil {
		return usage(err)
	}
	defer opts.Target.Close()
	namespace := cmp.Or(events.Namespace(c.String("namespace")), events.DefaultNamespace)
	_, missing := os.Stat(source)
	isSubject := missing != nil && (strings.ContainsAny(source, "*>") || topology.NamesOf(namespace).ValidateFilter(source) == nil)
	fromFile := !isSubject && isFile(source)
	switch {
	case fromFile && missing != nil:
		return usagef("%.140q is not a session id, a subject such as %s, or a file: %w", source, namespace.Subject("*", events.KindRetry), missing)
	case fromFile && opts.Target != nil:
		result, err := bus.ReplayFile(c.Context, namespace, source, opts)
		return showReplay(c, result, err)
	}
	return withBus(c, func(conn connection) error {
		publish := conn.client.Replay
		if fromFile {
			publish = conn.client.ReplayFile
		}
		result, err := publish(c.Context, source, opts)
		return showReplay(c, result, err)
	})
}

// dialTarget returns nil if the replay stays on the bus's own server.
func dialTarget(c *cli.Context) (*nats.Conn, error) {
	url, creds := c.String("to-nats"), c.String("to-nats-creds")
	switch {
	case url == "" && (c.IsSet("to-nats") || creds != ""):
		return nil, usagef("--to-nats needs a URL")
	case url == "":
		return nil, nil
	case creds == "":
		return natsconn.Dial(url)
	default:
		return natsconn.Dial(url, nats.UserCredentials(creds))
	}
}

func showReplay(c *cli.Context, r bus.Replayed, err error) error {
	count := english.Plural(r.Events, "event", "")
	switch {
	case err != nil && r.Events > 0:
		return fmt.Errorf("the replay stopped after %s: %w", count, err)
	case err != nil:
		return err
	case r.WithoutPruned:
		fmt.Fprintln(c.App.ErrWriter, "no recorder is running, so pruned sessions were left out")
	}
	return printResult(c, r, func(w io.Writer) {
		if r.Events == 0 {
			fmt.Fprintln(w, "replayed 0 events: none matches")
		} else {
			fmt.Fprintf(w, "replayed %s to %s (stream %s, from sequence %d)\n", count, r.Subject, r.Stream, r.FirstSequence)
		}
	})
}
