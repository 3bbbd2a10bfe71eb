package bus_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func delegate(name string) mock.Step { return mock.CallTool(name, `{"task":"See to A1."}`) }

func subAgent(name string, tools ...bus.Tool) bus.Tool {
	return bus.Agent{Name: name, Tools: tools}.AsTool("Sees to " + name)
}

func childOf(t *testing.T, w *rig.World, parent string) *bus.Session {
	t.Helper()
	child, err := w.Bus.Session(nth[*events.ToolCall](t, w, parent, 1).Child, nil)
	w.Must(err)
	return child
}

func TestASubAgentWaitsForApprovalWithItsParents(t *testing.T) {
	t.Parallel()
	for _, served := range []bool{true, false} {
		w := rig.Running(t, "", delegate("billing"), delegate("bank"), callTools("refund"), mock.Say("paid"), mock.Say("settled"), mock.Say("done"))
		var l ledger
		agent := desk(subAgent("billing", subAgent("bank", l.gated("refund"))))
		s, _ := w.Bus.Session("s", map[string]string{"customer": "acme"})
		var wait func() runResult
		if served {
			serve(t, agent, w.Client())
			run := queue(t, w, s, ticket(""))
			wait = func() runResult { return waitFor(t, run) }
		} else {
			wait = background(rig.Context(t), t, agent, s, ticket(""))
		}
		if waiting := nth[*events.RunWaiting](t, w, "s", 1); waiting.For != events.WaitApproval {
			t.Errorf("the parent's wait is %+v", waiting)
		}
		child := childOf(t, w, "s")
		grandchild := childOf(t, w, child.ID())
		if call, err := s.Approve(rig.Context(t), bus.Decision{}); err != nil || call.Session != grandchild.ID() || call.Agent != "bank" {
			t.Fatalf("approved %+v, %v", call, err)
		}
		wait().wantText(t, "done")
		l.want(t, "refund")
		wantResults(t, s, "settled")
		wantResults(t, child, "paid")
		wantResults(t, grandchild, "refund done")
		header := rig.DataOf[*events.Header](rig.LogOf(t, child))[0]
		if header.ParentSession != "s" || header.ParentToolCall != nth[*events.ToolCall](t, w, "s", 1).Key || header.Labels["customer"] != "acme" {
			t.Errorf("the child's header is %+v", header)
		}
	}
}

func TestASubAgentResumesWithItsParent(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "retry: {maxRetries: 0}", delegate("billing"), callTools("refund", "lookup"), mock.ServerError, mock.Say("settled"), mock.Say("done"))
	var l ledger
	h := newHang()
	agent := desk(subAgent("billing", l.tool("refund", nil), l.tool("lookup", h.run)))
	killedDuring(t, w, h, agent, ticket("t1"))
	runNow(t, agent, open(w.Bus), ticket("t1")).wantFailure(t, llm.CodeServer)
	runNow(t, agent, open(w.Bus), ticket("t1")).wantText(t, "done")
	l.want(t, "refund", "lookup")
	wantRequests(t, w, 5)
	wantResults(t, open(w.Bus), "settled")
	wantResults(t, childOf(t, w, "s"), "refund done", "not known")
}

func TestASubAgentIsCancelledWithItsParent(t *testing.T) {
	t.Parallel()
	for _, waiting := range []bool{true, false} {
		w := rig.Running(t, "", delegate("billing"), callTools("lookup", "refund"))
		var l ledger
		h := newHang()
		stop := serve(t, desk(subAgent("billing", l.tool("lookup", h.run), l.gated("refund"))), w.Client())
		run := queue(t, w, open(w.Bus), ticket(""))
		h.await(t)
		if waiting {
			close(h.release)
			nth[*events.RunWaiting](t, w, "s", 1)
			stop()
		}
		w.Must(run.Cancel(rig.Context(t)))
		waitFor(t, run).wantFailure(t, llm.CodeAborted)
		if end := nth[*events.RunEnded](t, w, childOf(t, w, "s").ID(), 1); end.Failure.Code != llm.CodeAborted {
			t.Errorf("the child's end is %+v", end)
		}
		stop()
		l.want(t, "lookup")
	}
}

func TestASubAgentThatCannotFinishIsAnErrorResult(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", delegate("billing"), callTools("refund"), mock.Say("sorry"))
	var l ledger
	billing := bus.Agent{Name: "billing", MaxSteps: 1, Tools: []bus.Tool{l.tool("refund", nil)}}
	runNow(t, desk(billing.AsTool("")), open(w.Bus), ticket("")).wantText(t, "sorry")
	wantResults(t, open(w.Bus), "TOO_MANY_STEPS")
}
