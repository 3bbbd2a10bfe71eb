package gateway_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

// link is a gateway's way to the server, which a test can break or hold up.
type link struct {
	nc      *nats.Conn
	down    atomic.Bool
	hold    atomic.Bool // the next request event waits for resume
	holding chan struct{}
	resume  chan struct{}
}

type linkConn struct {
	net.Conn
	*link
}

func (l *link) Dial(network, address string) (net.Conn, error) {
	if l.down.Load() {
		return nil, net.ErrClosed
	}
	conn, err := net.Dial(network, address)
	return linkConn{conn, l}, err
}

func (c linkConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(events.TypeRequest)) && c.hold.Swap(false) {
		close(c.holding)
		<-c.resume
	}
	return c.Conn.Write(p)
}

// withLinkedGateway is withGateway on a link of its own.
func (s stack) withLinkedGateway() (*stack, *link) {
	l := &link{holding: make(chan struct{}), resume: make(chan struct{})}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	l.nc, err = natsconn.Dial(s.Server.URL(), nats.SetCustomDialer(l))
	s.Must(err)
	j, err := journal.Open(s.ctx, l.nc, journal.Options{Logger: s.Logger})
	s.Must(err)
	group, err := host.Pipeline{Journal: j, Gateway: gateway.Config{Listener: listener, Drain: 1}}.Start(s.ctx, "gateway")
	s.Must(err)
	s.t.Cleanup(func() {
		s.Must(group.Stop())
		j.Close()
		l.nc.Close()
	})
	s.url = "http://" + listener.Addr().String()
	return &s, l
}

// fire makes a call in a session, and returns once its log has an event of a type.
func (s *stack) fire(session, model string, reached events.Type, headers ...string) {
	body := fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":"hi"}]}`, model)
	s.dial(strings.Join(append(headers, sessionHeader+": "+session, fmt.Sprint("Content-Length: ", len(body))), "\r\n"), body)
	for {
		if _, err := s.session(session).Current(s.ctx); err == nil || s.ctx.Err() != nil {
			break
		}
		time.Sleep(time.Millisecond) // a session cannot be tailed before it exists
	}
	s.await(session, reached)
}

func TestCallsWithNoKeyEndWithTheirGateway(t *testing.T) {
	t.Parallel()
	s, link := start(t, gateway.Config{}, "maxConcurrent: 1,").withLinkedGateway()
	gate := make(chan struct{})
	s.up.Script("stalls", mock.Stall.WithText("so far"))
	s.up.Script("waits", mock.RateLimit.WithRetryAfter(2*time.Second))
	s.up.Script("keyed", mock.Say("kept going").WithGate(gate))
	s.fire("streaming", "anthropic/stalls", events.TypeChunk)
	s.fire("keyed", "gemini/keyed", events.TypeChunk, keyHeader+": k")
	s.fire("queued", "gemini/never", events.TypeRequest)
	s.fire("waiting", "openai-chat/waits", events.TypeRetry)
	time.Sleep(200 * time.Millisecond) // a request this fresh is itself taken as proof of its gateway

	link.nc.Close()
	close(gate) // the queued call's route has room now
	for _, session := range []string{"streaming", "queued", "waiting"} {
		s.wantAborted(session)
		wantIn(t, s.file(session), "the gateway that held the client's connection is gone")
	}
	if r, err := s.up.WaitEnded(s.ctx, 1); err != nil || r.Ending != mock.ClientHungUp {
		t.Errorf("the streaming attempt ended as %q, %v", r.Ending, err)
	}
	s.await("keyed", events.TypeMessage)
	s.wantRequests(3)
}

func TestAGatewayThatReconnectsKeepsItsCalls(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s, link := start(t, gateway.Config{}, "", mock.Say("before after").WithGate(gate), mock.RateLimit.WithRetryAfter(time.Second), mock.Say("retried")).withLinkedGateway()
	streaming := s.chat(helloLive)
	streaming.until("before")
	s.fire("waiting", "m", events.TypeRetry)

	link.down.Store(true)
	s.Must(link.nc.ForceReconnect())
	s.await("waiting", events.TypeRetryStarted)
	time.Sleep(2 * time.Second) // the outage, in which the caller asks for the gateway several times
	s.wantRequests(2)
	link.down.Store(false)

	if outcome := s.await("waiting", events.TypeMessage, events.TypeFailed); outcome.Type() != events.TypeMessage {
		t.Errorf("the call ended in %+v", outcome.Data)
	}
	close(gate)
	streaming.want(http.StatusOK, "after", "[DONE]")
}

// One gateway has found the session idle and the key unused. Before its append arrives, another makes the call in a fork.
func TestOneKeyOnTwoGatewaysMakesOneCall(t *testing.T) {
	t.Parallel()
	for name, makeTheOtherFork := range map[string]func(*stack) (undo func()){
		"the session is busy for a moment": func(s *stack) func() {
			s.up.Script("stalls", mock.Stall)
			busy := rig.Send(s.t, s.session("s"), bus.Request{Model: "stalls", Messages: []llm.Message{llm.User(llm.Text("busy"))}})
			return func() {
				s.Must(busy.Cancel(s.ctx))
				s.wantAborted("s")
			}
		},
		"the other saw it busy earlier": func(s *stack) func() {
			sum := sha256.Sum256([]byte("child of s k"))
			_, err := s.session("s").Fork(s.ctx, bus.ForkOptions{ID: fmt.Sprintf("key-%x", sum[:16])})
			s.Must(err)
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, gateway.Config{}, "", mock.Say("once"), mock.Say("twice"))
			s.Must(s.session("s").Record(s.ctx, "note", 1))
			slow, link := s.withLinkedGateway()
			link.hold.Store(true)
			var late sync.WaitGroup
			late.Go(func() { slow.chat(hello, sessionHeader, "s", keyHeader, "k").want(http.StatusOK, "once") })
			<-link.holding
			undo := makeTheOtherFork(s)
			s.chat(hello, sessionHeader, "s", keyHeader, "k").want(http.StatusOK, "once")
			undo()
			close(link.resume)
			late.Wait()
		})
	}
}
