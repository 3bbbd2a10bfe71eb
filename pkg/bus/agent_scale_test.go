package bus_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

var waitingRuns = flag.Int("waiting-runs", 200, "how many runs TestWaitingRunsHoldNothing leaves awaiting approval")

// inMemory returns a world whose model repeats its last reply.
func inMemory(t *testing.T, script ...mock.Step) *rig.World {
	w := &rig.World{Rig: rig.New(t, topology.Storage{InMemory: true}), Provider: mock.StartConfig(t, mock.Config{Script: script, RepeatLast: true})}
	w.Pipeline.Caller.Routes = rig.Routes(t, "routes:\n"+rig.MockRoute("main", w.Provider, "maxConcurrent: 8"))
	w.Stop = map[string]func(){"caller": w.Run(w.Pipeline, "caller")}
	w.Run(w.Pipeline, "assembler", "retrier")
	w.Bus = w.Client()
	return w
}

// It counts the process's goroutines, so it runs by itself.
func TestWaitingRunsHoldNothing(t *testing.T) {
	w := inMemory(t, callTools("refund"))
	ctx, j := t.Context(), rig.JournalOf(w.Bus)
	var l ledger
	serve(t, desk(l.gated("refund")), w.Client())
	live, err := w.Conn().SubscribeSync("llmbus.*.run")
	w.Must(err)
	w.Must(live.SetPendingLimits(-1, -1))
	rig.Ask(t, w.Bus.NewSession(nil), "warm up")
	before := runtime.NumGoroutine()

	var starting errgroup.Group
	starting.SetLimit(32)
	for range *waitingRuns {
		starting.Go(func() error {
			_, err := w.Bus.NewSession(nil).Start(ctx, "desk", ticket(""))
			return err
		})
	}
	w.Must(starting.Wait())
	for waiting := map[string]bool{}; len(waiting) < *waitingRuns; {
		msg, err := live.NextMsgWithContext(rig.Context(t))
		w.Must(err)
		if msg.Header.Get("Llmbus-Type") == string(events.TypeRunWaiting) {
			waiting[msg.Subject] = true
		}
	}
	// The provider's idle connections, and the server's workers, are a few dozen goroutines however many runs there are.
	const slack = 80
	var info *jetstream.ConsumerInfo
	for settling := rig.Context(t); info == nil || info.NumAckPending > 0 || info.NumPending > 0 || runtime.NumGoroutine() > before+slack; {
		if backoff.Sleep(settling, 10*time.Millisecond) != nil {
			t.Fatalf("%d goroutines, from %d; the consumer is %+v", runtime.NumGoroutine(), before, info)
		}
		consumer, err := j.Stream().Consumer(ctx, j.Names().Agent("desk").Name)
		w.Must(err)
		info = consumer.CachedInfo()
	}
	t.Logf("%d runs await approval, with %d goroutines from %d, and no unacknowledged message", *waitingRuns, runtime.NumGoroutine(), before)
	l.want(t)
}

// standInForCaller answers the calls of session "s" with a call of lookup, until stop is called.
// A caller sends the whole history each time, which for hundreds of steps is most of a test's time.
func standInForCaller(t *testing.T, w *rig.World) (stop func() error) {
	j := rig.JournalOf(w.Client())
	sub, err := j.Conn().Subscribe(j.Names().Live("s"), func(msg *nats.Msg) {
		if msg.Header.Get(journal.HeaderType) != string(events.TypeRequest) {
			return
		}
		_, err := j.Update(t.Context(), "s", func(s *events.State) ([]events.Event, error) {
			if s.Phase() != events.Queued {
				return nil, errors.New("no call is queued")
			}
			reply := rig.Attempted(w.Pipeline.Caller.Routes,
				llm.Chunk{Type: llm.ChunkToolCallDelta, ID: fmt.Sprint("call_", s.Next), Name: "lookup", ArgumentsDelta: "{}"},
				llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishToolCalls}})
			return journal.Data(reply(s)...), nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	w.Must(errors.Join(err, j.Conn().Flush()))
	return sub.Unsubscribe
}

func TestAStepCostsTheSameAtStep500(t *testing.T) {
	if testing.Short() {
		t.Skip("only counts the bytes of many calls in turn")
	}
	t.Parallel()
	w := inMemory(t, callTools("lookup"))
	var (
		l       ledger
		stored  []int // bytes of events other than chunks, whose grouping into messages varies
		commits int
	)
	var stopStandIn func() error
	agent := desk(l.tool("lookup", func(context.Context) (_ string, err error) {
		switch len(l.calls()) { // the steps that are measured have the real caller
		case 6:
			w.Stop["caller"]()
			stopStandIn = standInForCaller(t, w)
		case 497:
			err = stopStandIn()
			w.Start("caller")
		}
		return "found", err
	}))
	agent.MaxSteps = 502
	if _, err := agent.Run(t.Context(), open(w.Bus), ticket("")); err != bus.ErrTooManySteps { //nolint:errorlint // programs compare it so
		t.Fatal(err)
	}
	for r, err := range rig.JournalOf(w.Bus).Records(rig.Context(t), "s", 0) {
		w.Must(err)
		if r.Type() == events.TypeRequest {
			stored = append(stored, 0)
		}
		if len(stored) == 0 || r.Type() == events.TypeChunk {
			continue
		}
		stored[len(stored)-1] += len(r.Body)
		if r.Type().Kind() == events.KindInput && !r.Unfinished() {
			commits++
		}
	}
	early, late := stored[4], stored[499]
	t.Logf("step 5 stores %d bytes, and step 500 %d", early, late)
	if late > early+early/20 { // seqs have more digits
		t.Errorf("step 500 stores %d bytes, and step 5 only %d", late, early)
	}
	if want := 2*agent.MaxSteps - 1; commits != want {
		t.Errorf("the runner made %d commits, want %d: one for a tool's start, and one for its result with the next request", commits, want)
	}
}

// fatalConn is the connection of a process that dies once it has sent some number of events.
type fatalConn struct {
	net.Conn
	left atomic.Int64
	die  func()
}

func (c *fatalConn) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, address)
	return c, err
}

func (c *fatalConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if c.left.Add(-int64(bytes.Count(p, []byte("Llmbus-Type:")))) <= 0 {
		_ = c.Close()
		c.die()
	}
	return n, err
}

// The runner is cut off at each of its events in turn, those of its sub-agent included, and another finishes the run.
func TestAKillAtEveryEventOfARun(t *testing.T) {
	t.Parallel()
	const eventsOfTheRunner = 23
	for point := int64(1); point <= eventsOfTheRunner+1; point++ {
		t.Run(fmt.Sprint(point), func(t *testing.T) {
			w := inMemory(t, callTools("refund", "lookup"), delegate("billing"), callTools("mail"), mock.Say("settled"), mock.Say("done"))
			var l ledger
			agent := desk(l.tool("refund", nil), l.tool("lookup", nil), subAgent("billing", l.tool("mail", nil)))
			agent.Tools[1].Idempotent = true
			ctx, die := context.WithCancel(rig.Context(t))
			defer die()
			conn := &fatalConn{die: die}
			conn.left.Store(point)
			doomed, err := bus.Connect(ctx, w.Server.URL(), bus.Options{Logger: w.Logger, NATS: []nats.Option{nats.SetCustomDialer(conn), nats.NoReconnect()}})
			w.Must(err)
			context.AfterFunc(ctx, doomed.Close)
			background(ctx, t, agent, open(doomed), ticket("t1"))()
			if killed := ctx.Err() != nil; killed != (point <= eventsOfTheRunner) {
				t.Fatalf("killed is %t, with %d events to go", killed, conn.left.Load())
			}

			runNow(t, agent, open(w.Bus), ticket("t1")).wantText(t, "done")
			wantRequests(t, w, 5)
			starts := map[string]int{}
			for _, call := range l.calls() {
				starts[call.Name]++
			}
			if starts["refund"] > 1 || starts["mail"] > 1 || starts["lookup"] == 0 {
				t.Errorf("the tools started %v", starts)
			}
			wantResults(t, open(w.Bus), "", "lookup done", "settled")
		})
	}
}
