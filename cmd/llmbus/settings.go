package main

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/adrg/xdg"
	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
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
		text(access, "nats-domain", "LLMBUS_NATS_DOMAIN", "JetStream domain `NAME`, if the server is a leaf node and JetStream is elsewhere"),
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
	llmbus.Config
	natsURL     string // of an outside server; if empty, the data directory's is used
	natsOptions []nats.Option
	natsListen  string // set by serve alone
}

func readSettings(c *cli.Context, level slog.Level) (s settings, err error) {
	if s.Config, err = llmbus.LoadConfig(c.String("config")); err != nil {
		return s, usage(err)
	}
	s.DataDir = cmp.Or(c.String("data"), filepath.Join(xdg.DataHome, "llmbus"))
	s.Namespace = cmp.Or(c.String("namespace"), string(events.DefaultNamespace))
	s.Token = os.Getenv(tokenVariable)
	s.Logger = newLogger(c, level)
	s.natsURL = c.String("nats")
	s.Domain = c.String("nats-domain")
	s.natsOptions, err = natsOptions(c)
	return s, usage(cmp.Or(err, events.Namespace(s.Namespace).Validate(), natsconn.ValidateDomain(s.Domain)))
}

func (s settings) file() config.Config {
	return config.Config{DefaultRoute: s.DefaultRoute, Routes: s.Routes, Storage: s.Storage}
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
