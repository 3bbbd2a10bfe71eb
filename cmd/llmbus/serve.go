package main

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/gateway"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name: "serve", Usage: "run the services, on an embedded NATS server unless --nats is given",
		Flags: busFlags(
			&cli.StringFlag{Name: "nats-listen", Value: "127.0.0.1:4222", EnvVars: []string{"LLMBUS_NATS_LISTEN"}, Usage: "`ADDR` of the embedded server"},
			&cli.StringFlag{Name: "http", Value: gateway.DefaultAddress, EnvVars: []string{"LLMBUS_HTTP"}, Usage: "`ADDR` of the HTTP gateway"},
			&cli.StringFlag{Name: "metrics", EnvVars: []string{"LLMBUS_METRICS"}, Usage: "also serve /metrics at `ADDR`, for a process with no gateway"},
			&cli.StringFlag{Name: "only", EnvVars: []string{"LLMBUS_ONLY"}, Usage: "run just these `SERVICES`, such as caller,retrier"},
			&cli.DurationFlag{Name: "drain", Value: caller.DefaultDrain, EnvVars: []string{"LLMBUS_DRAIN"}, Usage: "how long running requests and attempts may go on after SIGTERM"},
			healthFlag("answer `ADDR`/healthz, for a container's health check"),
		),
		Before: noArguments, Action: serve,
	}
}

func serve(c *cli.Context) (err error) {
	s, err := readSettings(c, slog.LevelInfo)
	if err != nil {
		return err
	}
	if s.Listen = c.String("nats-listen"); s.Listen == "" {
		return usagef("--nats-listen needs an address, such as 127.0.0.1:4222")
	}
	only := strings.FieldsFunc(strings.ToLower(c.String("only")), func(r rune) bool { return r == ',' || r == ' ' })
	pipeline := s.pipeline()
	drain := max(c.Duration("drain"), time.Nanosecond) // to a service, 0 is its default
	pipeline.Caller.Drain = drain
	if len(only) == 0 || slices.Contains(only, "caller") {
		if pipeline.Caller.Routes, err = s.config.Build(os.Getenv); err != nil {
			return usage(err)
		}
		warnOfRoutes(s.Logger, pipeline.Caller.Routes)
	}
	var listening []any
	if len(only) == 0 || slices.Contains(only, "gateway") {
		listener, err := host.ListenHTTP(c.String("http"), s.Token)
		if err != nil {
			return usage(err)
		}
		defer listener.Close()
		pipeline.Gateway.Listener, pipeline.Gateway.Token, pipeline.Gateway.Drain = listener, s.Token, drain
		pipeline.Timeline = true
		listening = []any{"http", "http://" + listener.Addr().String()}
	}

	link, err := host.Connect(c.Context, s.Target)
	if err != nil {
		return usage(err)
	}
	defer func() { err = errors.Join(err, link.Close()) }()
	link.ReportDurability()
	stopMetrics, err := link.Measure(&pipeline, c.String("metrics"))
	if err != nil {
		return usage(err)
	}
	defer stopMetrics()
	group, err := link.Run(c.Context, pipeline, only...)
	if err != nil {
		return usage(err)
	}
	stopHealth, err := link.ServeHealth(c.String("health"))
	if err != nil {
		return usagef("--health: %w", err)
	}
	defer stopHealth()
	link.Ready()
	s.Logger.With(listening...).Info("ready", "nats", link.URL(), "namespace", s.Namespace)
	select {
	case <-c.Context.Done():
		s.Logger.Info("draining")
	case <-group.Failed():
	}
	return nil
}

func warnOfRoutes(logger *slog.Logger, routes caller.Routes) {
	if len(routes.ByName) == 0 {
		logger.Warn(routes.Unknown("").Message)
	}
	for _, route := range routes.ByName {
		if route.Unusable != nil {
			logger.Warn(route.Unusable.Message)
		}
	}
}
