package journal_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// lossy is a client's connection that breaks, once, in the place of delivering a certain text.
type lossy struct{ cutAt atomic.Pointer[string] }

type lossyConn struct {
	net.Conn
	*lossy
}

func (l *lossy) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return lossyConn{conn, l}, err
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if text := c.cutAt.Load(); text != nil && bytes.Contains(p[:n], []byte(*text)) {
		c.cutAt.Store(nil)
		return 0, errors.Join(io.ErrUnexpectedEOF, c.Close())
	}
	return n, err
}

func lossyJournal(t *testing.T, r *rig.Rig) (*journal.Journal, *lossy) {
	t.Helper()
	network := &lossy{}
	nc, err := natsconn.Dial(r.Server.URL(), nats.SetCustomDialer(network))
	r.Must(err)
	t.Cleanup(nc.Close)
	j, err := journal.Open(rig.Context(t), nc, journal.Options{Logger: r.Logger})
	r.Must(err)
	t.Cleanup(j.Close)
	return j, network
}

func TestAnAppendWhoseAnswerIsLostIsStoredOnce(t *testing.T) {
	t.Parallel()
	for _, texts := range [][]string{{"single"}, {"a", "batch"}} {
		t.Run(strconv.Itoa(len(texts)), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, topology.Storage{})
			j, network := lossyJournal(t, r)
			r.Must(note(t, j, "s"))
			network.cutAt.Store(new(`{"stream":`))
			r.Must(note(t, j, "s", texts...))
			r.Must(note(t, j, "s", "after"))
			if got, err := notes(t, r.Journal(), "s"); err != nil || !slices.Equal(got, append(texts, "after")) || network.cutAt.Load() != nil {
				t.Errorf("log = %v, %v", got, err)
			}
		})
	}
}

func TestAFollowerFindsALostLastEvent(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	writer := r.Journal()
	j, network := lossyJournal(t, r)
	follower, err := j.Follow("s")
	r.Must(err)
	defer follower.Close()
	next := func() events.Event {
		for {
			record, err := follower.Next(rig.Context(t))
			if !errors.Is(err, journal.ErrQuiet) {
				r.Must(err)
				e, err := j.Decode(rig.Context(t), record)
				r.Must(err)
				return e
			}
		}
	}
	r.Must(note(t, writer, "s", "first"))
	if header, first := next(), next(); header.Type() != events.TypeHeader || textOf(first) != "first" {
		t.Fatalf("got %v, then %v", header, first)
	}
	network.cutAt.Store(new("vanishes"))
	r.Must(note(t, writer, "s", "vanishes"))
	if got := textOf(next()); got != "vanishes" {
		t.Errorf("got %q", got)
	}
}
