package retention_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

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

// unchecked returns a client that is not held to the quotas, as the writers of a burst are not by each other's.
func unchecked(j *journal.Journal) *bus.Client {
	j.AdmitWith(func(context.Context, journal.Size) (func(), error) { return func() {}, nil })
	return rig.ClientOn(j)
}

// stuff writes notes to some new sessions until not even a small one is taken.
func stuff(w *rig.Store, client *bus.Client) (sessions int) {
	all := make([]*bus.Session, 20)
	for i := range all {
		all[i] = client.NewSession(nil)
		w.Must(all[i].Record(w.Ctx, "note", i))
	}
	for size := 16 << 10; size > 0; size /= 4 {
		for i := 0; ; i++ {
			err := all[i%len(all)].Record(w.Ctx, "note", strings.Repeat("x", size))
			if isFull(err) {
				break
			}
			w.Must(err)
		}
	}
	return len(all)
}

func TestFullStorageRefusesCallsUntilAPrune(t *testing.T) {
	w := rig.Served(t, topology.Storage{MaxBytes: 1 << 20, InMemory: true})
	w.Record()
	var calling sync.WaitGroup
	for range 16 {
		calling.Go(func() {
			for {
				call, err := w.Bus.NewSession(nil).Send(w.Ctx, bus.Prompt(strings.Repeat("word ", 200)))
				if err != nil {
					if !isFull(err) || !strings.Contains(err.Error(), "llmbus prune") {
						t.Errorf("refused with %v, want STORAGE_FULL and what to do", err)
					}
					return
				}
				if outcome, err := call.Wait(w.Ctx); outcome.CallID == "" || err != nil && !isFull(err) {
					t.Errorf("an accepted call ended with %v", err)
					return
				}
			}
		})
	}
	calling.Wait()
	queued := bus.Prompt("hi")
	queued.Queue = true
	if _, err := w.Bus.NewSession(nil).Send(w.Ctx, queued); !isFull(err) {
		t.Errorf("a call that may queue: %v, want STORAGE_FULL", err)
	}
	w.List(bus.SessionFilter{})
	stored, err := retention.StoredBytes(w.Ctx, rig.JournalOf(w.Bus))
	w.Must(err)
	if quotas, err := retention.Measure(w.Ctx, rig.JournalOf(w.Bus)); err != nil || quotas[0].Files == 0 || quotas[0].Used != stored+quotas[0].Files {
		t.Errorf("quotas = %+v (%v), want the stream's %d bytes and the files", quotas, err, stored)
	}
	w.Prune(0)
	w.Eventually("calls are accepted again", func() bool {
		_, err := w.Bus.NewSession(nil).Ask(w.Ctx, bus.Prompt("hi"))
		return err == nil
	})
}

func TestHalfOfTheReserveEndsRunningAttempts(t *testing.T) {
	w := rig.Served(t, topology.Storage{MaxBytes: 2 << 20, InMemory: true}, mock.Stall)
	call, err := w.Session("s").Send(w.Ctx, bus.Prompt("hi"))
	w.Must(err)
	w.Eventually("the provider has the request", func() bool { return len(w.Provider.Requests()) == 1 })
	w.Must(unchecked(w.Journal()).NewSession(nil).Record(w.Ctx, "note", strings.Repeat("x", 19<<20/10)))
	if outcome, err := call.Wait(w.Ctx); !isFull(err) || outcome.Attempts != 1 {
		t.Errorf("the call ended with %v after %d attempts, want STORAGE_FULL after 1", err, outcome.Attempts)
	}
	_, err = w.Provider.WaitEnded(w.Ctx, 1)
	w.Must(err)
}

func TestCallsEndThoughABurstFilledTheStream(t *testing.T) {
	const limit = 96 << 10
	storage := topology.Storage{MaxBytes: limit, InMemory: true}
	w, provider := rig.Unserved(t, storage), mock.Start(t)
	request := bus.Prompt("hi")
	request.Queue = true
	var calls []*bus.Call
	burst, j := unchecked(w.Journal()), rig.JournalOf(w.Bus)
	for stored := int64(0); stored < limit; {
		call, err := burst.NewSession(nil).Send(w.Ctx, request)
		w.Must(err)
		calls = append(calls, call)
		stored, err = retention.StoredBytes(w.Ctx, j)
		w.Must(err)
	}
	w.Must(calls[0].Cancel(w.Ctx))
	routes := rig.Routes(t, fmt.Sprintf("routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", provider.URL))
	w.Run(host.Pipeline{Caller: caller.Config{Routes: routes}}, "retrier", "assembler", "caller")
	for i, call := range calls {
		if outcome, err := call.Wait(w.Ctx); outcome.CallID == "" || i > 0 && !isFull(err) {
			t.Fatalf("a call ended with %v, want an outcome of STORAGE_FULL", err)
		}
	}
	if got := len(provider.Requests()); got != 0 {
		t.Errorf("the provider got %d requests whose replies could not be stored", got)
	}
	// Provisioning again must neither take the reserve for the limit nor drop what is over it.
	w.Must(topology.Provision(w.Ctx, w.Conn(), w.Namespace, topology.Storage{}))
	w.Record()
	if report := w.Prune(0); report.Purged != len(calls) {
		t.Errorf("prune = %+v, want %d sessions", report, len(calls))
	}
	info, err := j.StreamInfo(w.Ctx)
	w.Must(err)
	if first := j.Stream().CachedInfo().Config; topology.LimitOf(info.Config) != limit || info.Config.MaxBytes != first.MaxBytes {
		t.Errorf("the limit is %d in a stream of %d, want them as provisioned", topology.LimitOf(info.Config), info.Config.MaxBytes)
	}
}

func TestInputLargerThanWhatIsLeftIsRefusedWhole(t *testing.T) {
	storage := topology.Storage{MaxBytes: 4 << 20, InMemory: true}
	for name, w := range map[string]*rig.Store{"with a caller": rig.Served(t, storage), "with none": rig.Unserved(t, storage)} {
		text := strings.Repeat("x", 3500<<10)
		request := bus.Prompt(text)
		request.Queue = true
		_, sendErr := w.Session("s").Send(w.Ctx, request)
		for _, err := range []error{sendErr, w.Session("s").Record(w.Ctx, "note", text)} {
			if !isFull(err) || !strings.Contains(err.Error(), "the request needs 3.4 MiB") {
				t.Errorf("%s: %v, want STORAGE_FULL with the size", name, err)
			}
		}
		objects, err := rig.JournalOf(w.Bus).Conn().StreamInfo(w.Ctx, "OBJ_llmbus_objects")
		w.Must(err)
		if objects.State.LastSeq != 0 || w.Stored("llmbus.*.*") != 0 {
			t.Errorf("%s: some of it reached the server", name)
		}
		w.Must(w.Session("s").Record(w.Ctx, "note", text[:1<<20]))
	}
}

func TestRequestsAtOnceDoNotReachTheReserveTogether(t *testing.T) {
	const limit = 10 << 20
	w := rig.Unserved(t, topology.Storage{MaxBytes: limit, InMemory: true})
	var writing sync.WaitGroup
	for range 12 {
		writing.Go(func() {
			if err := w.Bus.NewSession(nil).Record(w.Ctx, "note", strings.Repeat("x", 3<<20)); err != nil && !isFull(err) {
				t.Error(err)
			}
		})
	}
	writing.Wait()
	if stored, err := retention.StoredBytes(w.Ctx, rig.JournalOf(w.Bus)); err != nil || stored < 3<<20 || stored > limit/5*4 {
		t.Errorf("%d bytes are stored (%v), want one or two of the notes", stored, err)
	}
}

func TestADiskThatIsShortOfInodesRefusesCalls(t *testing.T) {
	w := rig.InMemory(t)
	usage := []byte(`{"disk":1000000000000,"free":1000000000000,"inodes":8192,"freeInodes":1000}`)
	nc := w.Conn()
	_, err := nc.Subscribe("llmbus-ctl.archive.any.usage", func(msg *nats.Msg) { _ = msg.Respond(usage) })
	w.Must(errors.Join(err, nc.Flush()))
	w.Eventually("the inodes are named", func() bool {
		err := w.Bus.NewSession(nil).Record(w.Ctx, "note", 1)
		return isFull(err) && strings.Contains(err.Error(), "7,192 of the inodes")
	})
}

func TestPruneWorksOnAFullStream(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{MaxBytes: 256 << 10})
	w.Record()
	sessions := stuff(w, w.Bus)
	if report := w.Prune(0); report.Purged != sessions {
		t.Errorf("prune = %+v, want %d sessions", report, sessions)
	}
	w.Must(w.Session("s").Record(w.Ctx, "note", 1))
}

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
	w := rig.InMemory(t)
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	limits := ns.GlobalAccount().JetStreamUsage().Limits
	limits.MaxStore = 256 << 10
	w.Must(ns.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}))
	nc, err := natsconn.Dial(ns.ClientURL())
	w.Must(err)
	t.Cleanup(nc.Close)
	w.Must(topology.Provision(w.Ctx, nc, events.DefaultNamespace, topology.Storage{}))
	j, err := journal.Open(w.Ctx, nc, journal.Options{Logger: w.Logger})
	w.Must(err)
	t.Cleanup(j.Close)
	routes := rig.Routes(t, fmt.Sprintf("routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", w.Provider.URL))
	w.Run(host.Pipeline{Journal: j, Caller: caller.Config{Routes: routes}, Recorder: recorder.Config{Dir: w.Data}}, "recorder", "retrier", "assembler", "caller")
	w.Bus = rig.ClientOn(j)

	w.Ask("first", "second")
	want := w.Export("first")
	other, err := journal.Open(w.Ctx, nc, journal.Options{Logger: w.Logger})
	w.Must(err)
	t.Cleanup(other.Close)
	sessions := 2 + stuff(w, unchecked(other))
	w.Eventually("the account is named", func() bool {
		_, err := w.Session("third").Send(w.Ctx, bus.Prompt("hi"))
		return isFull(err) && strings.Contains(err.Error(), "account's storage")
	})
	if report := w.Prune(0); report.Purged != sessions || string(w.Export("first")) != string(want) {
		t.Errorf("prune = %+v, want %d sessions, and their exports as before", report, sessions)
	}
	w.Eventually("calls are accepted again", func() bool {
		_, err := w.Session("third").Ask(w.Ctx, bus.Prompt("hi"))
		return err == nil
	})
}

func TestWithNoMaxBytesTheDiskAndTheServerAreTheLimits(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{})
	w.Record()
	quotas, err := retention.Measure(w.Ctx, rig.JournalOf(w.Bus))
	if err != nil || len(quotas) < 2 || !strings.Contains(quotas[0].Name, "disk") || !strings.Contains(quotas[len(quotas)-1].Name, "account") {
		t.Errorf("quotas = %+v (%v), want the disk and the server's own limit", quotas, err)
	}
}

func TestTheLimitHoldsBeforeStorageHasBeenMeasured(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{MaxBytes: 2 << 20, InMemory: true})
	j := rig.JournalOf(w.Bus)
	unanswered, cancel := context.WithCancel(w.Ctx)
	cancel() // so the measurement fails, as when it times out
	_, err := j.Update(unanswered, j.NewSession(), func(*events.State) ([]events.Event, error) {
		note, err := events.NewCustom("note", strings.Repeat("x", 3<<20))
		return journal.Data(note), err
	})
	if !isFull(err) {
		t.Errorf("a note larger than the limit: %v, want STORAGE_FULL", err)
	}
}
