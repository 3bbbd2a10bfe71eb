package recorder_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/recorder"
)

// deposed is a connection on which one read of the last message of session s gets an older one, as from a deposed leader.
type deposed struct {
	net.Conn
	answer atomic.Uint64 // that message's stream sequence, until it has been read
}

func (d *deposed) Dial(network, address string) (_ net.Conn, err error) {
	d.Conn, err = net.Dial(network, address)
	return d, err
}

func (d *deposed) Write(p []byte) (int, error) {
	last := []byte(`"last_by_subj":"llmbus.s.*"`)
	if bytes.Contains(p, last) && d.answer.Load() != 0 {
		p = bytes.Replace(p, last, fmt.Appendf(nil, `"seq":%*d`, len(last)-len(`"seq":`), d.answer.Swap(0)), 1)
	}
	return d.Conn.Write(p)
}

func TestAStaleReadIsNotTakenForLostData(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w, link := rig.InMemory(t, mock.Say("a healthy reply").WithGate(gate)), &deposed{}
	nc, err := nats.Connect(w.Server.URL(), nats.SetCustomDialer(link))
	w.Must(err)
	t.Cleanup(nc.Close)
	j, err := journal.Open(w.Ctx, nc, journal.Options{Logger: w.Logger})
	w.Must(err)
	t.Cleanup(j.Close)
	w.Run(host.Pipeline{Journal: j, Recorder: recorder.Config{Dir: w.Data}}, "recorder")
	call := rig.Send(t, w.Session("s"), bus.Prompt("hi"))
	rig.Until(t, call, bus.Streamed)
	w.List(bus.SessionFilter{})
	for record, err := range j.Records(w.Ctx, "s", 0) {
		w.Must(err)
		if record.Type() == "llm/request" {
			link.answer.Store(record.Position)
		}
	}

	w.Must(os.Truncate(w.Path("s"), int64(len(w.Raw("s"))-1)))
	w.Must(w.Session("s").Export(w.Ctx, io.Discard)) // which has the file repaired
	w.Eventually("a read is stale", func() bool { return link.answer.Load() == 0 })
	w.List(bus.SessionFilter{})
	close(gate)
	rig.WantText(t, call, "a healthy reply", 1)
	w.List(bus.SessionFilter{})
	w.Exact("s")
	if files, err := os.ReadDir(filepath.Dir(w.Path("s"))); err != nil || len(files) != 1 {
		t.Errorf("the session's folder holds %v, %v", files, err)
	}
}
