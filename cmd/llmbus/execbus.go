package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/recording"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// execConfig returns the routes to record from, and the variables that the file names. A replay can do without the file.
func execConfig(path string, mode recording.Mode) (c llmbus.Config, variables []string, err error) {
	file, err := config.Load(path, os.Getenv)
	switch {
	case mode == recording.Replay && errors.Is(err, fs.ErrNotExist):
		return c, nil, nil
	case mode == recording.Replay || err != nil:
		return c, file.Variables(), err
	}
	c, err = recording.LoadConfig(path)
	if path == "" {
		if len(c.Routes) == 1 {
			c.DefaultRoute = slices.Collect(maps.Keys(c.Routes))[0] // and stays so beside the route that follows
		}
		matchSDKs(c.Routes)
	}
	return c, file.Variables(), err
}

// matchSDKs makes the usual routes go where the program's SDKs would have gone, in their own dialects.
func matchSDKs(routes map[string]llmbus.Route) {
	for name, variable := range map[string]string{"openai": openAIBaseURL, "anthropic": anthropicBaseURL} {
		if route, ok := routes[name]; ok {
			route.BaseURL = strings.TrimSpace(os.Getenv(variable))
			routes[name] = route
		}
	}
	if route, ok := routes["openai"]; ok {
		route.Dialect = llm.OpenAIChat
		routes[string(llm.OpenAIChat)] = route
	}
}

// endpoints is how a program reaches a private bus.
type endpoints struct{ nats, http, token string }

// privateBus keeps everything in memory, and serves one program.
type privateBus struct {
	endpoints
	journal *journal.Journal
	stops   []func() error
}

// startPrivateBus returns a bus to close even with an error.
func startPrivateBus(ctx context.Context, c llmbus.Config, rec *recording.Recording) (*privateBus, error) {
	b := &privateBus{}
	if guard.NeedsToken() {
		b.token = rand.Text()
	}
	dir, err := os.MkdirTemp("", "llmbus-exec")
	if err != nil {
		return b, err
	}
	b.stops = append(b.stops, func() error { return os.RemoveAll(dir) })
	server, err := embedded.Start(embedded.Options{StoreDir: dir, Listen: embedded.AnyPort, Token: b.token, Logger: c.Logger})
	if err != nil {
		return b, err
	}
	b.onClose(server.Close)
	nc, err := server.Connect()
	if err != nil {
		return b, err
	}
	b.onClose(nc.Close)
	if err := topology.Provision(ctx, nc, events.DefaultNamespace, topology.Storage{InMemory: true}); err != nil {
		return b, err
	}
	if c.Listener, err = guard.Listen(embedded.AnyPort, b.token); err != nil {
		return b, err
	}
	b.nats, b.http = server.URL(), "http://"+c.Listener.Addr().String()
	c.Token, c.Drain = b.token, time.Millisecond
	pipeline, err := llmbus.Start(host.WithHook(ctx, func(p *host.Pipeline) error {
		b.journal = p.Journal
		err := rec.Install(p)
		p.Gateway.DialectRoutes = rec.DialectRoutes(p.Caller.Routes)
		return err
	}), nc, c)
	if err == nil {
		b.stops = append(b.stops, pipeline.Close)
	}
	return b, err
}

func (b *privateBus) onClose(stop func()) {
	b.stops = append(b.stops, func() error {
		stop()
		return nil
	})
}

func (b *privateBus) close() (err error) {
	for _, stop := range slices.Backward(b.stops) {
		err = cmp.Or(err, stop())
	}
	return err
}
