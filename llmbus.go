// Package llmbus runs llmbus's services inside your program, on your own NATS connection.
//
//	config, err := llmbus.LoadConfig("llmbus.yaml")
//	if err != nil {
//		return err
//	}
//	pipeline, err := llmbus.Start(ctx, nc, config)
//	if err != nil {
//		return err
//	}
//	defer pipeline.Close()
//	outcome, err := pipeline.Client().NewSession(nil).Ask(ctx, bus.Prompt("Why is the sky blue?"))
//
// A program that only makes calls needs just [github.com/llmbus/llmbus/pkg/bus].
package llmbus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// flushTimeout bounds sending the last acknowledgements. Losing them only causes redeliveries.
const flushTimeout = time.Second

// Pipeline is a running set of services.
type Pipeline struct {
	client *bus.Client
	close  func() error

	reloading sync.Mutex
	started   Config
	group     *host.Group
}

// Start provisions the namespace if it needs that, and runs the services on nc
// until Close. The server needs JetStream, and version 2.12 or later. Ending ctx
// only interrupts the start. The connection stays yours to close, after the pipeline.
func Start(ctx context.Context, nc *nats.Conn, config Config) (_ *Pipeline, err error) {
	defer func() {
		if err != nil && config.Listener != nil {
			config.Listener.Close()
		}
	}()
	if nc == nil || nc.Opts.NoEcho {
		return nil, errors.New("llmbus needs a NATS connection without NoEcho, since its services send to each other")
	}
	services, err := config.services()
	if err != nil {
		return nil, err
	}
	options := journal.Options{Namespace: events.Namespace(config.Namespace), Domain: config.Domain, Logger: cmp.Or(config.Logger, slog.Default())}
	if err := provision(ctx, nc, options, config.resolved().Topology(config.Domain)); err != nil {
		return nil, err
	}
	j, err := journal.Open(ctx, nc, options)
	if err != nil {
		return nil, err
	}
	services.Journal = j
	group, err := services.Start(ctx, config.Services...)
	if err != nil {
		j.Close()
		return nil, err
	}
	stop := func() error {
		err := group.Stop()
		j.Close()
		if nc.IsConnected() {
			_ = nc.FlushTimeout(flushTimeout)
		}
		return err
	}
	return &Pipeline{client: bus.On(j), close: sync.OnceValue(stop), started: config, group: group}, nil
}

// provision first looks whether there is any need, since on a shared server it may be an administrator's job.
func provision(ctx context.Context, nc *nats.Conn, o journal.Options, storage topology.Storage) error {
	if done, err := topology.Provisioned(ctx, nc, o.Namespace, storage); done || err != nil {
		return err
	}
	err := topology.Provision(ctx, nc, o.Namespace, storage)
	if errors.Is(err, nats.ErrPermissionViolation) {
		o.Logger.Warn("the namespace is not set up as this version and configuration want, and this NATS user may not change it: run `llmbus provision` as an administrator")
		return nil
	}
	return err
}

// Client returns a client on the pipeline's connection. It works until Close.
func (p *Pipeline) Client() *bus.Client { return p.client }

// Failed is closed when a service has stopped by itself. Close then says why.
func (p *Pipeline) Failed() <-chan struct{} { return p.group.Failed() }

// Close lets running attempts finish, for up to Config.Drain, and stops the services.
// Calls that have no outcome yet stay in the log, and go on at the next start.
func (p *Pipeline) Close() error { return p.close() }
