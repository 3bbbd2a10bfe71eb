package recorder_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/recorder"
)

func isFull(err error) bool { return err != nil && bus.FailureOf(err).Code == llm.CodeStorageFull }

// stuff writes notes to some new sessions until the server takes not even a small one.
func stuff(w *world) (sessions int) {
	all := make([]*bus.Session, 20)
	for i := range all {
		all[i] = w.client.NewSession(nil)
		w.Must(all[i].Record(w.ctx, "note", i))
	}
	for size := 16 << 10; size > 0; size /= 4 {
		for i := 0; ; i++ {
			err := all[i%len(all)].Record(w.ctx, "note", strings.Repeat("x", size))
			if isFull(err) {
				break
			}
			w.Must(err)
		}
	}
	return len(all)
}

func TestFullStorageRefusesCallsUntilAPrune(t *testing.T) {
	w := newWorld(t, topology.Storage{MaxBytes: 1 << 20, InMemory: true})
	w.record()
	var calling sync.WaitGroup
	for range 16 {
		calling.Go(func() {
			for {
				call, err := w.client.NewSession(nil).Send(w.ctx, bus.Prompt(strings.Repeat("word ", 200)))
				if err != nil {
					if !isFull(err) || !strings.Contains(err.Error(), "llmbus prune") {
						t.Errorf("refused with %v, want STORAGE_FULL and what to do", err)
					}
					return
				}
				if outcome, err := call.Wait(w.ctx); outcome.CallID == "" || err != nil && !isFull(err) {
					t.Errorf("an accepted call ended with %v", err)
					return
				}
			}
		})
	}
	calling.Wait()
	queued := bus.Prompt("hi")
	queued.Queue = true
	if _, err := w.client.NewSession(nil).Send(w.ctx, queued); !isFull(err) {
		t.Errorf("a call that may queue: %v, want STORAGE_FULL", err)
	}
	w.list(bus.SessionFilter{})
	stored, err := retention.StoredBytes(w.ctx, rig.JournalOf(w.client))
	w.Must(err)
	if room, err := retention.Measure(w.ctx, rig.JournalOf(w.client)); err != nil || room[0].Files == 0 || room[0].Used != stored+room[0].Files {
		t.Errorf("room = %+v (%v), want the stream's %d bytes and the files", room, err, stored)
	}
	w.prune(0)
	w.eventually("calls are accepted again", func() bool {
		_, err := w.client.NewSession(nil).Ask(w.ctx, bus.Prompt("hi"))
		return err == nil
	})
}

func TestTheSecondWatermarkEndsRunningAttempts(t *testing.T) {
	w := newWorld(t, topology.Storage{MaxBytes: 2 << 20, InMemory: true}, mock.Stall)
	call, err := w.session("s").Send(w.ctx, bus.Prompt("hi"))
	w.Must(err)
	w.eventually("the provider has the request", func() bool { return len(w.provider.Requests()) == 1 })
	// An object is outside the stream, so only the watermark can notice it.
	w.Must(w.session("large").Record(w.ctx, "note", strings.Repeat("x", 19<<20/10)))
	if outcome, err := call.Wait(w.ctx); !isFull(err) || outcome.Attempts != 1 {
		t.Errorf("the call ended with %v after %d attempts, want STORAGE_FULL after 1", err, outcome.Attempts)
	}
	_, err = w.provider.WaitEnded(w.ctx, 1)
	w.Must(err)
}

func TestCallsEndThoughABurstFilledTheStream(t *testing.T) {
	const limit = 96 << 10
	storage := topology.Storage{MaxBytes: limit, InMemory: true}
	w, provider := unserved(t, storage), mock.Start(t)
	request := bus.Prompt("hi")
	request.Queue = true
	var calls []*bus.Call
	for {
		call, err := w.client.NewSession(nil).Send(w.ctx, request)
		if isFull(err) {
			break
		}
		w.Must(err)
		calls = append(calls, call)
	}
	for range 40 { // more than the room that the refused call left
		w.Must(calls[0].Cancel(w.ctx))
	}
	routes := rig.Routes(t, fmt.Sprintf("routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", provider.URL))
	w.Run(host.Pipeline{Caller: caller.Config{Routes: routes}}, "retrier", "assembler", "caller")
	for i, call := range calls {
		if outcome, err := call.Wait(w.ctx); outcome.CallID == "" || i > 0 && !isFull(err) {
			t.Fatalf("a call ended with %v, want an outcome of STORAGE_FULL", err)
		}
	}
	if got := len(provider.Requests()); got != 0 {
		t.Errorf("the provider got %d requests whose replies could not be stored", got)
	}
	// Provisioning again must neither adopt the lifted limit nor drop what is over the real one.
	w.Must(topology.Provision(w.ctx, w.Conn(), w.Namespace, topology.Storage{}))
	w.record()
	if report := w.prune(0); report.Purged != len(calls) {
		t.Errorf("prune = %+v, want %d sessions", report, len(calls))
	}
	if info, err := rig.JournalOf(w.client).StreamInfo(w.ctx); err != nil || info.Config.MaxBytes != limit {
		t.Errorf("the limit is %d (%v), want it back at %d", info.Config.MaxBytes, err, limit)
	}
}

func TestPruneWorksOnAFullStream(t *testing.T) {
	w := unserved(t, topology.Storage{MaxBytes: 256 << 10})
	w.record()
	sessions := stuff(w)
	if report := w.prune(0); report.Purged != sessions {
		t.Errorf("prune = %+v, want %d sessions", report, sessions)
	}
	w.Must(w.session("s").Record(w.ctx, "note", 1))
}

// An account's limit cannot be lifted.
func TestAFullAccountRefusesCallsAndCanBePruned(t *testing.T) {
	ns, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	ns.Start()
	t.Cleanup(func() {
		ns.Shutdown()
		ns.WaitForShutdown()
	})
	w := inMemory(t)
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	limits := ns.GlobalAccount().JetStreamUsage().Limits
	limits.MaxStore = 256 << 10
	w.Must(ns.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}))
	nc, err := natsconn.Dial(ns.ClientURL())
	w.Must(err)
	t.Cleanup(nc.Close)
	w.Must(topology.Provision(w.ctx, nc, events.DefaultNamespace, topology.Storage{}))
	j, err := journal.Open(w.ctx, nc, journal.Options{Logger: w.Logger})
	w.Must(err)
	t.Cleanup(j.Close)
	routes := rig.Routes(t, fmt.Sprintf("routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", w.provider.URL))
	w.Run(host.Pipeline{Journal: j, Caller: caller.Config{Routes: routes}, Recorder: recorder.Config{Dir: w.dir}}, "recorder", "retrier", "assembler", "caller")
	w.client = rig.ClientOn(j)

	w.ask("first", "second")
	want := w.export("first")
	sessions := 2 + stuff(w)
	w.eventually("the account is named", func() bool {
		_, err := w.session("third").Send(w.ctx, bus.Prompt("hi"))
		return isFull(err) && strings.Contains(err.Error(), "account's storage")
	})
	if report := w.prune(0); report.Purged != sessions || string(w.export("first")) != string(want) {
		t.Errorf("prune = %+v, want %d sessions, and their exports as before", report, sessions)
	}
	w.eventually("calls are accepted again", func() bool {
		_, err := w.session("third").Ask(w.ctx, bus.Prompt("hi"))
		return err == nil
	})
}

func TestWithNoMaxBytesTheDiskAndTheServerAreTheLimits(t *testing.T) {
	w := unserved(t, topology.Storage{})
	w.record()
	room, err := retention.Measure(w.ctx, rig.JournalOf(w.client))
	if err != nil || len(room) != 2 || !strings.Contains(room[0].Name, "disk") || !strings.Contains(room[1].Name, "account") {
		t.Errorf("room = %+v (%v), want the disk and the server's own limit", room, err)
	}
}
