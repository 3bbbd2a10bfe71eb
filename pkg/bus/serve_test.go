package bus_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func desk(tools ...bus.Tool) bus.Agent {
	return bus.Agent{Name: "desk", System: "Be kind.", Tools: tools}
}

func TestARunQueuesUntilAWorkerIsUp(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("lookup"), mock.Say("done"))
	var l ledger
	s, req := open(w.Bus), ticket("t1")
	req.Model, req.Labels = "chosen", map[string]string{"customer": "acme"}
	run := queue(t, w, s, req)
	serve(t, bus.Agent{Name: "other"}, w.Client())
	queue(t, w, s, req) // joins
	busy := bus.Prompt("Hello?")
	busy.NoWait = true
	if _, err := s.Ask(rig.Context(t), busy); !errors.Is(err, bus.ErrBusy) {
		t.Errorf("a call beside a queued run: %v", err)
	}
	serve(t, desk(l.tool("lookup", nil)), w.Client())
	waitFor(t, run).wantText(t, "done")
	const call = "llm/request llm/attempt assistant/chunk assistant/message"
	log := rig.LogOf(t, s)
	if got := rig.TypesOf(log); got != "session user/message run/started run/claimed "+call+" tool/call tool/result "+call+" run/ended" {
		t.Errorf("the log is %s", got)
	}
	if end := rig.DataOf[*events.RunEnded](log)[0]; end.Text != "done" || end.Steps != 2 || end.Agent != "desk" || end.Labels["customer"] != "acme" {
		t.Errorf("the end is %+v", end)
	}
	if sent := string(w.Provider.Requests()[1].Body); !strings.Contains(sent, "Be kind.") || !strings.Contains(sent, `"chosen"`) {
		t.Errorf("sent %s", sent)
	}
}

func TestAStoppedWorkerFinishesItsToolAndHandsTheRunOn(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund", "mail"), mock.Say("done"))
	var first, second ledger
	h := newHang()
	ctx, stop := context.WithCancel(rig.Context(t))
	stopped := make(chan error)
	go func() { stopped <- desk(first.tool("refund", h.run), first.tool("mail", nil)).Serve(ctx, w.Client()) }()
	run := queue(t, w, open(w.Bus), ticket(""))
	h.await(t)
	stop()
	serve(t, desk(second.tool("refund", nil), second.tool("mail", nil)), w.Client())
	close(h.release)
	w.Must(<-stopped)
	waitFor(t, run).wantText(t, "done")
	first.want(t, "refund")
	second.want(t, "mail")
	wantResults(t, run.Session(), "released", "mail done")
}

func TestAKilledWorkersRunGoesToAnother(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund", "lookup"), mock.Say("done"))
	var l ledger
	h, doomed := newHang(), w.Client()
	agent := desk(l.tool("refund", nil), l.tool("lookup", h.run))
	ctx, stop := context.WithCancel(rig.Context(t))
	stopped := make(chan error)
	go func() { stopped <- agent.Serve(ctx, doomed) }()
	run := queue(t, w, open(w.Bus), ticket(""))
	h.await(t)
	rig.JournalOf(doomed).Conn().Close()
	stop()
	close(h.release)
	<-stopped
	serve(t, agent, w.Client())
	waitFor(t, run).wantText(t, "done")
	l.want(t, "refund", "lookup")
	wantResults(t, run.Session(), "refund done", "not known")
}

func TestAWorkerAtItsLimitLeavesRunsToOthers(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("t"), callTools("t"), callTools("t"), mock.Say("done"), mock.Say("done"), mock.Say("done"))
	var first, second ledger
	h := newHang()
	var runs []*bus.Run
	for range 3 {
		runs = append(runs, queue(t, w, w.Bus.NewSession(nil), ticket("")))
	}
	agent := desk(first.tool("t", h.run))
	agent.MaxRuns = 2
	serve(t, agent, w.Client())
	h.await(t)
	h.await(t)
	serve(t, desk(second.tool("t", h.run)), w.Client())
	h.await(t)
	close(h.release)
	for _, run := range runs {
		waitFor(t, run).wantText(t, "done")
	}
	first.want(t, "t", "t")
	second.want(t, "t")
}

func TestAWorkerOutlastsAServerRestart(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund"), mock.Say("done"), mock.Say("again"))
	var l ledger
	h := newHang()
	serve(t, desk(l.tool("refund", h.run)), w.Client())
	run := queue(t, w, open(w.Bus), ticket(""))
	h.await(t)
	w.Restart()
	close(h.release)
	waitFor(t, run).wantText(t, "done")
	waitFor(t, queue(t, w, run.Session(), ticket(""))).wantText(t, "again")
	wantResults(t, run.Session(), "released")
}

func TestApprovalNeedsNoWorker(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund", "close"), mock.Say("done"))
	var l ledger
	agent, s, ctx := desk(l.gated("refund"), l.gated("close")), open(w.Bus), rig.Context(t)
	agent.Parallel = true
	stop := serve(t, agent, w.Client())
	run := queue(t, w, s, ticket(""))
	nth[*events.RunWaiting](t, w, "s", 1)
	stop()
	pending, err := s.Pending(ctx)
	if err != nil || len(pending) != 2 || pending[0].Name != "refund" || pending[0].Arguments != `{"order":"A1"}` || pending[0].For != events.WaitApproval {
		t.Fatalf("pending: %+v, %v", pending, err)
	}
	if _, err := s.Approve(ctx, bus.Decision{}); !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), pending[1].Key) {
		t.Errorf("approve one of two without naming it: %v", err)
	}
	if err := s.Resolve(ctx, pending[0].Key, "refunded", nil); !errors.Is(err, bus.ErrNoToolCall) {
		t.Errorf("a result in the place of an approval: %v", err)
	}
	_, err = s.Deny(ctx, bus.Decision{ToolCall: pending[1].ID, By: "support", Reason: "keep it open"})
	w.Must(err)
	if _, err := s.Approve(ctx, bus.Decision{ToolCall: pending[1].Key}); !errors.Is(err, bus.ErrNoToolCall) {
		t.Errorf("a second decision: %v", err)
	}
	_, err = s.Approve(ctx, bus.Decision{By: "finance"})
	w.Must(err)
	l.want(t)
	// A deploy that drops the need for approval does not undo a denial.
	serve(t, desk(l.tool("refund", nil), l.tool("close", nil)), w.Client())
	waitFor(t, run).wantText(t, "done")
	l.want(t, "refund")
	wantResults(t, s, "refund done", "denied it. Their reason: keep it open")
	if decided := rig.DataOf[*events.ApprovalDecided](rig.LogOf(t, s)); decided[0].By != "support" || decided[1].By != "finance" {
		t.Errorf("the decisions are %+v", decided)
	}
}

func TestAnApprovalTimesOut(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund"), mock.Say("served"), callTools("refund"), mock.Say("local"))
	var l ledger
	refund := l.gated("refund")
	refund.ApprovalTimeout = 200 * time.Millisecond
	serve(t, desk(refund), w.Client())
	s := open(w.Bus)
	waitFor(t, queue(t, w, s, ticket(""))).wantText(t, "served")
	runNow(t, desk(refund), s, ticket("")).wantText(t, "local")
	l.want(t)
	wantResults(t, s, "nobody approved it in time", "nobody approved it in time")
}

func TestASuspendedToolGetsItsResultFromOutside(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("ask", "early"), mock.Say("done"))
	var l ledger
	s := open(w.Bus)
	serve(t, desk(
		l.tool("ask", func(context.Context) (string, error) { return "", bus.ErrSuspend }),
		l.tool("early", func(ctx context.Context) (string, error) {
			return "", errors.Join(s.Resolve(ctx, bus.ToolCallFrom(ctx).Key, "", errors.New("came at once")), bus.ErrSuspend)
		}),
	), w.Client())
	run := queue(t, w, s, ticket(""))
	if waiting := nth[*events.RunWaiting](t, w, "s", 1); waiting.For != events.WaitResult {
		t.Errorf("the wait is %+v", waiting)
	}
	key := l.calls()[0].Key
	w.Must(s.Resolve(rig.Context(t), key, "in stock", nil))
	if err := s.Resolve(rig.Context(t), key, "again", nil); !errors.Is(err, bus.ErrNoToolCall) {
		t.Errorf("a second result: %v", err)
	}
	waitFor(t, run).wantText(t, "done")
	l.want(t, "ask", "early")
	wantResults(t, s, "in stock", "came at once")
}

func TestCancelAndDeadlineNeedNoWorker(t *testing.T) {
	t.Parallel()
	for _, state := range []struct {
		name    string
		reached func(*testing.T, *rig.World)
		script  mock.Step
	}{
		{name: "queued", script: mock.Say("never")},
		{"in a call", func(t *testing.T, w *rig.World) { nth[*events.Attempt](t, w, "s", 1) }, mock.Stall},
		{"waiting", func(t *testing.T, w *rig.World) { nth[*events.RunWaiting](t, w, "s", 1) }, callTools("refund")},
	} {
		for _, code := range []llm.Code{llm.CodeAborted, llm.CodeDeadline} {
			t.Run(state.name+"/"+string(code), func(t *testing.T) {
				t.Parallel()
				w := rig.Running(t, "", state.script)
				var l ledger
				s, req := open(w.Bus), ticket("")
				if code == llm.CodeDeadline {
					req.Deadline = time.Now().Add(3 * time.Second)
				}
				run := queue(t, w, s, req)
				if state.reached != nil {
					stop := serve(t, desk(l.gated("refund")), w.Client())
					state.reached(t, w)
					stop()
				}
				if code == llm.CodeAborted {
					w.Must(run.Cancel(rig.Context(t)))
				}
				waitFor(t, run).wantFailure(t, code)
				if _, err := s.Approve(rig.Context(t), bus.Decision{}); !errors.Is(err, bus.ErrNoToolCall) {
					t.Errorf("approve after the end: %v", err)
				}
				l.want(t)
				wantResults(t, s)
			})
		}
	}
}

func TestACancelDuringACallThatSucceedsStartsNoTool(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", callTools("refund"))
	w.Start("caller") // with no assembler, the reply is complete and has no outcome
	var l ledger
	serve(t, desk(l.tool("refund", nil)), w.Client())
	run := queue(t, w, open(w.Bus), ticket(""))
	for n := 1; nth[*events.Run](t, w, "s", n).Finish() == nil; n++ {
		continue
	}
	w.Must(run.Cancel(rig.Context(t)))
	w.Start("assembler")
	waitFor(t, run).wantFailure(t, llm.CodeAborted)
	l.want(t)
}

func TestDeleteEndsAWaitingRun(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund"))
	var l ledger
	s := open(w.Bus)
	wait := background(rig.Context(t), t, desk(l.gated("refund")), open(w.Client()), ticket("t1"))
	nth[*events.RunWaiting](t, w, "s", 1)
	if report, err := s.Delete(rig.Context(t)); err != nil || report.CancelledRun != "t1" {
		t.Fatalf("delete: %+v, %v", report, err)
	}
	if result := wait(); result.err == nil {
		t.Errorf("the run gave %+v", result.Outcome)
	}
	l.want(t)
}

func TestACancelReachesTheToolOfAWorkerThatIsStopping(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("lookup"))
	var l ledger
	h, j := newHang(), rig.JournalOf(w.Bus)
	defer close(h.release)
	ctx, stop := context.WithCancel(rig.Context(t))
	stopped := make(chan error, 1)
	go func() { stopped <- desk(l.tool("lookup", h.run)).Serve(ctx, w.Client()) }()
	run := queue(t, w, open(w.Bus), ticket(""))
	h.await(t)
	stop()
	eventually(t, "the worker takes no more runs", func() bool { return consumerInfo(t, w, j.Names().Agent("desk")).NumWaiting == 0 })
	w.Must(run.Cancel(rig.Context(t)))
	select {
	case err := <-stopped:
		w.Must(err)
	case <-rig.Context(t).Done():
		t.Fatal("the tool's context did not end")
	}
}
