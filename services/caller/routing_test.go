package caller_test

import (
	"bytes"
	"testing"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestACooldownReachesEveryCaller(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.RateLimit)
	w.StartWithBackup("fallback: [backup], cooldown: 1h, retry: {maxRetries: 0}", mock.Say("one"), mock.Say("two"))
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi")), "one", 2)
	w.Stop["caller"]()
	w.Start("caller")
	call := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	rig.WantText(t, call, "two", 1)
	if retries := rig.DataOf[*events.Retry](rig.LogOf(t, call.Session())); len(retries) != 1 || retries[0].Reason != retry.Cooldown || len(w.Provider.Requests()) != 1 {
		t.Errorf("retries = %+v after %d requests to the cooling route", retries, len(w.Provider.Requests()))
	}
}

func TestAStalledRouteHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Idle(t, "", mock.Say("the first").WithGate(gate), mock.Say("the next"))
	w.StartWithBackup("maxConcurrent: 1", mock.Say("free"))
	first := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("1"))
	rig.Until(t, first, bus.Streamed)
	behind, cancelled := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("2")), rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("3"))
	other := bus.Prompt("4")
	other.Route = "backup"
	rig.WantText(t, rig.Send(t, w.Bus.NewSession(nil), other), "free", 1)
	w.Must(cancelled.Cancel(rig.Context(t)))
	rig.WantFailure(t, cancelled, llm.CodeAborted, 0)
	if n := len(w.Provider.Requests()); n != 1 {
		t.Errorf("%d requests at once on a route that allows one", n)
	}
	close(gate)
	rig.WantText(t, behind, "the next", 1)
}

func TestPrivateStateGoesOnlyToItsIssuer(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	yaml, providers := "routes:\n", map[string]*mock.Server{}
	for _, dialect := range dialects {
		for _, name := range []string{string(dialect), string(dialect) + "-twin"} {
			providers[name] = mock.Start(t)
			yaml += dialectRoute(name, dialect, providers[name], "")
		}
	}
	w.Pipeline.Caller.Routes = rig.Routes(t, yaml)
	w.Start()
	for _, dialect := range dialects {
		issuer := string(dialect)
		for next, provider := range providers {
			providers[issuer].Script("", mock.ReasonThenCallTool("t", `{"a":1}`))
			provider.Script("", mock.Say("done"))
			session, req := w.Bus.NewSession(nil), bus.Prompt("go")
			req.Route, req.Tools = issuer, []llm.Tool{{Name: "t", Parameters: []byte(`{"type":"object"}`)}}
			outcome, err := session.Ask(rig.Context(t), req)
			w.Must(err)
			issued := providers[issuer].Requests()
			private := issued[len(issued)-1].Private

			req.Route, req.Messages = next, []llm.Message{llm.ToolResult(outcome.Message.ToolCalls()[0].ID, llm.Text("42"))}
			rig.WantText(t, rig.Send(t, session, req), "done", 1)
			sent := provider.Requests()
			stripped := rig.DataOf[*events.Attempt](rig.LogOf(t, session))[1].Changes.StrippedReplayState
			if got := bytes.Contains(sent[len(sent)-1].Body, []byte(private)); got != (next == issuer) || (stripped == 0) != (next == issuer) {
				t.Errorf("%s then %s: state sent = %v, and llm/attempt says %d stripped", issuer, next, got, stripped)
			}
		}
	}
}
