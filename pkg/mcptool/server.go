// Package mcptool gives an agent the tools of a Model Context Protocol server, over stdio or streamable HTTP.
// It is a package of its own so that only a program which uses it links the MCP SDK.
package mcptool

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llmbus/llmbus/pkg/bus"
)

// Config names a server, by either Command or URL.
type Config struct {
	// Command is a program and its arguments. It is spoken to on its standard input and output.
	Command []string
	// Env is the program's NAME=value variables. It inherits only such as PATH and HOME, and so none of your keys.
	Env []string

	URL        string
	HTTPClient *http.Client // for credentials; default http.DefaultClient

	// Only, if set, names the tools to take. One that the server lacks is an error.
	Only []string
	// Prefix goes before each tool's name, to keep two servers' tools apart.
	Prefix string
	// TrustHints makes a tool Idempotent if the server says that it is idempotent or read-only.
	TrustHints bool
}

// inherited are the variables that a program needs to start, on Unix and on Windows.
var inherited = []string{
	"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR",
	"APPDATA", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE",
}

var errClosed = errors.New("the connection to it has been closed")

// Server is a connection to an MCP server, which is made again if it breaks. It is safe for concurrent use.
type Server struct {
	config Config
	tools  []bus.Tool

	mu      sync.Mutex
	session *mcp.ClientSession // nil once it has broken
	closed  bool
	closing sync.WaitGroup
}

// Connect starts or dials the server, and lists its tools. ctx bounds only that.
func Connect(ctx context.Context, config Config) (*Server, error) {
	if (len(config.Command) == 0) == (config.URL == "") {
		return nil, errors.New("an MCP server needs either a Command or a URL")
	}
	s := &Server{config: config}
	session, err := s.connect(ctx)
	if err == nil {
		s.tools, err = s.listTools(ctx, session)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("MCP server: %w", err)
	}
	return s, nil
}

// Tools returns the tools that the server had at Connect. Set Approval, Idempotent or Timeout on any of them.
func (s *Server) Tools() []bus.Tool { return slices.Clone(s.tools) }

// Close waits for the calls that are running, and ends the connection and the server's process.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	session := s.session
	s.mu.Unlock()
	s.drop(session)
	s.closing.Wait()
}

// connect returns the session, and makes one if there is none.
func (s *Server) connect(ctx context.Context) (*mcp.ClientSession, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.session != nil {
		return s.session, nil
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "llmbus", Version: "1"}, nil).Connect(ctx, s.config.transport(), nil)
	if err == nil {
		s.session = session
	}
	return session, err
}

// drop closes a session, in the background since that waits for its other calls.
func (s *Server) drop(session *mcp.ClientSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session != nil && s.session == session {
		s.session = nil
		s.closing.Go(func() { _ = session.Close() }) // it fails if the server is gone already
	}
}

// liveSession returns a session that has just answered. A call that fails on a
// dead one could not be told from a call that killed it, whose outcome is unknown.
func (s *Server) liveSession(ctx context.Context) (*mcp.ClientSession, error) {
	session, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := session.Ping(ctx, nil); err == nil || isRefusal(err) || ctx.Err() != nil {
		return session, ctx.Err()
	}
	s.drop(session)
	return s.connect(ctx)
}

// isRefusal reports whether the server has answered that it does not take a request.
func isRefusal(err error) bool {
	answer, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && (answer.Code == jsonrpc.CodeMethodNotFound || answer.Code == jsonrpc.CodeInvalidParams)
}

func (c Config) transport() mcp.Transport {
	if c.URL != "" {
		return &mcp.StreamableClientTransport{Endpoint: c.URL, HTTPClient: c.HTTPClient, DisableStandaloneSSE: true}
	}
	cmd := exec.Command(c.Command[0], c.Command[1:]...)
	cmd.Stderr, cmd.Env = os.Stderr, []string{} // nil would inherit all
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(cmd.Env, c.Env...)
	return &mcp.CommandTransport{Command: cmd}
}
