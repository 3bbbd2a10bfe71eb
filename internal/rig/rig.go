// Package rig runs a bus and chosen services for this project's own tests, which
// need more control than bustest gives: a disk, restarts, a process's worth of state each.
package rig

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/caller"
)

// Key is the value of every key variable that Routes reads.
const Key = "sk-rig-0123456789abcdefSECRET"

// Rig is an embedded server on a temporary directory, with a provisioned namespace.
type Rig struct {
	Server    *embedded.Server
	Dir       string
	Namespace events.Namespace
	Logger    *slog.Logger
	t         testing.TB
}

// New starts a server, and no services.
func New(t testing.TB, storage topology.Storage) *Rig {
	t.Helper()
	r := &Rig{Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), t: t}
	r.listen(embedded.AnyPort)
	t.Cleanup(func() { r.Server.Close() })
	return r.In(events.DefaultNamespace, storage)
}

func (r *Rig) listen(address string) {
	r.t.Helper()
	var err error
	r.Server, err = embedded.Start(embedded.Options{StoreDir: r.Dir, Listen: address, Logger: r.Logger})
	r.Must(err)
}

// In provisions a namespace on the same server, and returns a rig for it.
func (r *Rig) In(namespace events.Namespace, storage topology.Storage) *Rig {
	r.t.Helper()
	in := r
	if r.Namespace != "" {
		in = new(*r)
	}
	in.Namespace = namespace
	r.Must(topology.Provision(Context(r.t), r.Conn(), namespace, storage))
	return in
}

// Restart stops the server and starts it again on the same store and port.
func (r *Rig) Restart() {
	r.t.Helper()
	address := r.Server.URL()[len("nats://"):]
	r.Server.Close()
	r.listen(address)
}

// Conn returns a new connection over loopback.
func (r *Rig) Conn() *nats.Conn {
	r.t.Helper()
	nc, err := natsconn.Dial(r.Server.URL())
	r.Must(err)
	r.t.Cleanup(nc.Close)
	return nc
}

// Journal returns a journal with a connection and a cache of its own, as another process would have.
func (r *Rig) Journal() *journal.Journal {
	r.t.Helper()
	j, err := journal.Open(Context(r.t), r.Conn(), journal.Options{Namespace: r.Namespace, Logger: r.Logger})
	r.Must(err)
	r.t.Cleanup(j.Close)
	return j
}

// journals maps the clients of this process's tests to their journals.
var journals sync.Map

// ClientOn returns a client whose journal JournalOf knows.
func ClientOn(j *journal.Journal) *bus.Client {
	client := bus.On(j)
	journals.Store(client, j)
	return client
}

// JournalOf returns the journal of a client that came from this package.
func JournalOf(client *bus.Client) *journal.Journal {
	j, _ := journals.Load(client)
	return j.(*journal.Journal)
}

// Client returns a client on a journal of its own.
func (r *Rig) Client() *bus.Client {
	r.t.Helper()
	return ClientOn(r.Journal())
}

// Run starts the named services until stop is called or the test ends. They
// share p.Journal, or a new journal if that is nil.
func (r *Rig) Run(p host.Pipeline, only ...string) (stop func()) {
	r.t.Helper()
	if p.Journal == nil {
		p.Journal = r.Journal()
	}
	group, err := p.Start(Context(r.t), only...)
	r.Must(err)
	stop = func() {
		if err := group.Stop(); err != nil {
			r.t.Errorf("stop %v: %v", only, err)
		}
	}
	r.t.Cleanup(stop)
	return stop
}

// Lines returns a session's file as the stream has it, where an export might be the recorder's own file.
func Lines(ctx context.Context, j *journal.Journal, session string) (lines []byte, err error) {
	for e, err := range j.Events(ctx, session) {
		if err == nil {
			lines, err = events.AppendLines(lines, e)
		}
		if err != nil {
			return nil, err
		}
	}
	return lines, nil
}

// Must ends the test on an error.
func (r *Rig) Must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// Routes builds the routes of a configuration file's text.
func Routes(t testing.TB, yaml string) caller.Routes {
	t.Helper()
	parsed, err := config.Parse("llmbus.yaml", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	routes, err := parsed.Build(func(string) string { return Key })
	if err != nil {
		t.Fatal(err)
	}
	return routes
}

// Context ends with the test, or after a minute. It has no deadline for a call to take as its own.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(time.Minute, cancel)
	t.Cleanup(func() { timer.Stop() })
	return ctx
}
