package bus_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// waitingInAChild returns a run with no worker, whose sub-agent has refunded and awaits approval to mail.
func waitingInAChild(t *testing.T, w *rig.World, l *ledger) (bus.Agent, *bus.Run) {
	agent := desk(subAgent("billing", l.tool("refund", nil), l.gated("mail")))
	stop := serve(t, agent, w.Client())
	run := queue(t, w, open(w.Bus), ticket(""))
	nth[*events.RunWaiting](t, w, "s", 1)
	awaitAcknowledged(t, w, "desk")
	stop()
	return agent, run
}

func TestAParentGoesOnWhenItsSubAgentIsCancelledOrDeleted(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"cancelled", "deleted"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			w := rig.Running(t, "", delegate("billing"), callTools("refund", "mail"), mock.Say("sorry"))
			var l ledger
			agent, run := waitingInAChild(t, w, &l)
			child := childOf(t, w, "s")
			current, err := child.CurrentRun(rig.Context(t))
			w.Must(err)
			if how == "cancelled" {
				err = current.Cancel(rig.Context(t))
			} else {
				_, err = child.Delete(rig.Context(t))
			}
			w.Must(err)
			serve(t, agent, w.Client())
			waitFor(t, run).wantText(t, "sorry")
			l.want(t, "refund")
			wantResults(t, run.Session(), "not known whether")
		})
	}
}

func TestADeletedSubAgentDoesNotStartAfresh(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "retry: {maxRetries: 0}", delegate("billing"), callTools("refund"), mock.ServerError, mock.Say("sorry"))
	var l ledger
	agent := desk(subAgent("billing", l.tool("refund", nil)))
	runNow(t, agent, open(w.Bus), ticket("t1")).wantFailure(t, llm.CodeServer)
	_, err := childOf(t, w, "s").Delete(rig.Context(t))
	w.Must(err)
	runNow(t, agent, open(w.Bus), ticket("t1")).wantText(t, "sorry")
	wantResults(t, open(w.Bus), "session is gone")
}

func TestASubAgentThatADeployDropsIsCancelled(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", delegate("billing"), callTools("refund", "mail"), mock.Say("sorry"))
	var l ledger
	_, run := waitingInAChild(t, w, &l)
	_, err := run.Session().Approve(rig.Context(t), bus.Decision{})
	w.Must(err)
	serve(t, desk(), w.Client())
	waitFor(t, run).wantText(t, "sorry")
	if end := nth[*events.RunEnded](t, w, childOf(t, w, "s").ID(), 1); !end.Cancelled {
		t.Errorf("the child's end is %+v", end)
	}
}

func TestASubAgentInACallEndsWhenItsDeadParentGetsNewInput(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", delegate("billing"), mock.Stall, mock.Say("hello"))
	doomed := w.Client()
	background(rig.Context(t), t, desk(subAgent("billing")), open(doomed), ticket("t1"))
	child := childOf(t, w, "s")
	awaitRequests(t, w, 2)
	rig.JournalOf(doomed).Conn().Close()
	rig.Ask(t, open(w.Bus), "Hello?")
	if end := nth[*events.RunEnded](t, w, child.ID(), 1); !end.Cancelled {
		t.Errorf("the child's end is %+v", end)
	}
}

// The runner's two writes are made by hand, with the cancel between them, and then it is dead.
func TestASubAgentThatIsCreatedDuringACancelEnds(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", delegate("billing"))
	j, ctx := rig.JournalOf(w.Bus), rig.Context(t)
	gated := subAgent("billing")
	gated.Approval = true
	stop := serve(t, desk(gated), w.Client())
	run := queue(t, w, open(w.Bus), ticket("t1"))
	nth[*events.RunWaiting](t, w, "s", 1)
	stop()
	call, err := run.Session().Approve(ctx, bus.Decision{})
	w.Must(err)
	write := func(session string, data ...events.Data) {
		_, err := j.Update(ctx, session, func(*events.State) ([]events.Event, error) { return journal.Data(data...), nil })
		w.Must(err)
	}
	write("s", &events.RunClaimed{RunID: "t1", Owner: "dead"},
		&events.ToolCall{RunID: "t1", ToolRef: events.ToolRef{ToolCallID: call.ID, Name: call.Name, Key: call.Key}, Owner: "dead", Child: "child"})
	w.Must(run.Cancel(ctx))
	cancel, err := j.LastOn(ctx, j.Names().Stop("s"))
	w.Must(err)
	eventually(t, "the retrier is done with the cancel", func() bool { return consumerInfo(t, w, j.Names().Stops()).AckFloor.Stream >= cancel.Position })
	write("child", &events.Header{Version: events.FormatVersion, ID: "child", ParentSession: "s", ParentToolCall: call.Key},
		&events.RunStarted{RunRef: events.RunRef{RunID: call.Key, Agent: "billing", Root: &events.RunLink{Session: "s", RunID: "t1", Agent: "desk"}}})
	if end := nth[*events.RunEnded](t, w, "child", 1); !end.Cancelled {
		t.Errorf("the child's end is %+v", end)
	}
}
