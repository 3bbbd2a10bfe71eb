package bus_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// killedDuring runs an agent in a client of its own, and cuts that off once a tool hangs.
func killedDuring(t *testing.T, w *rig.World, h hang, agent bus.Agent, req bus.Request) {
	t.Helper()
	doomed := w.Client()
	ctx, cancel := context.WithCancel(rig.Context(t))
	wait := background(ctx, t, agent, open(doomed), req)
	h.await(t)
	rig.JournalOf(doomed).Conn().Close()
	cancel()
	wait()
}

func TestAKillRepeatsNoFinishedTool(t *testing.T) {
	t.Parallel()
	for _, idempotent := range []bool{false, true} {
		w := rig.Running(t, "", callTools("refund", "lookup", "mail"), mock.Say("done"))
		var l ledger
		h := newHang()
		agent := bus.Agent{System: "old", Tools: []bus.Tool{l.tool("refund", nil), l.tool("lookup", h.run), l.tool("mail", nil)}}
		agent.Tools[1].Idempotent = idempotent
		killedDuring(t, w, h, agent, ticket("t1"))

		close(h.release)
		agent.System, agent.Tools = "deployed", append(agent.Tools, l.tool("added", nil))
		runNow(t, agent, open(w.Bus), ticket("t1")).wantText(t, "done")
		wantRequests(t, w, 2)
		if sent := string(w.Provider.Requests()[1].Body); !strings.Contains(sent, "deployed") || !strings.Contains(sent, "added") {
			t.Errorf("the step after the deploy sent %s", sent)
		}
		if !idempotent {
			l.want(t, "refund", "lookup", "mail")
			wantResults(t, open(w.Bus), "refund done", "not known whether it took effect", "mail done")
			continue
		}
		l.want(t, "refund", "lookup", "lookup", "mail")
		wantResults(t, open(w.Bus), "refund done", "released", "mail done")
		if calls := l.calls(); calls[1].Key != calls[2].Key || calls[0].Key == calls[1].Key || calls[0].Session != "s" || calls[0].RunID != "t1" {
			t.Errorf("the calls were %+v", calls)
		}
	}
}

func TestASecondLiveRunnerWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund", "lookup"), mock.Say("done"))
	var l ledger
	h := newHang()
	agent := bus.Agent{Tools: []bus.Tool{l.tool("refund", nil), l.tool("lookup", h.run)}}
	first := background(rig.Context(t), t, agent, open(w.Client()), ticket("t1"))
	h.await(t)
	pings, err := w.Conn().SubscribeSync("llmbus-ctl.runner.*")
	w.Must(err)
	second := background(rig.Context(t), t, agent, open(w.Client()), ticket("t1"))
	_, err = pings.NextMsgWithContext(rig.Context(t))
	w.Must(err)
	close(h.release)
	first().wantText(t, "done")
	second().wantText(t, "done")
	l.want(t, "refund", "lookup")
	wantResults(t, open(w.Bus), "refund done", "released")
}

func TestARunGoesOnAfterAnOutage(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "retry: {maxRetries: 0}", mock.ServerError, callTools("refund"), mock.ServerError, mock.Say("done"))
	var l ledger
	agent := bus.Agent{Tools: []bus.Tool{l.tool("refund", nil)}}
	runNow(t, agent, open(w.Bus), ticket("t1")).wantFailure(t, llm.CodeServer)
	runNow(t, agent, open(w.Bus), ticket("t1")).wantFailure(t, llm.CodeServer)
	for range 2 {
		runNow(t, agent, open(w.Client()), ticket("t1")).wantText(t, "done")
	}
	l.want(t, "refund")
	wantRequests(t, w, 4)
	wantHistory(t, open(w.Bus), "user:Refund order A1.", "assistant:call refund", "user:result refund done error=false", "assistant:done")
}

func TestARunGoesOnAfterItsContextEnded(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund"), mock.Stall, mock.Say("done"))
	var l ledger
	agent := bus.Agent{Tools: []bus.Tool{l.tool("refund", nil)}}
	ctx, terminate := context.WithCancelCause(rig.Context(t))
	wait := background(ctx, t, agent, open(w.Bus), ticket("t1"))
	nth[*events.Attempt](t, w, "s", 2)
	for len(w.Provider.Requests()) < 2 {
		runtime.Gosched()
	}
	signal := errors.New("terminated signal received")
	terminate(signal)
	if err := wait().err; !errors.Is(err, context.Canceled) || !errors.Is(err, signal) {
		t.Fatalf("err = %v", err)
	}
	runNow(t, agent, open(w.Client()), ticket("t1")).wantText(t, "done")
	l.want(t, "refund")
	wantResults(t, open(w.Bus), "refund done")
}

func TestAskMatchesCanceledWhateverTheCause(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Stall)
	ctx, cancel := context.WithCancelCause(rig.Context(t))
	defer cancel(nil)
	cause := errors.New("the user left")
	for range 2 { // while the call streams, and then before one is stored
		_, err := open(w.Bus).Stream(ctx, bus.Prompt("hi"), func(bus.Update) { cancel(cause) })
		if !errors.Is(err, context.Canceled) || !errors.Is(err, cause) {
			t.Errorf("err = %v", err)
		}
	}
}

func TestArgumentsAreCheckedAgainstTheSchema(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.CallTool("refund", `{"order_id":"A1"}`), mock.CallTool("refund", `{"order":"A1"}`), mock.Say("sorry"))
	type args struct {
		Order string `json:"order"`
		Cents int    `json:"cents"`
	}
	refund := bus.NewTool("refund", "", func(_ context.Context, a args) (string, error) {
		t.Errorf("the tool ran with %+v", a)
		return "", nil
	})
	refund.Approval = true // nobody is asked about a call that cannot run
	runNow(t, bus.Agent{Tools: []bus.Tool{refund}}, open(w.Bus), ticket("")).wantText(t, "sorry")
	wantResults(t, open(w.Bus), "order_id", "cents")
}

func TestRunIDsCannotCollide(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Say("first"), callTools("lookup"), mock.Say("second"))
	var l ledger
	agent, s := bus.Agent{Tools: []bus.Tool{l.tool("lookup", nil)}}, open(w.Bus)
	runNow(t, agent, s, ticket("msg-2")).wantText(t, "first")
	runNow(t, agent, s, ticket("msg")).wantText(t, "second")
	runNow(t, agent, s, ticket("msg-2")).wantText(t, "first")
	other := bus.Prompt("Something else.")
	other.ID = "msg"
	if err := runNow(t, agent, s, other).err; !errors.Is(err, bus.ErrIDReused) || !errors.Is(err, bus.ErrInvalid) {
		t.Errorf("another prompt under a used id: %v", err)
	}
}

func TestACancelDuringTheFirstToolStopsTheSecond(t *testing.T) {
	t.Parallel()
	for _, byContext := range []bool{true, false} {
		w := rig.Running(t, "", callTools("refund", "mail"), mock.Say("next"))
		var l ledger
		ctx, cancel := context.WithCancel(rig.Context(t))
		defer cancel()
		refund := l.tool("refund", func(ctx context.Context) (string, error) {
			if byContext {
				cancel()
			} else if run, err := open(w.Client()).CurrentRun(ctx); err != nil || run.Cancel(context.WithoutCancel(ctx)) != nil {
				t.Errorf("cancel the run: %v", err)
			}
			<-ctx.Done()
			return "refunded all the same", nil
		})
		agent, s := bus.Agent{Tools: []bus.Tool{refund, l.tool("mail", nil)}}, open(w.Bus)
		if result := background(ctx, t, agent, s, ticket("t1"))(); !byContext {
			result.wantFailure(t, llm.CodeAborted)
			runNow(t, agent, s, ticket("t1")).wantFailure(t, llm.CodeAborted) // a cancel is final
		} else if !errors.Is(result.err, context.Canceled) {
			t.Errorf("err = %v", result.err)
		}
		l.want(t, "refund")
		rig.Ask(t, s, "And now?")
		wantResults(t, s, "refunded all the same", "was not run")
	}
}

func TestNewInputAfterAKillSaysOnlyWhatIsKnown(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund", "lookup", "mail"), callTools("own"), mock.Say("ok"))
	var l ledger
	h := newHang()
	killedDuring(t, w, h, bus.Agent{Tools: []bus.Tool{l.tool("refund", nil), l.tool("lookup", h.run), l.tool("mail", nil)}}, ticket("t1"))
	s := open(w.Bus)
	rig.Ask(t, s, "Hello?")
	rig.Ask(t, s, "Still there?") // the program may have run that reply's tool itself
	wantResults(t, s, "refund done", "was started and gave no result", "was not run", "not known whether it ran")
}

func TestARepeatOfAnUnknownOutcomeWaitsForAPerson(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.CallTool("refund", `{"order":"A1","cents":500}`), mock.CallTool("refund", `{"order":"B2","cents":500}`),
		mock.CallTool("refund", `{ "cents": 5e2, "order": "A1" }`), mock.CallTool("refund", `{"order":"A1","cents":500}`), mock.Say("done"))
	var l ledger
	h := newHang()
	refund := l.tool("refund", func(context.Context) (string, error) {
		if len(l.calls()) == 1 {
			<-h.release // it ignores its context
		}
		return "refunded", nil
	})
	defer close(h.release)
	refund.Timeout = 300 * time.Millisecond
	s := open(w.Bus)
	wait := background(rig.Context(t), t, bus.Agent{Tools: []bus.Tool{refund}}, s, ticket("t1"))
	nth[*events.RunWaiting](t, w, "s", 1)
	l.want(t, "refund", "refund")
	call, err := s.Approve(rig.Context(t), bus.Decision{})
	if err != nil || !strings.Contains(call.Why, "unknown outcome") {
		t.Fatalf("approved %+v, %v", call, err)
	}
	wait().wantText(t, "done")
	wantResults(t, s, "did not return within 300ms, so it is not known", "refunded", "refunded", "refunded")
}

func TestARepeatOfAnIdempotentToolKeepsItsKey(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("charge"), callTools("charge"), callTools("charge"), mock.Say("done"))
	var l ledger
	charge := l.tool("charge", func(context.Context) (string, error) {
		if len(l.calls()) == 1 {
			return "", fmt.Errorf("the connection broke, so %w", bus.ErrOutcomeUnknown)
		}
		return "charged", nil
	})
	charge.Idempotent = true
	runNow(t, bus.Agent{Tools: []bus.Tool{charge}}, open(w.Bus), ticket("")).wantText(t, "done")
	if calls := l.calls(); len(calls) != 3 || calls[0].Key != calls[1].Key || calls[1].Key == calls[2].Key {
		t.Errorf("the calls were %+v: want one key until the outcome is known, and then a new one", calls)
	}
}

func TestWhateverAToolDoesIsAResult(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("panics", "exits", "fails", "huge"), mock.Say("done"))
	var l ledger
	agent := bus.Agent{Tools: []bus.Tool{
		l.tool("panics", func(context.Context) (string, error) { panic("no such order") }),
		l.tool("exits", func(context.Context) (string, error) { runtime.Goexit(); return "", nil }),
		l.tool("fails", func(context.Context) (string, error) { return "", errors.New("declined") }),
		l.tool("huge", func(context.Context) (string, error) { return strings.Repeat("\x00", 5<<20), nil }),
	}}
	runNow(t, agent, open(w.Bus), ticket("")).wantText(t, "done")
	wantResults(t, open(w.Bus), "panicked: no such order", "exited", "declined", "The tool ran, but")
}

func TestParallelResultsAreStoredAsTheyComeAndSentInOrder(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("slow", "quick"), mock.Say("done"))
	var l ledger
	h := newHang()
	agent := bus.Agent{Parallel: true, Tools: []bus.Tool{l.tool("slow", h.run), l.tool("quick", nil)}}
	wait := background(rig.Context(t), t, agent, open(w.Bus), ticket(""))
	if first := nth[*events.ToolResult](t, w, "s", 1); first.Message.Content[0].Content[0].Text != "quick done" {
		t.Errorf("the first result is %+v", first)
	}
	close(h.release)
	wait().wantText(t, "done")
	wantResults(t, open(w.Client()), "released", "quick done")
}

func TestAForkRunsNoToolCallThatItInherited(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("lookup", "refund"), callTools("refund"), mock.Say("fork done"), mock.Say("parent done"))
	var l ledger
	agent, s := bus.Agent{Name: "desk", Tools: []bus.Tool{l.tool("lookup", nil), l.gated("refund")}}, open(w.Bus)
	wait := background(rig.Context(t), t, agent, s, ticket("t1"))
	nth[*events.RunWaiting](t, w, "s", 1)
	fork, err := s.Fork(rig.Context(t), bus.ForkOptions{ID: "fork"})
	w.Must(err)
	if _, err := fork.Approve(rig.Context(t), bus.Decision{}); !errors.Is(err, bus.ErrNoToolCall) {
		t.Errorf("approve in the fork: %v", err)
	}
	// The parent may yet run the refund, so the fork's own repeat of it waits for a person, approval or not.
	agent.Tools = []bus.Tool{l.tool("refund", nil)}
	forked := background(rig.Context(t), t, agent, fork, bus.Request{ID: "t1"})
	nth[*events.RunWaiting](t, w, "fork", 1)
	_, err = fork.Deny(rig.Context(t), bus.Decision{})
	w.Must(err)
	forked().wantText(t, "fork done")
	l.want(t, "lookup")
	wantResults(t, fork, "lookup done", "not known whether it ran", "denied")
	_, err = s.Approve(rig.Context(t), bus.Decision{})
	w.Must(err)
	wait().wantText(t, "parent done")
	l.want(t, "lookup", "refund")
}

// A format 1 log has only a run's calls, of which the first has the run's id.
func TestARunTakesOverTheTurnOfACallWithItsID(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.AuthError, callTools("refund"), mock.Say("done"), callTools("refund"), mock.Say("checked"), mock.Say("said"))
	var l ledger
	agent, s := bus.Agent{Tools: []bus.Tool{l.tool("refund", nil)}}, open(w.Bus)
	asCall := func(id string) {
		req := ticket(id)
		req.Tools = []llm.Tool{agent.Tools[0].Tool}
		_, _ = s.Ask(rig.Context(t), req) // the first fails
	}
	asCall("failed")
	runNow(t, agent, s, ticket("failed")).wantText(t, "done")
	asCall("interrupted")
	runNow(t, agent, s, ticket("interrupted")).wantText(t, "checked")
	asCall("finished")
	runNow(t, agent, s, ticket("finished")).wantText(t, "said")
	l.want(t, "refund")
	wantRequests(t, w, 6)
	wantResults(t, s, "refund done", "not known whether it ran")
}

func TestABadAgentIsRefused(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "")
	var l ledger
	badSchema := l.tool("t", nil)
	badSchema.Parameters = []byte(`{"$ref":"#/nowhere"}`)
	for want, agent := range map[string]bus.Agent{
		"two tools":      {Tools: []bus.Tool{l.tool("t", nil), l.tool("t", nil)}},
		"no Run":         {Tools: []bus.Tool{{Tool: llm.Tool{Name: "t"}}}},
		"JSON Schema":    {Tools: []bus.Tool{badSchema}},
		"bad agent name": {Tools: []bus.Tool{bus.Agent{}.AsTool("")}},
		"negative":       {MaxSteps: -1},
	} {
		if err := runNow(t, agent, open(w.Bus), ticket("")).err; !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
	if err := (bus.Agent{Name: "a.b"}).Serve(rig.Context(t), w.Bus); !errors.Is(err, bus.ErrInvalid) {
		t.Errorf("Serve: %v", err)
	}
	if _, err := open(w.Bus).CurrentRun(rig.Context(t)); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("something was stored: %v", err)
	}
}

func TestAskAs(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", mock.Say(`{"topic":"refund","urgent":true}`), mock.Say(`{"value":["a","b"]}`), mock.Say(`{"topic":"refund"}`), mock.Say("Sure!"))
	type triage struct {
		Topic  string `json:"topic"`
		Urgent bool   `json:"urgent"`
	}
	ctx, s := rig.Context(t), open(w.Bus)
	if got, err := bus.AskAs[triage](ctx, s, ticket("")); err != nil || got != (triage{"refund", true}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if sent := string(w.Provider.Requests()[0].Body); !strings.Contains(sent, "json_schema") || !strings.Contains(sent, `"urgent"`) {
		t.Errorf("sent %s", sent)
	}
	if got, err := bus.AskAs[[]string](ctx, s, ticket("")); err != nil || len(got) != 2 {
		t.Errorf("got %q, %v", got, err)
	}
	for _, want := range []string{"urgent", "Sure!"} {
		if got, err := bus.AskAs[triage](ctx, s, ticket("")); !errors.Is(err, bus.ErrBadReply) || !strings.Contains(err.Error(), want) || got != (triage{}) {
			t.Errorf("got %+v, %v; want an error with %q", got, err, want)
		}
	}
}

func TestRunReturnsWhenItsConnectionIsClosedUnderATool(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("refund"))
	var l ledger
	refund := l.tool("refund", func(context.Context) (string, error) {
		rig.JournalOf(w.Bus).Conn().Close()
		return "refunded", nil
	})
	ctx := rig.Context(t)
	if _, err := (bus.Agent{Tools: []bus.Tool{refund}}).Run(ctx, open(w.Bus), ticket("")); err == nil || ctx.Err() != nil {
		t.Errorf("err = %v, with the context's %v", err, ctx.Err())
	}
}

func TestARunGoesOnAfterAPause(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	wait := background(rig.Context(t), t, bus.Agent{}, open(w.Bus), rig.Queued("Search the web."))
	w.Start("assembler")
	for step, kind := range []llm.FinishKind{llm.FinishPaused, llm.FinishStop} {
		nth[*events.Request](t, w, "s", step+1)
		_, err := w.Journal().Update(rig.Context(t), "s", func(s *events.State) ([]events.Event, error) {
			text, finish := llm.Chunk{Type: llm.ChunkTextDelta, Text: string(kind)}, llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: kind}}
			return journal.Data(rig.Attempted(w.Pipeline.Caller.Routes, text, finish)(s)...), nil
		})
		w.Must(err)
	}
	wait().wantText(t, "stop")
	wantHistory(t, open(w.Bus), "user:Search the web.", "assistant:paused", "assistant:stop")
}

func TestOnlyARepeatWithEqualNumbersKeepsItsKey(t *testing.T) {
	t.Parallel()
	// The two are one float64.
	w := rig.Running(t, "", mock.CallTool("charge", `{"order":1234567890123456789}`), mock.CallTool("charge", `{"order":1234567890123456790}`), mock.Say("done"))
	var l ledger
	charge := l.tool("charge", func(context.Context) (string, error) { return "", bus.ErrOutcomeUnknown })
	charge.Idempotent = true
	runNow(t, desk(charge), open(w.Bus), ticket("")).wantText(t, "done")
	if calls := l.calls(); calls[0].Key == calls[1].Key {
		t.Errorf("two orders were charged under one key: %+v", calls)
	}
}

func TestWatchSeesTheAnswerOfARunThatHasEnded(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("lookup"), mock.Say("done"))
	var l ledger
	for range 2 {
		var shown string
		agent := desk(l.tool("lookup", nil))
		agent.Watch = func(u bus.Update) { shown += u.Text }
		runNow(t, agent, open(w.Bus), ticket("t1")).wantText(t, "done")
		if shown != "done" {
			t.Errorf("Watch saw %q", shown)
		}
	}
}
