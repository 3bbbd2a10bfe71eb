package retention_test

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
)

// tappedConn shows each write to before, and then makes it.
type tappedConn struct {
	net.Conn
	before func([]byte)
}

func (c tappedConn) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, address)
	return &c, err
}

func (c tappedConn) Write(p []byte) (int, error) {
	c.before(p)
	return c.Conn.Write(p)
}

func TestDeleteByAgeSparesASessionThatIsUsedBeforeItsRelativesAreListed(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	w.Fill("old", 1, time.Now().Add(-2*time.Hour))
	use := sync.OnceFunc(func() {
		if err := w.Session("old000000").Record(w.Ctx, "note", "in use"); err != nil {
			t.Error(err)
		}
		w.List(bus.SessionFilter{}) // the archive has it
	})
	nc, err := nats.Connect(w.Server.URL(), nats.SetCustomDialer(tappedConn{before: func(p []byte) {
		if bytes.Contains(p, []byte(`"related"`)) {
			use()
		}
	}}))
	w.Must(err)
	defer nc.Close()
	j, err := journal.Open(w.Ctx, nc, journal.Options{Namespace: w.Namespace})
	w.Must(err)
	defer j.Close()
	report, err := retention.DeleteMany(w.Ctx, j, retention.Selection{OlderThan: time.Hour}, func(int, int) {})
	if err != nil || len(report.Deleted) != 0 || !slices.Equal(report.Spared, []string{"old000000"}) {
		t.Errorf("delete = %+v, %v", report, err)
	}
}
