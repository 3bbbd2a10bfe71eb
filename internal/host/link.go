package host

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/telemetry"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// temporaryWait is how long serve waits for a command that happens to hold the data directory.
const temporaryWait = 3 * time.Second

// quietWait is how long a temporary host waits for its guests before it says so.
const quietWait = 500 * time.Millisecond

// Target says where a command finds its bus.
type Target struct {
	NATS        string // an outside server's URL; if empty, the server of the data directory
	NATSOptions []nats.Option
	Data        string
	Namespace   events.Namespace
	Storage     topology.Storage
	Token       string
	Logger      *slog.Logger
	// Listen is set by serve alone, which must own the data directory and listens there.
	Listen string
	// Provision is set by the provision command, which must bring the namespace up to date or fail.
	Provision bool
}

// Link is a process's hold on the bus: a journal, and the embedded server under it if the process runs one.
type Link struct {
	Journal *journal.Journal
	// Unserved says that no `llmbus serve` looks after this namespace of the data directory.
	Unserved bool
	// Alone says that no other command does either, so the services are this process's to run.
	Alone bool

	target Target
	dir    *embedded.Dir
	server *embedded.Server
	nc     *nats.Conn
	groups []*Group
	// temporaryHost is the process id of the command that this one has joined, if that is not serve.
	temporaryHost int

	flushSpans func() // nil until a service runs
}

// Connect reaches the bus. With a data directory it joins the server running
// there, or starts one. Call Ready once the services are up, and Close at the end.
func Connect(ctx context.Context, t Target) (*Link, error) {
	if err := t.Namespace.Validate(); err != nil {
		return nil, err
	}
	l := &Link{target: t}
	var err error
	if t.NATS != "" {
		err = l.dialOutside()
	} else {
		err = l.enter(ctx)
	}
	if err == nil && (l.Alone || t.Listen != "" || t.Provision) {
		err = l.provision(ctx)
	}
	if err == nil {
		l.Journal, err = journal.Open(ctx, l.nc, journal.Options{Namespace: t.Namespace, Logger: t.Logger})
	}
	if err != nil {
		l.release()
		return nil, err
	}
	if l.server != nil && !l.Unserved {
		if l.server.StageInMemory(l.Journal.Names().Stream()) {
			l.Journal.BatchesAreCheap()
		}
		l.server.Supervise()
	}
	return l, nil
}

func (l *Link) natsOptions(token string) []nats.Option {
	logger := l.target.Logger
	options := []nats.Option{
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { logger.Warn("NATS", "error", err) }),
		nats.DisconnectErrHandler(func(nc *nats.Conn, err error) {
			if nc.IsReconnecting() {
				logger.Warn("lost the connection to NATS, and waiting for it", "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { logger.Info("reconnected to NATS") }),
	}
	if l.target.NATS != "" {
		return append(options, l.target.NATSOptions...)
	}
	return append(options, nats.Token(token))
}

func (l *Link) enter(ctx context.Context) (err error) {
	t := l.target
	var running *embedded.Host
	for start := time.Now(); ; {
		if l.dir, running, err = embedded.Enter(ctx, t.Data); err != nil {
			return err
		}
		if running == nil {
			return l.own()
		}
		if t.Listen == "" {
			break
		}
		if l.dir.Release(); !running.Temporary || time.Since(start) > temporaryWait {
			return fmt.Errorf("data directory %s is already in use by llmbus process %d: stop that one, or join it with --nats %s", t.Data, running.PID, running.URL)
		}
		if err := backoff.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	l.Alone = running.Namespace != string(t.Namespace)
	l.Unserved = l.Alone || running.Temporary
	options := l.natsOptions(t.Token)
	if running.Temporary {
		// Its port and token die with it, so there is nothing to wait for.
		l.temporaryHost, options = running.PID, append(l.natsOptions(running.Token), nats.NoReconnect())
	}
	if l.nc, err = natsconn.Dial(running.URL, options...); errors.Is(err, nats.ErrAuthorization) {
		return fmt.Errorf("%w: set LLMBUS_TOKEN as it is for the llmbus on %s", err, t.Data)
	}
	return err
}

func (l *Link) own() (err error) {
	t := l.target
	host := embedded.Host{Namespace: string(t.Namespace), Temporary: t.Listen == ""}
	if host.Temporary {
		host.Token = rand.Text()
		t.Listen, t.Token = embedded.AnyPort, host.Token
	}
	l.Alone, l.Unserved = true, host.Temporary
	if l.server, err = embedded.Start(embedded.Options{StoreDir: t.Data, Listen: t.Listen, Token: t.Token, Logger: t.Logger}); err != nil {
		return err
	}
	host.URL = l.server.URL()
	if err := l.dir.Announce(host); err != nil {
		return err
	}
	l.nc, err = l.server.Connect(l.natsOptions(t.Token)...)
	return err
}

// URL returns the address of the server, without credentials.
func (l *Link) URL() string {
	if l.server != nil {
		return l.server.URL()
	}
	return l.nc.ConnectedUrlRedacted()
}

// Run starts some of a pipeline's services, or all if none is named, until Close.
func (l *Link) Run(ctx context.Context, p Pipeline, only ...string) (*Group, error) {
	if l.flushSpans == nil {
		l.flushSpans = telemetry.Trace(ctx, l.Journal)
	}
	p.Journal = l.Journal
	group, err := p.Start(ctx, only...)
	if err == nil {
		l.groups = append(l.groups, group)
	}
	return group, err
}

// Ready lets other commands join the data directory.
func (l *Link) Ready() {
	if l.dir != nil {
		l.dir.Entered()
	}
}

// Close stops the services and the server. A temporary host first waits for the commands that joined it, even if it was interrupted.
func (l *Link) Close() error {
	if l.server != nil && l.Unserved {
		notice := time.AfterFunc(quietWait, func() {
			l.target.Logger.Warn("done, but other commands use this one's server: waiting for them to end")
		})
		l.dir.AwaitGuests(l.server, 1)
		notice.Stop()
	}
	var errs []error
	for _, group := range slices.Backward(l.groups) {
		errs = append(errs, group.Stop())
	}
	if l.temporaryHost != 0 && l.nc.IsClosed() {
		errs = []error{fmt.Errorf("llmbus process %d, whose server this command used, has gone: what was stored is safe, so run this again", l.temporaryHost)}
	}
	l.release()
	if l.flushSpans != nil {
		l.flushSpans()
	}
	return errors.Join(errs...)
}

func (l *Link) release() {
	if l.Journal != nil {
		l.Journal.Close()
	}
	if l.nc != nil {
		if l.nc.IsConnected() {
			_ = l.nc.FlushTimeout(time.Second) // lost acknowledgements only cause redeliveries
		}
		l.nc.Close()
	}
	if l.server != nil {
		l.server.Close()
	}
	if l.dir != nil {
		l.dir.Release()
	}
}
