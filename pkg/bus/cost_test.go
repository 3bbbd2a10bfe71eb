package bus_test

import (
	"bytes"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// aCentAToken is a route's settings.
const aCentAToken = "price: {input: 10000, output: 10000}, " + rig.QuickRetries

// centsOf prices the tokens that the sessions' attempts reported, without reading any stored cost.
func centsOf(t *testing.T, sessions ...*bus.Session) money.USD {
	var u llm.Usage
	for _, s := range sessions {
		log := rig.LogOf(t, s)
		for _, m := range rig.DataOf[*events.Message](log) {
			u = u.Add(*m.Usage)
		}
		for _, failed := range rig.DataOf[*events.RequestError](log) {
			if failed.Usage != nil {
				u = u.Add(*failed.Usage)
			}
		}
	}
	return money.MustParse("0.01").Times(u.InputTokens + u.OutputTokens)
}

func TestACallCostsAllItsAttempts(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, aCentAToken, mock.Empty, mock.PartialDisconnect, mock.Success, mock.AuthError)
	s := open(w.Bus)
	want := money.Total{Unknown: 1}
	outcome := rig.Ask(t, s, "hello")
	if want.USD = centsOf(t, s); outcome.Cost() != want || outcome.Attempts != 3 {
		t.Errorf("%d attempts cost %v, want %v", outcome.Attempts, outcome.Cost(), want)
	}
	if refused := rig.WantFailure(t, rig.Send(t, s, bus.Prompt("again")), llm.CodeAuth, 1); refused.CostUSD == nil || refused.Cost() != (money.Total{}) {
		t.Errorf("a refusal cost %v", refused.Cost())
	}
	analysis, err := explain.Log(s.Events(rig.Context(t)), time.Now)
	if err != nil || analysis.Bill.Cost() != want || !strings.HasSuffix(analysis.Money, "of that; 1 attempt cost an unknown amount more") {
		t.Errorf("explain gives %v, %q: %v", analysis.Bill.Cost(), analysis.Money, err)
	}

	var file bytes.Buffer
	w.Must(s.Export(rig.Context(t), &file))
	if report := events.Verify(events.ReadFile(bytes.NewReader(file.Bytes()))); len(report.Breaches) > 0 {
		t.Errorf("verify: %+v", report)
	}
	for _, edit := range [][2]string{{`"costUsd":0,"timing"`, `"costUsd":1,"timing"`}, {`"costUnknown":1`, `"costUnknown":0`}} {
		report := events.Verify(events.ReadFile(strings.NewReader(strings.Replace(file.String(), edit[0], edit[1], 1))))
		if len(report.Breaches) == 0 {
			t.Errorf("verify passes a log with %s", edit[1])
		}
	}
}

func TestARunCostsItsStepsAndSubAgents(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, aCentAToken, delegate("billing"), mock.AuthError, mock.Say("paid"), mock.Say("done"))
	agent, s := desk(subAgent("billing")), open(w.Bus)
	failed := runNow(t, agent, s, ticket("t1"))
	if want := (money.Total{USD: centsOf(t, s), Unknown: 1}); failed.Cost() != want {
		t.Errorf("with its sub-agent unfinished, the run cost %v, want %v", failed.Cost(), want)
	}
	resumed := runNow(t, agent, s, ticket("t1"))
	resumed.wantText(t, "done")
	want := money.Total{USD: centsOf(t, s, childOf(t, w, "s"))}
	tree, err := explain.LogTree("s", func(id string) iter.Seq2[events.Event, error] {
		session, _ := w.Bus.Session(id, nil)
		return session.Events(rig.Context(t))
	}, time.Now)
	if err != nil || resumed.Cost() != want || tree.Bill.Cost() != want {
		t.Errorf("the run cost %v, and its tree %v: want %v: %v", resumed.Cost(), tree.Bill.Cost(), want, err)
	}
}
