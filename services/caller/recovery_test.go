package caller_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

func TestAStreamSurvivesAServerRestart(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Running(t, "", mock.Say("one request is enough").WithGate(gate))
	w.Run(w.Pipeline, "caller")
	call := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	rig.Until(t, call, bus.Streamed)
	w.Restart()
	close(gate)
	rig.WantText(t, call, "one request is enough", 1)
}

func TestALostAttemptIsClosedAndRetried(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, rig.QuickRetries, mock.Say("second"))
	call := rig.Send(t, w.Bus.NewSession(nil), rig.Queued("hi"))
	w.OpenAttempt(call)
	w.Start()
	rig.WantText(t, call, "second", 2)
	if errs := rig.DataOf[*events.RequestError](rig.LogOf(t, call.Session())); len(errs) != 1 || errs[0].Failure.Code != llm.CodeTransport {
		t.Errorf("request errors = %+v", errs)
	}
}

func TestAFencedCallerHangsUp(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, rig.QuickRetries, mock.Stall.WithText("stale"), mock.Say("fresh"))
	call := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	rig.Until(t, call, bus.Streamed)
	_, err := w.Journal().Update(rig.Context(t), call.Session().ID(), func(s *events.State) ([]events.Event, error) {
		return journal.Data(caller.Abandon(s)...), nil
	})
	w.Must(err)
	rig.WantText(t, call, "fresh", 2)
	if r, err := w.Provider.WaitEnded(rig.Context(t), 1); err != nil || r.Ending != mock.ClientHungUp {
		t.Errorf("the first request ended as %q, %v", r.Ending, err)
	}
}

// A caller for one session shares its triggers with the general callers, and they must leave its attempt alone.
func TestAHealthyAttemptIsNotTakenOver(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Idle(t, "", mock.Say("undisturbed").WithGate(gate), mock.Say("other"))
	w.Start("retrier", "assembler")
	session, own := w.Bus.NewSession(nil), w.Pipeline
	own.Caller.Session = session.ID()
	w.Run(own, "caller")
	call := rig.Send(t, session, bus.Prompt("hi"))
	rig.Until(t, call, bus.Streamed)
	w.Start("caller")
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi")), "other", 1)
	close(gate)
	rig.WantText(t, call, "undisturbed", 1)
}

func TestAStoppingCallerDrainsForABoundedTime(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, rig.QuickRetries, mock.Stall.WithText("never ends"), mock.Say("again"))
	w.Pipeline.Caller.Drain = 50 * time.Millisecond
	w.Start()
	call := rig.Send(t, w.Bus.NewSession(nil), rig.Queued("hi"))
	rig.Until(t, call, bus.Streamed)
	w.Stop["caller"]()
	if f := rig.Until(t, call, bus.Abandoned).Failure; f.Code != llm.CodeTransport || !strings.Contains(f.Message, "shut down") {
		t.Errorf("failure = %v", f)
	}
	w.Start("caller")
	rig.WantText(t, call, "again", 2)
}

func TestACallerDrainsOnlyForWhatIsLeft(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, rig.QuickRetries, mock.Stall.WithText("never ends"))
	w.Start("assembler")
	config, j := w.Pipeline.Caller, w.Journal()
	config.Drain, config.Drained = time.Hour, func() time.Duration { return time.Hour }
	group, err := host.Start(rig.Context(t), host.Service{Run: func(ctx context.Context, ready func()) error { return caller.Run(ctx, j, config, ready) }})
	w.Must(err)
	call := rig.Send(t, w.Bus.NewSession(nil), rig.Queued("hi"))
	rig.Until(t, call, bus.Streamed)
	w.Must(group.Stop())
	rig.Until(t, call, bus.Abandoned)
}

func TestACallCancelledWhileNothingRanCostsNoRequest(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.Say("second"))
	cancelled := rig.Send(t, w.Bus.NewSession(nil), rig.Queued("first"))
	w.Must(cancelled.Cancel(rig.Context(t)))
	w.Start("caller", "assembler")
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), rig.Queued("second")), "second", 1)
	w.Start("retrier")
	rig.WantFailure(t, cancelled, llm.CodeAborted, 0)
}
