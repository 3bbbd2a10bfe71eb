package bus_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func historyOf(t *testing.T, s *bus.Session) (lines []string) {
	t.Helper()
	history, err := s.History(rig.Context(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range history {
		line := string(m.Role) + ":" + m.Text()
		for _, b := range m.Content {
			switch b.Type {
			case llm.BlockToolCall:
				line += "call " + b.Name
			case llm.BlockToolResult:
				line += fmt.Sprintf("result %.12s error=%v", b.Content[0].Text, b.IsError)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func wantHistory(t *testing.T, s *bus.Session, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, historyOf(t, s)); diff != "" {
		t.Error(diff)
	}
}

func TestCallIDsAreIdempotent(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Say("once"))
	req := bus.Prompt("hi")
	req.ID = "order-7"
	var senders sync.WaitGroup
	for range 6 {
		session, _ := w.Client().Session("s", nil)
		senders.Go(func() {
			if outcome, err := session.Ask(rig.Context(t), req); err != nil || outcome.Text() != "once" {
				t.Errorf("outcome = %+v, %v", outcome, err)
			}
		})
	}
	senders.Wait()

	w.Stop["caller"]()
	session, _ := w.Client().Session("s", nil)
	if u := rig.Until(t, rig.Send(t, session, req), bus.Done); u.SoFar != "once" || len(w.Provider.Requests()) != 1 {
		t.Errorf("joined %q after %d requests", u.SoFar, len(w.Provider.Requests()))
	}
	req.System = "something else"
	if _, err := session.Ask(rig.Context(t), req); !errors.Is(err, bus.ErrIDReused) {
		t.Errorf("another request under the same id: %v", err)
	}
}

func TestASecondCallWaitsItsTurn(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Running(t, "", mock.Say("first answer").WithGate(gate), mock.Say("second answer"))
	one, _ := w.Bus.Session("s", nil)
	two, _ := w.Client().Session("s", nil)
	rig.Send(t, one, bus.Prompt("a"))
	impatient := bus.Prompt("never")
	impatient.NoWait = true
	if _, err := two.Send(rig.Context(t), impatient); !errors.Is(err, bus.ErrBusy) {
		t.Errorf("NoWait: %v", err)
	}
	go close(gate)
	rig.Ask(t, two, "b")
	wantHistory(t, one, "user:a", "assistant:first answer", "user:b", "assistant:second answer")
}

func TestAnOverflowingAgentSummarisesAndCarriesOn(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Say("A"), mock.Say("B"), mock.ContextOverflow, mock.Say("C"))
	session := w.Bus.NewSession(nil)
	rig.Ask(t, session, "old-a")
	rig.Ask(t, session, "b")
	rig.WantFailure(t, rig.Send(t, session, bus.Prompt("oversized")), llm.CodeContextWindow, 1)
	w.Must(session.Replace(rig.Context(t), 0, 2, llm.User(llm.Text("summary"))))
	w.Must(session.Record(rig.Context(t), "agent/compacted", struct{ Kept int }{2}))
	rig.Ask(t, session, "c")
	wantHistory(t, session, "user:summary", "user:b", "assistant:B", "user:c", "assistant:C")
	if sent := string(w.Provider.Requests()[3].Body); strings.Contains(sent, "old-a") || strings.Contains(sent, "oversized") || !strings.Contains(sent, "summary") {
		t.Errorf("sent %s", sent)
	}
	if own := rig.DataOf[*events.Custom](rig.LogOf(t, session)); len(own) != 1 || string(own[0].Data) != `{"Kept":2}` {
		t.Errorf("own events = %+v", own)
	}
}

type weatherArgs struct {
	City string `json:"city" jsonschema:"where"`
}

func TestToolLoop(t *testing.T) {
	t.Parallel()
	half := mock.PartialDisconnect
	half.ToolCalls = []mock.ToolCall{{Name: "weather", Arguments: `{"city":"Atlantis"}`}}
	w := rig.Running(t, rig.QuickRetries, half,
		mock.CallTools(mock.ToolCall{Name: "weather", Arguments: `{"city":"Oslo"}`}, mock.ToolCall{Name: "weather", Arguments: `{"city":`}, mock.ToolCall{Name: "nope", Arguments: "{}"}),
		mock.Say("cold"))
	var asked []string
	agent := bus.Agent{Tools: []bus.Tool{bus.NewTool("weather", "the weather", func(_ context.Context, args weatherArgs) (string, error) {
		asked = append(asked, args.City)
		return "-3", nil
	})}}
	session, req := w.Bus.NewSession(nil), bus.Prompt("weather?")
	req.ID, req.System, req.Options.ToolChoice = "run", "be brief", &llm.ToolChoice{Mode: llm.ToolRequired}
	for range 2 { // the second run finds every step stored
		outcome, err := agent.Run(rig.Context(t), session, req)
		if err != nil || outcome.Text() != "cold" || outcome.Turn != 1 || outcome.Step != 2 || !cmp.Equal(asked, []string{"Oslo"}) {
			t.Fatalf("outcome = %+v, %v after running %v", outcome, err, asked)
		}
	}
	wantHistory(t, session, "user:weather?", "assistant:call weathercall weathercall nope",
		"user:result -3 error=false", "user:result bad argument error=true", "user:result there is no  error=true", "assistant:cold")
	second := rig.DataOf[*events.Request](rig.LogOf(t, session))[1]
	if second.System != "" || second.Tools != nil || second.SystemSeq == nil || second.ToolsSeq == nil {
		t.Errorf("an unchanged system and tools must be stored by reference: %+v", second)
	}
	if sent := string(w.Provider.Requests()[2].Body); !strings.Contains(sent, "be brief") || !strings.Contains(sent, `"where"`) || strings.Contains(sent, "tool_choice") {
		t.Errorf("sent %s", sent)
	}
}

func TestUnansweredToolCallsAreClosedByNewInput(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.CallTool("t", "{}"), mock.AuthError, mock.Say("fine"))
	session := w.Bus.NewSession(nil)
	if _, err := (bus.Agent{MaxSteps: 1}).Run(rig.Context(t), session, bus.Prompt("go")); !errors.Is(err, bus.ErrTooManySteps) {
		t.Fatalf("err = %v", err)
	}
	rig.WantFailure(t, rig.Send(t, session, bus.Prompt("lost")), llm.CodeAuth, 1)
	rig.Ask(t, session, "kept")
	wantHistory(t, session, "user:go", "assistant:call t", "user:result The tool cal error=true", "user:kept", "assistant:fine")
}

func TestLargeInputAndOutputOnAStockServer(t *testing.T) {
	t.Parallel()
	prompt, reply := strings.Repeat("prompt é\n", rig.Size(1<<20, 1<<17)), strings.Repeat("reply \"世\" ", rig.Size(260_000, 100_000))
	w := rig.Running(t, "", mock.Say(reply), mock.Say("ok"))
	session := w.Bus.NewSession(nil)
	call := rig.Send(t, session, bus.Prompt(prompt))
	var streamed strings.Builder
	for u, err := range call.Updates(rig.Context(t)) {
		w.Must(err)
		streamed.WriteString(u.Text)
	}
	rig.WantText(t, call, reply, 1)
	cold, _ := w.Client().Session(session.ID(), nil)
	if history := historyOf(t, cold); streamed.String() != reply || history[0] != "user:"+prompt || history[1] != "assistant:"+reply {
		t.Error("the text did not come out whole")
	}
}

func TestBadInputIsRefusedAndStoresNothing(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "")
	with := func(change func(*bus.Request)) bus.Request {
		req := bus.Prompt("hi")
		change(&req)
		return req
	}
	many := map[string]string{}
	for i := range 33 {
		many[fmt.Sprint(i)] = ""
	}
	session := w.Bus.NewSession(nil)
	for want, req := range map[string]bus.Request{
		"at least one message": {},
		"bad call id":          with(func(r *bus.Request) { r.ID = "a.b" }),
		"the limit is 32":      with(func(r *bus.Request) { r.Labels = many }),
		"the limit is 256":     with(func(r *bus.Request) { r.Labels = map[string]string{"k": strings.Repeat("v", 256)} }),
		"limit is 32 MiB":      bus.Prompt(strings.Repeat("x", llm.MaxRequestBytes)),
		"limit of 1024":        with(func(r *bus.Request) { r.Model = strings.Repeat("m", 1025) }),
		"answers no open":      {Messages: []llm.Message{llm.ToolResult("ghost", llm.Text("x"))}},
		"unknown role":         {Messages: []llm.Message{{Role: "robot", Content: []llm.Block{llm.Text("x")}}}},
		"written as JSON":      with(func(r *bus.Request) { r.Tools = []llm.Tool{{Name: "t", Parameters: []byte("{")}} }),
	} {
		if _, err := session.Send(rig.Context(t), req); !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want an invalid input that says %q, got %.200v", want, err)
		}
	}
	if _, err := session.Current(rig.Context(t)); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("something was stored: %v", err)
	}
	for _, id := range []string{"", "a.b", "a b", "*", "../x", strings.Repeat("a", 129)} {
		if _, err := w.Bus.Session(id, nil); !errors.Is(err, bus.ErrInvalid) {
			t.Errorf("session id %q: %v", id, err)
		}
	}
	failure := rig.WantFailure(t, rig.Send(t, session, with(func(r *bus.Request) { r.Route = "mian" })), llm.CodeNoRoute, 1).Failure
	if !strings.Contains(failure.Message, `"mian" (routes: main)`) {
		t.Errorf("message = %q", failure.Message)
	}
}
