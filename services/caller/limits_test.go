package caller_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestLargeAttemptsTakeTurnsAndSmallOnesPassThem(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Idle(t, "", mock.Say("the first").WithGate(gate), mock.Say("medium"), mock.Say("the second"))
	w.Pipeline.Caller.Memory = 64 << 20 // room for one large request
	w.Start()
	send := func(bytes int) *bus.Call {
		return rig.Send(t, w.Bus.NewSession(nil), bus.Prompt(strings.Repeat("x", bytes)))
	}
	first := send(2200 << 10)
	rig.Until(t, first, bus.Streamed)
	cancelled, second := send(2200<<10), send(2200<<10)
	rig.WantText(t, send(100<<10), "medium", 1)
	w.Must(cancelled.Cancel(rig.Context(t)))
	rig.WantFailure(t, cancelled, llm.CodeAborted, 0)
	if n := len(w.Provider.Requests()); n != 2 {
		t.Errorf("the provider has got %d requests, want the first and the medium one", n)
	}
	close(gate)
	rig.WantText(t, second, "the second", 1)
}

func TestADeadlineHoldsThoughItsStopMessageWasLost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deadline    time.Duration
		lostAttempt bool
		attempts    int
	}{
		"overdue while queued":           {0, false, 0},
		"overdue with its caller lost":   {0, true, 1},
		"overdue while waiting to retry": {2500 * time.Millisecond, false, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := rig.Idle(t, "retry: {preset: always}", mock.RateLimit.WithRetryAfter(time.Hour))
			req := rig.Queued("hi")
			req.Deadline = time.Now().Add(c.deadline)
			call := rig.Send(t, w.Bus.NewSession(nil), req)
			if c.lostAttempt {
				w.OpenAttempt(call)
			}
			j := w.Journal()
			w.Must(j.Stream().Purge(rig.Context(t), jetstream.WithPurgeSubject(j.Names().Stop("*"))))
			w.Start()
			rig.WantFailure(t, call, llm.CodeDeadline, c.attempts)
		})
	}
}

func TestAStalledRouteLeavesMemoryForTheOthers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ size, fit int }{"large": {2200 << 10, 1}, "medium": {1 << 20, 9}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := rig.Idle(t, "", slices.Repeat([]mock.Step{mock.Stall}, c.fit+3)...)
			w.Pipeline.Caller.Memory, w.Pipeline.Caller.Drain = 64<<20, time.Millisecond
			w.StartWithBackup("", mock.Say("free"))
			req := bus.Prompt(strings.Repeat("x", c.size))
			for range c.fit + 3 {
				rig.Send(t, w.Bus.NewSession(nil), req)
			}
			_, err := w.Provider.WaitArrived(rig.Context(t), c.fit)
			w.Must(err)
			req.Route = "backup"
			rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), req), "free", 1)
			if n := len(w.Provider.Requests()); n > c.fit+1 {
				t.Errorf("the stalled route has %d attempts, and the memory is for %d", n, c.fit)
			}
		})
	}
}
