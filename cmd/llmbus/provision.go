package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/access"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

func provisionCommand() *cli.Command {
	return &cli.Command{
		Name: "provision", Usage: "create or update a namespace's stream, buckets and consumers, so that serve needs no admin rights",
		Flags: busFlags(
			&cli.BoolFlag{Name: "print", Usage: "print them as JSON, and connect to nothing"},
			&cli.StringFlag{Name: "permissions", Usage: "print the least permissions of `ROLES`, such as agent,caller or all, as NATS configuration, and connect to nothing"},
		),
		Before: noArguments, Action: provision,
	}
}

func provision(c *cli.Context) (err error) {
	s, err := readSettings(c, slog.LevelWarn)
	if err != nil {
		return err
	}
	names := topology.NamesOf(events.Namespace(s.Namespace))
	switch {
	case c.Bool("print") && c.IsSet("permissions"):
		return usagef("give either --print or --permissions")
	case c.IsSet("permissions"):
		config, err := access.ServerConfig(names, s.Domain, strings.Split(strings.ToLower(strings.ReplaceAll(c.String("permissions"), " ", "")), ",")...)
		if err != nil {
			return usagef("--permissions: %w", err)
		}
		_, err = fmt.Fprint(c.App.Writer, config)
		return err
	case c.Bool("print"):
		out := json.NewEncoder(c.App.Writer)
		out.SetIndent("", "  ")
		out.SetEscapeHTML(false)
		return out.Encode(topology.NewPlan(names, s.file().Topology(s.Domain)))
	}
	conn, err := connect(c.Context, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.close()) }()
	if err := conn.provision(c.Context); errors.Is(err, nats.ErrPermissionViolation) {
		return usagef("this NATS user may not provision: %w", err)
	} else if err != nil {
		return usage(err)
	}
	if err := conn.openClient(c.Context); err != nil {
		return err
	}
	stream, limit := conn.Journal.Stream().CachedInfo().Config, "none"
	if bytes := topology.LimitOf(stream); bytes > 0 {
		limit = humanize.IBytes(uint64(bytes))
	} else if stream.MaxBytes > 0 {
		limit = humanize.IBytes(uint64(stream.MaxBytes)) + " for the stream, since the account requires one"
	}
	_, err = fmt.Fprintf(c.App.Writer, "provisioned namespace %s (replicas: %d, size limit: %s)\n", s.Namespace, stream.Replicas, limit)
	return err
}
