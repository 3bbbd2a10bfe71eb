package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/gateway"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Each route is named for its dialect.
var routeNames = []string{"openai-chat", "openai-responses", "anthropic", "gemini"}

// stack is a provider, the services and a gateway.
type stack struct {
	*rig.Rig
	t      *testing.T
	ctx    context.Context
	up     *mock.Server
	bus    *bus.Client
	http   *http.Client
	url    string
	stop   func() // the gateway
	noMore func() // stops the caller
}

// start gives every route the same further settings, such as "idleTimeout: 1s,".
func start(t *testing.T, c gateway.Config, settings string, steps ...mock.Step) *stack {
	t.Helper()
	up := mock.Start(t, steps...)
	yaml := "defaultRoute: openai-chat\nroutes:\n"
	for _, name := range routeNames {
		base := up.URL
		if strings.HasPrefix(name, "openai") {
			base += "/v1"
		}
		yaml += fmt.Sprintf("  %s: {dialect: %[1]s, baseURL: %q, apiKeyEnv: KEY, model: m, %s retry: {initialDelay: 1ms, maxRetryAfter: 2s}}\n", name, base, settings)
	}
	s := startRoutes(t, c, yaml)
	s.up = up
	return s
}

func startRoutes(t *testing.T, c gateway.Config, yaml string) *stack {
	t.Helper()
	s := &stack{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, ctx: rig.Context(t), http: &http.Client{Transport: &http.Transport{}}}
	s.bus = s.Client()
	s.Run(host.Pipeline{}, "retrier", "assembler")
	s.noMore = s.Run(host.Pipeline{Caller: caller.Config{Routes: rig.Routes(t, yaml), Drain: 1, SkipWaits: true}}, "caller")
	return s.withGateway(c)
}

// withGateway returns the same stack behind a new gateway, which shares no memory with any other.
func (s stack) withGateway(c gateway.Config) *stack {
	s.t.Helper()
	var err error
	c.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	s.url, s.stop = "http://"+c.Listener.Addr().String(), s.Run(host.Pipeline{Gateway: c}, "gateway")
	s.t.Cleanup(s.http.CloseIdleConnections)
	return &s
}

// reply is a response whose body may still be arriving.
type reply struct {
	*http.Response
	t     *testing.T
	lines *bufio.Reader
}

// do sends a request. headers are names and values in turn.
func (s *stack) do(method, path, body string, headers ...string) reply {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.ctx, method, s.url+path, strings.NewReader(body))
	s.Must(err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := s.http.Do(req)
	s.Must(err)
	s.t.Cleanup(func() { resp.Body.Close() })
	return reply{resp, s.t, bufio.NewReader(resp.Body)}
}

const (
	hello     = `{"messages":[{"role":"user","content":"hi"}]}`
	helloLive = `{"stream":true,"messages":[{"role":"user","content":"hi"}]}`

	sessionHeader = "X-Llmbus-Session"
	keyHeader     = "Idempotency-Key"
)

func (s *stack) chat(body string, headers ...string) reply {
	s.t.Helper()
	return s.do(http.MethodPost, "/v1/chat/completions", body, headers...)
}

// rest reads to the end of the body.
func (r reply) rest() string {
	r.t.Helper()
	body, err := io.ReadAll(r.lines)
	if err != nil {
		r.t.Fatalf("read the body: %v, after %s", err, body)
	}
	return string(body)
}

// until reads through the first line that holds want.
func (r reply) until(want string) (read string) {
	r.t.Helper()
	for {
		line, err := r.lines.ReadString('\n')
		if read += line; strings.Contains(line, want) {
			return read
		}
		if err != nil {
			r.t.Fatalf("no %q in %q: %v", want, read, err)
		}
	}
}

// want reads the rest of the body and checks it and the status.
func (r reply) want(status int, parts ...string) string {
	r.t.Helper()
	body := r.rest()
	if r.StatusCode != status {
		r.t.Errorf("status = %d, want %d: %.2000s", r.StatusCode, status, body)
	}
	wantIn(r.t, body, parts...)
	return body
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in %.2000s", part, text)
		}
	}
}

func wantNotIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("found %q in %.2000s", part, text)
		}
	}
}

func (s *stack) session(id string) *bus.Session {
	s.t.Helper()
	session, err := s.bus.Session(id, nil)
	s.Must(err)
	return session
}

// file returns a session's session.jsonl.
func (s *stack) file(id string) string {
	s.t.Helper()
	var file strings.Builder
	s.Must(s.session(id).Export(s.ctx, &file))
	return file.String()
}

// await returns a session's first event of one of the types, once there is one.
func (s *stack) await(session string, types ...events.Type) events.Event {
	s.t.Helper()
	for e, err := range s.bus.Tail(s.ctx, session) {
		s.Must(err)
		for _, t := range types {
			if e.Type() == t {
				return e
			}
		}
	}
	panic("a tail ends only with an error")
}

func (s *stack) wantAborted(session string) {
	s.t.Helper()
	outcome := s.await(session, events.TypeFailed, events.TypeMessage)
	if failed, ok := outcome.Data.(*events.Failed); !ok || failed.Failure.Code != llm.CodeAborted {
		s.t.Errorf("the call ended in %+v, want ABORTED", outcome.Data)
	}
}

// sent returns the provider's latest request.
func (s *stack) sent() mock.Request {
	requests := s.up.Requests()
	return requests[len(requests)-1]
}

func (s *stack) wantRequests(n int) {
	s.t.Helper()
	if got := len(s.up.Requests()); got != n {
		s.t.Errorf("the provider got %d requests, want %d", got, n)
	}
}
