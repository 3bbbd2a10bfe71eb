package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/natsconn"
)

const (
	// temporaryWait is how long serve waits for another command that happens to own the data directory.
	temporaryWait = 3 * time.Second
	// noticeDelay is how long a temporary owner waits for its clients before it says so.
	noticeDelay = 500 * time.Millisecond
)

// Local is a connection to the server of a data directory.
type Local struct {
	Conn *nats.Conn
	// Server is nil if another process owns the directory.
	Server *Server
	Owner  Owner

	dir    *Dir
	logger *slog.Logger
}

// Open connects to the server on o.StoreDir, and starts it if none runs. With
// o.Listen, as for serve, this process must be the owner. Without, a server that it
// starts is temporary. Call Ready once the services are up, and Close at the end.
func Open(ctx context.Context, o Options, namespace string, options ...nats.Option) (*Local, error) {
	dir, owner, err := awaitDir(ctx, o)
	if err != nil {
		return nil, err
	}
	l := &Local{dir: dir, logger: o.Logger}
	if owner == nil {
		err = l.start(o, namespace, options)
	} else {
		err = l.join(o, *owner, options)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// awaitDir is Lock, except that serve cannot join another owner, and gives a temporary one time to end.
func awaitDir(ctx context.Context, o Options) (*Dir, *Owner, error) {
	for start := time.Now(); ; {
		dir, owner, err := Lock(ctx, o.StoreDir)
		if err != nil || owner == nil || o.Listen == "" {
			return dir, owner, err
		}
		dir.Release()
		if !owner.Temporary || time.Since(start) > temporaryWait {
			return nil, nil, fmt.Errorf("data directory %s is already in use by llmbus process %d: stop that one, or join it with --nats %s", o.StoreDir, owner.PID, owner.URL)
		}
		if err := backoff.Sleep(ctx, 5*lockPoll); err != nil {
			return nil, nil, err
		}
	}
}

func (l *Local) start(o Options, namespace string, options []nats.Option) (err error) {
	l.Owner = Owner{Namespace: namespace, Temporary: o.Listen == ""}
	if l.Owner.Temporary {
		l.Owner.Token = rand.Text()
		o.Listen, o.Token = AnyPort, l.Owner.Token
	}
	if l.Server, err = Start(o); err != nil {
		return err
	}
	l.Owner.URL = l.Server.URL()
	if err := l.dir.Announce(l.Owner); err != nil {
		return err
	}
	l.Conn, err = l.Server.Connect(options...)
	return err
}

func (l *Local) join(o Options, owner Owner, options []nats.Option) (err error) {
	l.Owner = owner
	if owner.Temporary {
		// Its port and token end with it, so there is nothing to reconnect to.
		o.Token, options = owner.Token, append(options, nats.NoReconnect())
	}
	l.Conn, err = natsconn.Dial(owner.URL, append(options, nats.Token(o.Token))...)
	if errors.Is(err, nats.ErrAuthorization) {
		return fmt.Errorf("%w: be the user who runs the llmbus on %s, or set LLMBUS_TOKEN as it is there", err, o.StoreDir)
	}
	return err
}

// Ready lets other commands join.
func (l *Local) Ready() { l.dir.AllowJoins() }

// AwaitClients keeps a temporary owner until the commands that joined it have ended, and lets no more join after that.
func (l *Local) AwaitClients() {
	if l.Server == nil || !l.Owner.Temporary {
		return
	}
	notice := time.AfterFunc(noticeDelay, func() {
		l.logger.Warn("done, but other commands use this one's server: waiting for them to end")
	})
	defer notice.Stop()
	for l.dir.join.Lock() == nil && l.Server.nats.Load().NumClients() > 1 {
		l.dir.AllowJoins()
		time.Sleep(5 * lockPoll)
	}
}

// Lost returns an error if this process joined a temporary owner that has since died.
func (l *Local) Lost() error {
	if l.Server != nil || !l.Owner.Temporary || !l.Conn.IsClosed() {
		return nil
	}
	return fmt.Errorf("llmbus process %d, whose server this command used, has gone: what was stored is safe, so run this again", l.Owner.PID)
}

// Close closes the connection, stops the server if it is this process's, and releases the directory.
func (l *Local) Close() {
	if l.Conn != nil {
		l.Conn.Close()
	}
	if l.Server != nil {
		l.Server.Close()
	}
	l.dir.Release()
}
