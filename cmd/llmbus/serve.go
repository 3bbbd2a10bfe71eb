package main

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/health"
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
	hangups := make(chan os.Signal, 1) // one that comes during the start waits for it
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	s, err := serveSettings(c)
	if err != nil {
		return err
	}
	if err := s.checkCredentials(); err != nil {
		return err
	}
	var addresses []any
	if s.runs("gateway") {
		if s.Listener, err = guard.Listen(c.String("http"), s.Token); err != nil {
			return usagef("HTTP listener (--http): %w", err)
		}
		defer s.Listener.Close()
		addresses = []any{"http", "http://" + s.Listener.Addr().String()}
	}
	conn, err := connect(c.Context, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.close()) }()
	url := conn.nc.ConnectedUrlRedacted()
	var checks *health.Checks
	err = conn.start(c.Context, func(p *host.Pipeline) error {
		checks, p.FirstCall = p.Health, s.firstCall()
		if s.runs("caller") {
			warnOfRoutes(s.Logger, p.Caller.Routes)
		}
		if conn.local == nil {
			reportDurability(c.Context, p.Journal)
		} else {
			server := conn.local.Server
			url = server.URL()
			if server.StageInMemory(p.Journal.Names().Stream()) {
				p.Journal.BatchesAreCheap()
			}
			server.Supervise()
			checks.Add("the NATS server can store nothing", server.Check)
		}
		return conn.measure(p, c.String("metrics"))
	})
	if err != nil {
		return err
	}
	stopHealth, err := host.ServeHealth(checks, c.String("health"), s.Logger)
	if err != nil {
		return usagef("--health: %w", err)
	}
	defer stopHealth()
	conn.ready()
	s.Logger.With(addresses...).Info("ready", "nats", url, "namespace", s.Namespace)
	for {
		select {
		case <-hangups:
			reload(conn.pipeline, c.String("config"), s.Logger)
		case <-c.Context.Done():
			s.Logger.Info("draining")
			return nil
		case <-conn.pipeline.Failed():
			return nil
		}
	}
}

func serveSettings(c *cli.Context) (settings, error) {
	s, err := readSettings(c, slog.LevelInfo)
	if err != nil {
		return s, err
	}
	s.natsListen = c.String("nats-listen")
	if s.natsListen == "" {
		return s, usagef("--nats-listen needs an address, such as 127.0.0.1:4222")
	}
	s.Services = strings.Fields(strings.ToLower(strings.ReplaceAll(c.String("only"), ",", " ")))
	s.Drain = max(c.Duration("drain"), time.Nanosecond) // 0 would mean the default
	opensPort := s.natsURL == "" || s.runs("gateway") || c.String("metrics") != ""
	if !opensPort {
		return s, nil
	}
	s.Token, err = guard.Token(s.Token)
	if s.Token != os.Getenv(tokenVariable) {
		s.Logger.Info("clients need the generated token, which `llmbus token` prints")
	}
	return s, usage(err)
}

func (s settings) runs(service string) bool {
	return len(s.Services) == 0 || slices.Contains(s.Services, service)
}

func warnOfRoutes(logger *slog.Logger, routes caller.Routes) {
	if len(routes.ByName) == 0 {
		logger.Warn(routes.Unknown("").Message)
	}
	for _, route := range routes.ByName {
		for _, reason := range route.MissingKeys() {
			logger.Warn(reason)
		}
	}
}
