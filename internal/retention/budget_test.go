package retention_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

func TestARunThatItsBudgetStoppedGoesOnAfterAPrune(t *testing.T) {
	t.Parallel()
	w, provider := rig.Unserved(t, topology.Storage{InMemory: true}), mock.Start(t, mock.Success)
	w.Record()
	serve := func(usd string) (stop func()) {
		yaml := "budgets: [{per: session, usd: " + usd + "}]\nroutes:\n" + rig.MockRoute("main", provider, "price: {input: 1, output: 1}")
		return w.Run(host.Pipeline{Caller: caller.Config{Routes: rig.Routes(t, yaml)}}, "retrier", "assembler", "caller")
	}
	stop, request := serve("0"), bus.Prompt("Hello.")
	request.ID = "r"
	_, runErr := bus.Agent{}.Run(w.Ctx, w.Session("run"), request)
	_, callErr := w.Session("call").Ask(w.Ctx, request)
	for _, err := range []error{runErr, callErr} {
		if err == nil || bus.FailureOf(err).Code != llm.CodeBudgetExceeded {
			t.Fatalf("with no money: %v", err)
		}
	}
	if report := w.Prune(0); report.Pruned != 1 {
		t.Errorf("prune = %+v, want only the call's session", report)
	}
	stop()
	serve("100")
	_, err := bus.Agent{}.Run(w.Ctx, w.Session("run"), request)
	w.Must(err)
	if report := w.Prune(0); report.Pruned != 1 {
		t.Errorf("prune = %+v, want the session of the run that has its answer", report)
	}
}
