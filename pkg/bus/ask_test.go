package bus_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func openSession(w *rig.World, client *bus.Client, id string) *bus.Session {
	s, err := client.Session(id, nil)
	w.Must(err)
	return s
}

func withID(id string, req bus.Request) bus.Request {
	req.ID = id
	return req
}

// lapsing is a context whose deadline passes when the test says so.
type lapsing struct{ context.Context }

func (l lapsing) Err() error {
	if l.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAContextThatTimesOutEndsACallWithALaterDeadline(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Stall)
	s, req := openSession(w, w.Bus, "s"), withID("c", bus.Prompt("hi"))
	req.Deadline = time.Now().Add(time.Hour)
	call := rig.Send(t, s, req)
	rig.Until(t, call, bus.Started)
	ctx, lapse := context.WithCancel(rig.Context(t))
	defer lapse()
	if _, err := s.Stream(lapsing{ctx}, req, func(bus.Update) { lapse() }); err == nil {
		t.Fatal("no error")
	}
	rig.WantFailure(t, call, llm.CodeAborted, 1)
}

func TestTheEarlierDeadlineIsTheCalls(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	w.Start("retrier")
	s, req := openSession(w, w.Bus, "s"), withID("c", rig.Queued("hi"))
	req.Deadline = time.Now().Add(time.Hour)
	for patience := 50 * time.Millisecond; ; patience *= 2 {
		ctx, cancel := context.WithTimeout(rig.Context(t), patience)
		_, err := s.Ask(ctx, req)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || bus.FailureOf(err).Code != llm.CodeDeadline {
			t.Fatalf("Ask: %v, want the context's error", err)
		}
		if call, err := s.Join(rig.Context(t), "c"); !errors.Is(err, bus.ErrNoCall) { // or time ran out before it was stored
			w.Must(err)
			rig.WantFailure(t, call, llm.CodeDeadline, 0)
			return
		}
	}
}

func TestADeadlineBoundsTheWaitForABusySession(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	s, late := openSession(w, w.Bus, "s"), withID("late", rig.Queued("two"))
	rig.Send(t, s, rig.Queued("one"))
	late.Deadline = time.Now().Add(20 * time.Millisecond)
	if _, err := s.Ask(rig.Context(t), late); bus.FailureOf(err).Code != llm.CodeDeadline {
		t.Errorf("Ask: %v, want DEADLINE", err)
	}
	if _, err := s.Join(rig.Context(t), "late"); !errors.Is(err, bus.ErrNoCall) {
		t.Errorf("Join: %v, want nothing stored", err)
	}
}

func TestADeletedSessionsCallsHaveNoHoldOnItsSuccessor(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, rig.QuickRetries, mock.Say("old"), mock.ServerError, mock.Say("new"))
	s, req := openSession(w, w.Bus, "s"), withID("c", bus.Prompt("hi"))
	old := rig.Send(t, s, req)
	rig.WantText(t, old, "old", 1)
	// Another process deletes it, so this one still has the call in its cache.
	_, err := openSession(w, w.Client(), "s").Delete(rig.Context(t))
	w.Must(err)
	w.Must(old.Cancel(rig.Context(t)))
	rig.WantText(t, rig.Send(t, s, req), "new", 2)
}

func TestAFollowerNeverGetsTheOutcomeOfASessionsSuccessor(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.Say("not yours"))
	w.Start("retrier")
	s := openSession(w, w.Bus, "s")
	rig.Send(t, s, rig.Queued("one"))
	old, err := s.Current(rig.Context(t))
	w.Must(err)
	_, err = s.Delete(rig.Context(t))
	w.Must(err)
	w.Start("assembler", "caller")
	rig.WantText(t, rig.Send(t, s, bus.Prompt("two")), "not yours", 1)
	if outcome, err := old.Wait(rig.Context(t)); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("the deleted call ended in %q, %v", outcome.Text(), err)
	}
}

func TestChangingAnOutcomeOrAHistoryChangesNothingElse(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.ToolCallSuccess, mock.Say("answer"), mock.Success)
	w.Pipeline.Journal = rig.JournalOf(w.Bus) // as in a test kit
	w.Start()
	s, ctx := openSession(w, w.Bus, "s"), rig.Context(t)
	asked, err := s.Ask(ctx, bus.Prompt("hi"))
	w.Must(err)
	call := rig.Send(t, s, bus.Request{Messages: []llm.Message{llm.ToolResult(asked.Message.ToolCalls()[0].ID, llm.Text("result"))}})
	rig.WantText(t, call, "answer", 1).Message.Content[0].Text = "tampered"
	rig.WantText(t, call, "answer", 1)
	history, err := s.History(ctx)
	w.Must(err)
	history[2].Content[0].Content[0].Text = "tampered"
	_, err = s.Ask(ctx, bus.Prompt("and?"))
	w.Must(err)
	if body := string(w.Provider.Requests()[2].Body); strings.Contains(body, "tampered") {
		t.Errorf("the provider got %s", body)
	}
}

// tardyConn holds back what the server says, from the sending of a request until that of a cancel.
type tardyConn struct {
	net.Conn
	holding           atomic.Bool
	released          chan struct{}
	onRequest, onStop func()
}

func (c *tardyConn) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, address)
	return c, err
}

func (c *tardyConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("llm/request")) {
		c.holding.Store(true)
		c.onRequest()
	} else if bytes.Contains(p, []byte("llmbus-stop.")) {
		c.onStop()
	}
	return c.Conn.Write(p)
}

func (c *tardyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.holding.Load() {
		<-c.released
	}
	return n, err
}

func TestAskCancelsACallThatItWasNeverToldIsStored(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	w.Start("retrier")
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	conn := &tardyConn{released: make(chan struct{}), onRequest: cancel}
	conn.onStop = sync.OnceFunc(func() { close(conn.released) })
	client, err := bus.Connect(ctx, w.Server.URL(), bus.Options{NATS: []nats.Option{nats.SetCustomDialer(conn), nats.NoReconnect(), nats.PingInterval(time.Hour)}})
	w.Must(err)
	defer client.Close()
	defer conn.onStop()
	if _, err := openSession(w, client, "s").Ask(ctx, withID("c", rig.Queued("hi"))); !errors.Is(err, context.Canceled) {
		t.Fatalf("Ask: %v, want the context's error", err)
	}
	call, err := openSession(w, w.Bus, "s").Join(rig.Context(t), "c")
	w.Must(err)
	rig.WantFailure(t, call, llm.CodeAborted, 0)
}

func TestAskCancelsItsCallWithItsContext(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Stall.WithText("so far"))
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	session, req := w.Bus.NewSession(nil), bus.Prompt("hi")
	req.ID = "c1"
	_, err := session.Stream(ctx, req, func(u bus.Update) {
		if u.Kind == bus.Streamed {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || bus.FailureOf(err).Code != llm.CodeAborted {
		t.Errorf("err = %v", err)
	}
	call, err := session.Join(rig.Context(t), "c1")
	w.Must(err)
	rig.WantFailure(t, call, llm.CodeAborted, 1)
}
