package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/telemetry"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/caller"
)

// connection is a command's connection to the bus, and whatever the command runs on it.
type connection struct {
	settings settings
	nc       *nats.Conn
	local    *embedded.Local // nil with an outside server

	// Set by start.
	Journal   *journal.Journal
	client    *bus.Client
	pipeline  *llmbus.Pipeline // nil if the command runs no service
	ownCaller caller.WorkFor   // nil if another process makes the command's calls

	cleanups []func() // run in reverse, after the services have stopped
}

// connect dials the outside server, or joins or starts that of the data directory.
func connect(ctx context.Context, s settings) (_ *connection, err error) {
	conn := &connection{settings: s}
	if s.natsURL != "" {
		conn.nc, err = dialOutside(s.natsURL, slices.Concat(logNATS(s.Logger), s.natsOptions))
		conn.cleanups = []func(){conn.nc.Close}
		return conn, usage(err)
	}
	if s.Domain != "" {
		return nil, usagef("--nats-domain needs --nats: the embedded server has no JetStream domain")
	}
	server := embedded.Options{StoreDir: s.DataDir, Listen: s.natsListen, Token: s.Token, Logger: s.Logger}
	if conn.local, err = embedded.Open(ctx, server, s.Namespace, logNATS(s.Logger)...); err != nil {
		return nil, usage(err)
	}
	conn.nc, conn.cleanups = conn.local.Conn, []func(){conn.local.Close}
	return conn, nil
}

func logNATS(logger *slog.Logger) []nats.Option {
	return []nats.Option{
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { logger.Warn("NATS", "error", err) }),
		nats.DisconnectErrHandler(func(nc *nats.Conn, err error) {
			if nc.IsReconnecting() {
				logger.Warn("lost the connection to NATS, and waiting for it", "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { logger.Info("reconnected to NATS") }),
	}
}

// lacksServices reports whether no other process runs services for this namespace of the data directory.
func (conn *connection) lacksServices() bool {
	return conn.local != nil && (conn.local.Server != nil || conn.local.Owner.Namespace != conn.settings.Namespace)
}

func (conn *connection) provision(ctx context.Context) error {
	return topology.Provision(ctx, conn.nc, events.Namespace(conn.settings.Namespace), conn.settings.file().Topology(conn.settings.Domain))
}

// start runs the services that the settings name, after hook has seen them.
func (conn *connection) start(ctx context.Context, hook func(*host.Pipeline) error) (err error) {
	if conn.lacksServices() {
		// A data directory has no administrator to restore a deleted consumer, so every start does.
		if err := conn.provision(ctx); err != nil {
			return usage(err)
		}
	}
	conn.pipeline, err = llmbus.Start(host.WithHook(ctx, func(p *host.Pipeline) error {
		conn.Journal = p.Journal
		conn.cleanups = append(conn.cleanups, telemetry.Trace(ctx, p.Journal))
		return hook(p)
	}), conn.nc, conn.settings.Config)
	if err == nil {
		conn.client = conn.pipeline.Client()
	}
	return usage(err)
}

// openClient is start for a command that runs no service.
func (conn *connection) openClient(ctx context.Context) (err error) {
	options := journal.Options{Namespace: events.Namespace(conn.settings.Namespace), Domain: conn.settings.Domain, Logger: conn.settings.Logger}
	if conn.Journal, err = journal.Open(ctx, conn.nc, options); err != nil {
		return usage(err)
	}
	conn.client, conn.cleanups = bus.On(conn.Journal), append(conn.cleanups, conn.Journal.Close)
	return nil
}

// ready lets other commands join the data directory.
func (conn *connection) ready() {
	if conn.local != nil {
		conn.local.Ready()
	}
}

func (conn *connection) close() (err error) {
	if conn.local != nil {
		conn.local.AwaitClients()
	}
	if conn.pipeline != nil {
		err = conn.pipeline.Close()
	}
	if conn.local != nil {
		err = cmp.Or(conn.local.Lost(), err)
	}
	for _, cleanup := range slices.Backward(conn.cleanups) {
		cleanup()
	}
	return err
}

// withBus runs use on the bus that the flags name. It starts no caller, so it never spends money.
func withBus(c *cli.Context, use func(connection) error) error { return withCaller(c, "", use) }

// withCaller is withBus for a command that makes calls in a session.
func withCaller(c *cli.Context, session string, use func(connection) error) error {
	s, err := readSettings(c, slog.LevelWarn)
	if err != nil {
		return err
	}
	return s.withBus(c.Context, session, use)
}

// withBus runs, for as long as use does, the services that the data directory lacks.
// That includes a caller only if callerSession is set, and it then works for that session alone.
func (s settings) withBus(ctx context.Context, callerSession string, use func(connection) error) error {
	conn, err := connect(ctx, s)
	if err != nil {
		return err
	}
	if conn.lacksServices() {
		conn.settings.Services = []string{"recorder", "retrier", "assembler"}
	}
	if callerSession != "" && conn.local != nil && (conn.lacksServices() || conn.local.Owner.Temporary) {
		conn.settings.Services = append(conn.settings.Services, "caller")
	}
	if len(conn.settings.Services) == 0 {
		err = conn.openClient(ctx)
	} else {
		err = conn.start(ctx, func(p *host.Pipeline) error {
			p.Caller.Session, p.Caller.Drain = callerSession, ownCallerDrain
			p.Caller.Started = func(workFor caller.WorkFor) { conn.ownCaller = workFor }
			return nil
		})
	}
	if err == nil {
		conn.ready()
		err = use(*conn)
	}
	return errors.Join(err, conn.close())
}

// withSession runs use on the session that is the command's only argument.
func withSession(c *cli.Context, use func(*bus.Session) error) error {
	id, err := sessionArgument(c)
	if err != nil {
		return err
	}
	return withSessionID(c, id, use)
}

// withSessionID runs use on a session of the bus that the flags name.
func withSessionID(c *cli.Context, id string, use func(*bus.Session) error) error {
	return withBus(c, func(conn connection) error {
		session, err := conn.client.Session(id, nil)
		if err != nil {
			return err
		}
		return use(session)
	})
}
