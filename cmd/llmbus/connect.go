package main

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/adrg/xdg"
	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/recorder"
)

const tokenVariable = "LLMBUS_TOKEN"

// busFlags returns a command's own flags and those of every command that needs a bus.
func busFlags(own ...cli.Flag) []cli.Flag {
	const where, access = "The bus:", "Access to an outside server:"
	text := func(category, name, variable, usage string) cli.Flag {
		return &cli.StringFlag{Category: category, Name: name, EnvVars: []string{variable}, Usage: usage}
	}
	return append(own,
		text(where, "data", "LLMBUS_DATA", "data directory `DIR` (default: llmbus in the user's data directory)"),
		text(where, "nats", "LLMBUS_NATS", "use the NATS server or cluster at `URL`, not an embedded one"),
		text(where, "namespace", "LLMBUS_NAMESPACE", "first token of every subject, `NAME` (default: llmbus)"),
		text(where, "config", "LLMBUS_CONFIG", "configuration `FILE`"),
		text(access, "nats-creds", "LLMBUS_NATS_CREDS", "user credentials `FILE`"),
		text(access, "nats-nkey", "LLMBUS_NATS_NKEY", "NKey seed `FILE`"),
		text(access, "nats-user", "LLMBUS_NATS_USER", "user `NAME`; the password is read from LLMBUS_NATS_PASSWORD, a token from LLMBUS_NATS_TOKEN"),
		text(access, "nats-ca", "LLMBUS_NATS_CA", "TLS certificate authority `FILE`"),
		text(access, "nats-cert", "LLMBUS_NATS_CERT", "TLS client certificate `FILE`"),
		text(access, "nats-key", "LLMBUS_NATS_KEY", "TLS client key `FILE`"),
	)
}

// settings is what the bus flags say.
type settings struct {
	host.Target
	config config.Config
}

func readSettings(c *cli.Context, level slog.Level) (s settings, err error) {
	if s.config, err = config.Load(c.String("config"), os.Getenv); err != nil {
		return s, usage(err)
	}
	s.Target = host.Target{
		NATS:      c.String("nats"),
		Data:      cmp.Or(c.String("data"), filepath.Join(xdg.DataHome, "llmbus")),
		Namespace: cmp.Or(events.Namespace(c.String("namespace")), events.DefaultNamespace),
		Storage:   topology.Storage{Replicas: int(s.config.Storage.Replicas), MaxBytes: int64(s.config.Storage.MaxBytes)},
		Token:     os.Getenv(tokenVariable),
		Logger:    slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{Level: level})),
	}
	s.NATSOptions, err = natsOptions(c)
	return s, usage(err)
}

func natsOptions(c *cli.Context) ([]nats.Option, error) {
	var options []nats.Option
	if file := c.String("nats-creds"); file != "" {
		options = append(options, nats.UserCredentials(file))
	}
	if file := c.String("nats-nkey"); file != "" {
		option, err := nats.NkeyOptionFromSeed(file)
		if err != nil {
			return nil, err
		}
		options = append(options, option)
	}
	if user := c.String("nats-user"); user != "" {
		options = append(options, nats.UserInfo(user, os.Getenv("LLMBUS_NATS_PASSWORD")))
	}
	if token := os.Getenv("LLMBUS_NATS_TOKEN"); token != "" {
		options = append(options, nats.Token(token))
	}
	if file := c.String("nats-ca"); file != "" {
		options = append(options, nats.RootCAs(file))
	}
	if cert, key := c.String("nats-cert"), c.String("nats-key"); cert != "" || key != "" {
		options = append(options, nats.ClientCert(cert, key))
	}
	return options, nil
}

// pipeline returns the services' settings, less the caller's routes, which only a command that may call reads.
func (s settings) pipeline() host.Pipeline {
	return host.Pipeline{Recorder: recorder.Config{Dir: s.Data}}
}

// connection is a command's hold on the bus.
type connection struct {
	*host.Link
	settings settings
	client   *bus.Client
}

// withBus runs use on the bus that the flags name. Where no llmbus runs on the
// data directory, it runs one meanwhile, with no caller: looking never spends money.
func withBus(c *cli.Context, use func(connection) error) (err error) {
	s, err := readSettings(c, slog.LevelWarn)
	if err != nil {
		return err
	}
	link, err := host.Connect(c.Context, s.Target)
	if err != nil {
		return usage(err)
	}
	defer func() { err = errors.Join(err, link.Close()) }()
	if link.Alone {
		if _, err := link.Run(c.Context, s.pipeline(), host.Unattended...); err != nil {
			return err
		}
	}
	link.Ready()
	return use(connection{link, s, bus.On(link.Journal)})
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
