// Package embedded runs nats-server inside the process, and lets other processes find it by its data directory.
package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/natsconn"
)

// AnyPort listens on a free loopback port.
const AnyPort = "127.0.0.1:0"

// startTimeout allows for rebuilding the index of a large store after a crash.
const startTimeout = 10 * time.Minute

// authTimeout is how long a client may take to introduce itself, on a machine that may be busy.
const authTimeout = 10 * time.Second

// noStoreLimit leaves the limit to the account, where it can change.
const noStoreLimit = 1 << 60

// Options configure a server.
type Options struct {
	StoreDir string
	Listen   string // empty: no port, connections from this process only
	Token    string // if set, every client of the port needs it; see package guard
	Logger   *slog.Logger
}

// Server is a running nats-server with JetStream, which syncs every write before it acknowledges it.
type Server struct {
	nats    atomic.Pointer[server.Server] // replaced by Supervise
	options Options
	address net.TCPAddr

	staged      string // the stream given to StageInMemory
	unstage     func()
	unsupervise func()
}

// Start returns once the server takes connections.
func Start(o Options) (*Server, error) {
	clearStaging(o.StoreDir)
	makeRoom(o.StoreDir)
	clients := &admission{token: o.Token}
	opts := &server.Options{
		ServerName: "llmbus", JetStream: true, StoreDir: o.StoreDir, SyncAlways: true, JetStreamMaxStore: noStoreLimit,
		CustomClientAuthentication: clients, AuthTimeout: authTimeout.Seconds(),
		DontListen: o.Listen == "", NoSigs: true, DisableJetStreamBanner: true,
	}
	if o.Listen != "" {
		host, port, err := guard.SplitAddress(o.Listen, o.Token)
		if err != nil {
			return nil, fmt.Errorf("NATS listener: %w", err)
		}
		opts.Host, opts.Port = host, port
		if port == 0 {
			opts.Port = server.RANDOM_PORT
		}
	}
	ns, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("start the embedded NATS server: %w", err)
	}
	clients.server = ns
	log := &serverLog{logger: o.Logger}
	ns.SetLoggerV2(log, false, false, false)
	ns.Start()
	s := &Server{options: o}
	s.nats.Store(ns)
	if err = log.fatalError(); err == nil && !ns.ReadyForConnections(startTimeout) {
		err = errors.New("it did not become ready")
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("start the embedded NATS server: %w", err)
	}
	limitToDisk(ns, o.StoreDir)
	if o.Listen != "" {
		s.address = *ns.Addr().(*net.TCPAddr)
	}
	return s, nil
}

// admission has the guard decide on each client.
type admission struct {
	token  string
	server *server.Server
}

func (a *admission) Check(c server.ClientAuthentication) bool {
	remote := c.RemoteAddress()
	if remote != nil && remote.Network() == "pipe" { // this process's own
		return true
	}
	local := a.server.Addr() // nil once the server is shutting down
	return local != nil && guard.Admit(a.token, local, remote, c.GetOpts().Token) == nil
}

// URL is where clients on this machine connect.
func (s *Server) URL() string {
	address := s.address
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "nats://" + address.String()
}

// Connect returns a connection that does not pass through the network.
func (s *Server) Connect(options ...nats.Option) (*nats.Conn, error) {
	return natsconn.Dial("", append(options, nats.InProcessServer(s))...)
}

// InProcessConn is how those connections reach the server, also after a restart.
func (s *Server) InProcessConn() (net.Conn, error) { return s.nats.Load().InProcessConn() }

// Close stops the server and waits for it.
func (s *Server) Close() {
	if s.unsupervise != nil {
		s.unsupervise()
	}
	s.shutDown()
}

func (s *Server) shutDown() {
	ns := s.nats.Load()
	ns.Shutdown()
	ns.WaitForShutdown()
	if s.unstage != nil {
		s.unstage()
		s.unstage = nil
	}
}

// serverLog passes on what an operator should see, and keeps a fatal error for Start to return.
type serverLog struct {
	logger *slog.Logger
	mu     sync.Mutex
	fatal  error
}

func (l *serverLog) fatalError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}

func (l *serverLog) Fatalf(format string, v ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fatal = fmt.Errorf(format, v...)
}

func (l *serverLog) Errorf(format string, v ...any) {
	l.logger.Error("nats-server: " + fmt.Sprintf(format, v...))
}
func (l *serverLog) Warnf(format string, v ...any) {
	l.logger.Warn("nats-server: " + fmt.Sprintf(format, v...))
}
func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}
