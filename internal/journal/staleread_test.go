package journal_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
)

// meddler changes what a client sends or reads, which stands in for a server that answers wrongly.
type meddler struct {
	mu    sync.Mutex
	queue []meddling
}

// meddling replaces a text with another of its length, or breaks the connection if that is empty.
type meddling struct {
	text, with string
	incoming   bool // in what the client reads
}

type meddledConn struct {
	net.Conn
	*meddler
}

func (m *meddler) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return meddledConn{conn, m}, err
}

func (m *meddler) next(t *testing.T, queue ...meddling) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue = queue
	t.Cleanup(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if len(m.queue) > 0 {
			t.Errorf("the client never sent %q", m.queue[0].text)
		}
	})
}

func (c meddledConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) > 0 && !c.queue[0].incoming && bytes.Contains(p, []byte(c.queue[0].text)) {
		m := c.queue[0]
		if c.queue = c.queue[1:]; m.with == "" {
			c.Close()
			return 0, &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
		}
		p = bytes.Replace(p, []byte(m.text), []byte(m.with), 1)
	}
	return c.Conn.Write(p)
}

func (c meddledConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) > 0 && c.queue[0].incoming {
		if at := bytes.Index(p[:n], []byte(c.queue[0].text)); at >= 0 {
			copy(p[at:], c.queue[0].with)
			c.queue = c.queue[1:]
		}
	}
	return n, err
}

func meddledJournal(t *testing.T, r *rig.Rig) (*journal.Journal, *meddler) {
	t.Helper()
	m := &meddler{}
	nc, err := natsconn.Dial(r.Server.URL(), nats.SetCustomDialer(m), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	r.Must(err)
	t.Cleanup(nc.Close)
	j, err := journal.Open(rig.Context(t), nc, journal.Options{Logger: r.Logger})
	r.Must(err)
	t.Cleanup(j.Close)
	return j, m
}

var (
	missLast  = meddling{text: `"last_by_subj":"llmbus.s.*"`, with: `"last_by_subj":"llmbus.z.*"`}
	missFirst = meddling{text: `{"seq":1}`, with: `{"seq":9}`}
)

func TestALargeAppendRidesOutABrokenSocket(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	j, m := meddledJournal(t, r)
	large := strings.Repeat("past the client's buffer ", 4000)
	m.next(t, meddling{text: "past the client's buffer"})
	r.Must(note(t, j, "s", large))
	if got, err := notes(t, r.Journal(), "s"); err != nil || !slices.Equal(got, []string{large}) {
		t.Errorf("the log has %d notes, %v", len(got), err)
	}
}

func TestOneWrongNotFoundLosesNoMessage(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	j, m := meddledJournal(t, r)
	r.Must(note(t, j, "s", "kept"))
	m.next(t, missLast)
	r.Must(j.View(rig.Context(t), "s", func(s *events.State) {
		if s.Header == nil {
			t.Error("the session was taken for deleted")
		}
	}))
	m.next(t, missFirst)
	if got, err := notes(t, j, "s"); err != nil || !slices.Equal(got, []string{"kept"}) {
		t.Errorf("log = %v, %v", got, err)
	}
}

func TestATriggerIsNotDecidedOnAStateThatLacksIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	r.Must(note(t, r.Journal(), "s", "trigger"))
	j, m := meddledJournal(t, r)
	m.next(t, missFirst, missFirst, missFirst, missFirst, missLast) // two walks, each of which asks twice
	ctx, stop := context.WithCancel(rig.Context(t))
	var decided atomic.Int64
	r.Must(worker.Run(ctx, j, nil, worker.Work{Consumer: j.Names().Requests("s"), Handle: func(ctx context.Context, trigger worker.Trigger) error {
		defer stop()
		_, err := trigger.Update(ctx, func(s *events.State) ([]events.Event, error) {
			decided.Store(s.Next)
			return nil, nil
		})
		return err
	}}))
	if decided.Load() != 1 {
		t.Errorf("the service saw %d events, want the trigger", decided.Load())
	}
}

func TestAServiceMayBeLastToReconnect(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	client := r.Journal()
	reconnected := client.Conn().StatusChanged(nats.CONNECTED)
	r.Restart()
	<-reconnected
	// The service's subscription comes only once the client has been told that there is none.
	service, asked := r.Journal(), client.Conn().Stats().InMsgs
	var late sync.WaitGroup
	defer late.Wait()
	late.Go(func() {
		for client.Conn().Stats().InMsgs == asked && backoff.Sleep(t.Context(), time.Millisecond) == nil {
		}
		_, err := control.Announce(service, control.Caller, "", nil)
		if err != nil {
			t.Error(err)
		}
	})
	if _, err := control.Ping(rig.Context(t), client, control.Caller, ""); errors.Is(err, control.ErrNotRunning) {
		t.Error(err)
	}
}

func TestAFlushRidesOutABrokenSocket(t *testing.T) {
	t.Parallel()
	j, m := meddledJournal(t, rig.New(t, topology.Storage{}))
	m.next(t, meddling{text: "PING"})
	if err := j.Conn().RetryFlush(rig.Context(t)); err != nil {
		t.Error(err)
	}
}

// A leader that wakes from a pause refuses, by its old store, the very write that the new leader is storing.
func TestAWriteThatOneLeaderRefusesAndAnotherStoresIsStoredOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	j, m := meddledJournal(t, r)
	j.Stream().CachedInfo().Config.Replicas = 3
	r.Must(note(t, j, "s", "first"))
	m.next(t, meddling{text: `{"stream":"llmbus_log","seq":3}`, with: `{"error":{"err_code":10071}}   `, incoming: true})
	r.Must(note(t, j, "s", "once"))
	if got, err := notes(t, r.Journal(), "s"); err != nil || !slices.Equal(got, []string{"first", "once"}) {
		t.Errorf("log = %v, %v", got, err)
	}
}

func TestAnotherWritersEqualEventIsNotTakenForOnesOwn(t *testing.T) {
	t.Parallel()
	r, now := rig.New(t, topology.Storage{}), time.Now()
	writers := []*journal.Journal{r.Journal(), r.Journal()}
	r.Must(note(t, writers[0], "s"))
	for _, j := range writers {
		j.Stream().CachedInfo().Config.Replicas = 3
		r.Must(j.View(rig.Context(t), "s", func(*events.State) {}))
	}
	for _, j := range writers {
		_, err := j.Update(rig.Context(t), "s", func(*events.State) ([]events.Event, error) {
			tick, err := events.NewCustom("test/tick", 1)
			return []events.Event{{Time: now, Data: tick}}, err
		})
		r.Must(err)
	}
	r.Must(r.Journal().View(rig.Context(t), "s", func(s *events.State) {
		if s.Next != 2 {
			t.Errorf("the log has %d events, want one of each writer", s.Next)
		}
	}))
}

func TestOneLostAcknowledgementHoldsUpNoOtherSession(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{InMemory: true})
	j, m := meddledJournal(t, r)
	r.Must(note(t, j, "other"))
	r.Must(note(t, j, "s"))
	live, err := r.Journal().Follow("s")
	r.Must(err)
	defer live.Close()
	m.next(t, meddling{text: "llmbus.s.input _INBOX", with: "llmbus.s.input _INBOZ"}) // the answer goes astray
	unanswered := make(chan error, 1)
	go func() { unanswered <- note(t, j, "s", "once") }()
	for stored := false; !stored; {
		record, err := live.Next(rig.Context(t))
		if !errors.Is(err, journal.ErrQuiet) {
			r.Must(err)
		}
		stored = record.Type() == "note"
	}
	sent := j.Conn().Stats().OutMsgs
	r.Must(note(t, j, "other", "goes on"))
	// Had it waited for the lost answer's timeout, the first writer would have sent again by now.
	if more := j.Conn().Stats().OutMsgs - sent; more != 1 || len(unanswered) > 0 {
		t.Errorf("%d messages were sent before the other session's write returned", more)
	}
	r.Must(<-unanswered)
	if got, err := notes(t, r.Journal(), "s"); err != nil || !slices.Equal(got, []string{"once"}) {
		t.Errorf("log = %v, %v", got, err)
	}
}

// The account may fill up between a write whose answer is lost and its resend.
func TestAStoredWriteIsNotTakenForRefusedWhenItsResendFindsStorageFull(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{InMemory: true})
	j, m := meddledJournal(t, r)
	r.Must(note(t, j, "s"))
	large := strings.Repeat("x", 1<<20)
	m.next(t,
		meddling{text: `{"stream":"llmbus_log"`, with: `{"stream":""          `, incoming: true},
		meddling{text: `"err_code":10071`, with: `"err_code":10002`, incoming: true},
	)
	r.Must(note(t, j, "s", large))
	if got, err := notes(t, r.Journal(), "s"); err != nil || !slices.Equal(got, []string{large}) {
		t.Errorf("the log has %d notes, %v", len(got), err)
	}
}
