package caller_test

import (
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestRetryAfterHoldsBackTheRouteOnEveryCaller(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "retry: {maxRetries: 0}", mock.RateLimit.WithRetryAfter(time.Second), mock.Say("later"))
	rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("1")), llm.CodeRateLimit, 1)
	w.Stop["caller"]()
	w.Start("caller")
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("2")), "later", 1)
	if seen := w.Provider.Requests(); seen[1].Received.Sub(seen[0].Received) < time.Second {
		t.Errorf("the second request came %s after one that was told to wait for a second", seen[1].Received.Sub(seen[0].Received))
	}
}

func TestARetryAfterTooLongToWaitForFailsOtherCallsAtOnce(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.RateLimit.WithRetryAfter(5*time.Minute))
	for range 2 {
		outcome := rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi")), llm.CodeRateLimit, 1)
		if ms := outcome.Failure.ProviderRetryAfterMs; ms < 240_000 {
			t.Errorf("the failure asks for a wait of %d ms", ms)
		}
	}
	if n := len(w.Provider.Requests()); n != 1 {
		t.Errorf("%d requests, want 1", n)
	}
}

func TestRetryAfterSendsNewCallsToTheFallback(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.RateLimit.WithRetryAfter(5*time.Minute))
	backup := mock.Start(t, mock.Say("one"), mock.Say("two"))
	w.Pipeline.Caller.Routes = rig.Routes(t, "defaultRoute: main\nroutes:\n"+rig.MockRoute("main", w.Provider, "fallback: [backup]")+rig.MockRoute("backup", backup, ""))
	w.Start()
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi")), "one", 2)
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi")), "two", 1)
}
