package llmbus

import (
	"cmp"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/services/caller"
)

// Config says what a pipeline runs. Every field may be left out.
type Config struct {
	// These are the configuration file's sections, as docs/configuration.md describes them.
	DefaultRoute string
	Routes       map[string]Route
	Models       models.Table
	Clients      map[string]Client
	Budgets      []Budget
	Storage      Storage

	// Namespace is the first token of every subject. The default is "llmbus".
	Namespace string
	// Domain is the JetStream domain, if the server is a leaf node and JetStream is elsewhere.
	Domain string
	// Services picks from caller, assembler, retrier, recorder, replayer, retention and gateway. The default is all.
	Services []string
	// DataDir is where the recorder keeps session files. Without it, no recorder runs.
	DataDir string
	// Listener is where the gateway serves HTTP and the timeline page. The gateway closes it, and so does a Start that fails.
	Listener net.Listener
	// Token is the API key that HTTP clients must send. Without it, Listener must be on loopback, and other OS users are refused.
	Token string
	// Drain is how long running requests and attempts may go on once Close is called. The default is 25 s.
	Drain time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger

	file config.Config // for its relative paths, and the line numbers of errors
}

type (
	// Route is a provider or a recording that calls can be sent to.
	Route = config.Route
	// Member is one key or deployment of a route's pool.
	Member = config.Member
	// Retry is a route's retry policy: a preset, and what it overrides.
	Retry = config.Retry
	// Client is a team that has its own token for the gateway, and sees only its own sessions.
	Client = config.Client
	// Budget is the most that the calls with one value of a label, or of one session, may cost in a period.
	Budget = books.Budget
	// Limits bound a route's requests and tokens a minute, over all callers.
	Limits = books.Limits
	// Storage sizes the namespace's streams, and says how long sessions are kept.
	Storage = config.Storage
	// Retention says how long after its last event a session is pruned, and deleted. Zero means never.
	Retention = retention.Policy
)

// LoadConfig reads and checks a configuration file. With an empty path, it
// returns a route for each usual key variable that is set, such as OPENAI_API_KEY.
func LoadConfig(path string) (Config, error) {
	file, err := config.Load(path, os.Getenv)
	return Config{DefaultRoute: file.DefaultRoute, Routes: file.Routes, Models: file.Models, Storage: file.Storage, Clients: file.Clients, Budgets: file.Budgets, file: file}, err
}

// resolved returns the file's settings, with whatever the program has changed.
func (c Config) resolved() config.Config {
	file := c.file
	file.DefaultRoute, file.Routes, file.Models, file.Storage = c.DefaultRoute, c.Routes, c.Models, c.Storage
	file.Clients, file.Budgets = c.Clients, c.Budgets
	return file
}

// services checks the configuration, and returns each service's part of it. It reads keys only for a caller.
func (c Config) services() (p host.Pipeline, err error) {
	file := c.resolved()
	if err := file.Check(); err != nil {
		return p, err
	}
	if len(c.Services) == 0 || slices.Contains(c.Services, "caller") {
		if p.Caller.Routes, err = file.WithLogger(c.Logger).Build(os.Getenv); err != nil {
			return p, err
		}
	}
	p.Recorder.Dir, p.Retention = c.DataDir, live.New(c.Storage.Retention)
	p.Caller.Drain = cmp.Or(c.Drain, caller.DefaultDrain)
	p.Gateway.Drain = p.Caller.Drain
	if c.Listener != nil {
		p.Gateway.Listener, p.Timeline = c.Listener, true
		if p.Gateway.Token, err = guard.Token(c.Token); err != nil {
			return p, err
		}
		table, err := file.BuildClients(os.Getenv, p.Gateway.Token)
		if err != nil {
			return p, err
		}
		p.Gateway.Clients = live.New(table)
	}
	return p, nil
}
