package recorder_test

import (
	"bytes"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/recorder"
)

// stalling is a connection whose reads of stored messages, while it is on, go to a subject where nobody answers.
type stalling struct {
	net.Conn
	on atomic.Bool
}

const readSubject, stalledSubject = "$JS.API.STREAM.MSG.GET.", "stalled.STREAM.MSG.GET."

func (s *stalling) Dial(network, address string) (_ net.Conn, err error) {
	s.Conn, err = net.Dial(network, address)
	return s, err
}

func (s *stalling) Write(p []byte) (int, error) {
	if s.on.Load() {
		p = bytes.ReplaceAll(p, []byte(readSubject), []byte(stalledSubject))
		p = bytes.ReplaceAll(p, []byte("$JS.API.DIRECT.GET."), []byte("stalled.DIRECT.GET."))
	}
	return s.Conn.Write(p)
}

func TestASlowReadHoldsUpOnlyItsOwnSession(t *testing.T) {
	for name, cause := range map[string]func(*rig.Store){
		"a rebuild": func(w *rig.Store) {
			w.Must(os.Remove(w.Path("slow")))
			w.Ask("slow")
		},
		"a large object": func(w *rig.Store) { w.Must(w.Session("slow").Record(w.Ctx, "note", strings.Repeat("x", 2<<20))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, link := rig.InMemory(t), &stalling{}
			nc, err := nats.Connect(w.Server.URL(), nats.SetCustomDialer(link))
			w.Must(err)
			t.Cleanup(nc.Close)
			j, err := journal.Open(w.Ctx, nc, journal.Options{Logger: w.Logger})
			w.Must(err)
			t.Cleanup(j.Close)
			stalled, err := nc.SubscribeSync("stalled.>")
			w.Must(err)
			w.Run(host.Pipeline{Journal: j, Recorder: recorder.Config{Dir: w.Data}}, "recorder")
			w.Ask("slow")
			w.List(bus.SessionFilter{})
			recorded := func(id string) bool {
				file, _ := rig.Unpacked(w.Path(id))
				log, err := rig.Lines(w.Ctx, rig.JournalOf(w.Bus), id)
				return err == nil && bytes.Equal(file, log)
			}

			link.on.Store(true)
			cause(w)
			_, err = stalled.NextMsgWithContext(w.Ctx)
			w.Must(err)
			w.Ask("other")
			w.Eventually("the other session is recorded", func() bool { return recorded("other") })
			if recorded("slow") {
				t.Error("the slow session was recorded with no read")
			}
			link.on.Store(false)
			w.Eventually("the slow session is recorded", func() bool { return recorded("slow") })
		})
	}
}
