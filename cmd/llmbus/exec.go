package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/recording"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/services/replayer"
)

const (
	// settleTime is how long a call that the program left behind gets to end. The gateway cancels most at once.
	settleTime  = 3 * time.Second
	shownMisses = 5
)

func execCommand() *cli.Command {
	return &cli.Command{
		Name: "exec", Usage: "run any program against a private bus that replays its calls, or records them", ArgsUsage: "-- COMMAND...",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "recording", Usage: "the recording's folder `DIR`"},
			&cli.StringFlag{Name: "record", EnvVars: []string{recording.ModeVariable}, Usage: "call the real routes for `WHICH` calls: all, or missing"},
			&cli.StringFlag{Name: "config", EnvVars: []string{"LLMBUS_CONFIG"}, Usage: "configuration `FILE` with the routes to record from"},
			&cli.StringSliceFlag{Name: "ignore", KeepSpace: true, Usage: "skip text that matches `REGEXP` when matching requests; may be repeated"},
			&cli.BoolFlag{Name: "by-order", Usage: "replay sessions in their recorded order, whatever they ask"},
			&cli.StringSliceFlag{Name: "redact", KeepSpace: true, Usage: "apply the rule `'REGEXP=>TEXT'` to the recording, and to requests before matching; may be repeated"},
			&cli.StringSliceFlag{Name: "keep", Usage: fmt.Sprintf("spare a `KIND` of content that --redact would remove: %v", redact.Kinds())},
			&cli.Float64Flag{Name: "speed", Usage: "replay at `X` times the recorded pace (default: no waiting); a recording keeps its times only if it is made with this"},
		},
		Action: execProgram,
	}
}

func execProgram(c *cli.Context) (err error) {
	if c.String("recording") == "" || !c.Args().Present() {
		return usagef("exec needs a recording and a command, as in `llmbus exec --recording testdata -- npm test`")
	}
	program := newProgram(c)
	defer program.releaseSignals()
	if program.Err != nil {
		return program.notStarted(program.Err)
	}
	rec, err := openRecording(c)
	if err != nil {
		return usage(err)
	}
	config, secrets, err := execConfig(c.String("config"), rec.Mode)
	if err != nil {
		return usage(err)
	}
	config.Logger = newLogger(c, slog.LevelWarn)
	ctx := context.WithoutCancel(c.Context) // signals are for the program, which may still make calls as it stops
	private, err := startPrivateBus(ctx, config, rec)
	defer func() { err = errors.Join(err, private.close()) }()
	if err != nil {
		return usage(err)
	}
	program.Env = programEnvironment(os.Environ(), secrets, private.endpoints)
	if err := program.Start(); err != nil {
		return program.notStarted(err)
	}
	status, interrupted := program.wait()
	review := execReview{Recording: rec, j: private.journal, out: c.App.ErrWriter}
	if err := review.conclude(ctx, status == 0 && !interrupted); err != nil || status == 0 {
		return err
	}
	return status
}

func openRecording(c *cli.Context) (_ *recording.Recording, err error) {
	o := recording.Options{Path: c.String("recording"), Matching: replayer.Matching{ByOrder: c.Bool("by-order"), Speed: c.Float64("speed")}}
	if o.Mode, err = recording.ParseMode(c.String("record")); err != nil {
		return nil, fmt.Errorf("--record: %w", err)
	}
	if o.Matching.Ignore, err = replayer.CompileIgnore(c.StringSlice("ignore")); err != nil {
		return nil, fmt.Errorf("--ignore: %w", err)
	}
	if err := replayer.CheckSpeed(o.Matching.Speed); err != nil {
		return nil, fmt.Errorf("--speed: %w", err)
	}
	if o.Redactor, err = redact.New(c.StringSlice("redact"), c.StringSlice("keep")); err != nil {
		return nil, err
	}
	rec, err := recording.Open(o)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: to record it, add --record all", err)
	}
	return rec, err
}

// execReview is what follows the program's end.
type execReview struct {
	*recording.Recording
	j   *journal.Journal
	out io.Writer
}

func (r execReview) say(format string, args ...any) {
	fmt.Fprintln(r.out, "llmbus:", console.Text(fmt.Sprintf(format, args...)))
}

// conclude reports misses, and saves the recording of a run that passed.
func (r execReview) conclude(ctx context.Context, passed bool) error {
	misses, err := r.Misses(ctx, r.j)
	switch {
	case err != nil:
		return err
	case len(misses) > 0:
		for _, miss := range misses[:min(len(misses), shownMisses)] {
			r.say("%s", strings.TrimSpace(miss))
		}
		return fmt.Errorf("%s missed the recording. If the change is meant, run again with --record missing", english.Plural(len(misses), "request", ""))
	case r.Mode != recording.Replay && passed:
		return r.save(ctx)
	case r.Mode != recording.Replay:
		r.say("the command failed or was interrupted, so %s stays as it was", r.Path)
		r.setAside(ctx)
	case passed:
		unspent, err := r.Unspent(ctx, r.j)
		if len(unspent) > 0 {
			r.say("nothing asked for %s, such as %s. --record missing drops what is not asked", english.Plural(len(unspent), "recorded call", ""), unspent[0])
		}
		return err
	}
	return nil
}

func (r execReview) save(ctx context.Context) error {
	saved, err := r.Save(ctx, r.j)
	delays := backoff.Exponential{First: 10 * time.Millisecond, Max: settleTime / 4}
	for start := time.Now(); errors.Is(err, recording.ErrUnderWay) && time.Since(start) < settleTime && delays.Wait(ctx) == nil; {
		saved, err = r.Save(ctx, r.j)
	}
	if err != nil {
		r.setAside(ctx)
		return fmt.Errorf("%s was not recorded: %w", r.Path, err)
	}
	r.say("recorded %s: %s", r.Path, saved)
	for _, line := range saved.Redaction {
		r.say("%s", line)
	}
	for _, v := range saved.Volatile {
		r.say("warning: %s. Make it constant, or add --ignore '%s'", v, v.Pattern)
	}
	return nil
}

func (r execReview) setAside(ctx context.Context) {
	if note := r.SetAside(ctx, r.j); note != "" {
		r.say("%s", note)
	}
}
