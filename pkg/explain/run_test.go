package explain_test

import (
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
)

func toolRef(name string) events.ToolRef {
	return events.ToolRef{ToolCallID: name, Name: name, Key: "key-" + name}
}

// step makes a call of a run, which takes 100 ms and uses 10 tokens in and 1 out.
func (s *script) step(ms int64) *script {
	s.ref = events.AttemptRef{CallRef: events.CallRef{Turn: 1, Step: s.ref.Step + 1}}
	return s.add(ms, client, &events.Request{CallRef: s.ref.CallRef}).attempt(0, "main").usage(10, 1).answer(100, 0, llm.Text("ok"))
}

func (s *script) startTool(ms int64, name, child string) *script {
	return s.add(ms, client, &events.ToolCall{ToolRef: toolRef(name), Child: child})
}

func (s *script) endTool(ms int64, name string) *script {
	return s.add(ms, client, &events.ToolResult{RunID: "r", Message: llm.ToolResult(name, llm.Text("done"))})
}

func startRun(session string, after int64) *script {
	s := newScript()
	s.log[0].Data = &events.Header{Version: events.FormatVersion, ID: session}
	return s.add(after, client, &events.RunStarted{})
}

func wantEqual[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestARunsTimeIsExactByTool(t *testing.T) {
	s := startRun("s", 0).step(500)
	s.startTool(5, "lookup", "").startTool(0, "ship", "").add(0, client, &events.ApprovalRequested{ToolRef: toolRef("refund")})
	s.add(10, client, &events.ToolSuspended{ToolRef: toolRef("ship"), For: events.WaitResult}).endTool(290, "lookup")

	waiting := s.analyzer(0).Analysis(time.UnixMilli(s.now + 9000))
	wantEqual(t, "while it waits", "9.9 s: 0.1 s to first chunk, 0.5 s waiting for a worker, 9.0 s waiting for a person, 0.3 s in tools; still under way", waiting.Summary)

	s.add(60_000, client, &events.ApprovalDecided{ToolRef: toolRef("refund"), Approved: true, By: "finance"})
	s.startTool(20, "refund", "").endTool(40, "refund").endTool(1000, "ship").step(0).add(3, client, &events.RunEnded{})
	a := s.analyzer(0).Analysis(time.UnixMilli(s.now + 5000))
	wantEqual(t, "parts", map[explain.Kind]explain.Ms{
		explain.Queued: 0, explain.Closing: 0, explain.FirstChunk: 200, explain.Worker: 508, explain.Tools: 340, explain.Approval: 60_000, explain.Outside: 1020,
	}, a.Parts)
	wantEqual(t, "total", explain.Ms(s.now-epoch), a.TotalMs)
	wantEqual(t, "by tool", []explain.ToolTime{
		{Name: "lookup", Calls: 1, RunningMs: 300},
		{Name: "refund", Calls: 1, RunningMs: 40, ApprovalMs: 60_300},
		{Name: "ship", Calls: 1, RunningMs: 10, OutsideMs: 61_350},
	}, a.Tools)
	wantEqual(t, "note", "60.3 s waiting for a person (approved by finance), 40 ms running", a.Calls[1].Before.ToolCalls[2].Note())
}

func TestAToolIsTimedOnItsWorkersClock(t *testing.T) {
	s := newScript()
	s.skew[client] = -5000
	s.add(0, client, &events.RunStarted{}).step(0).startTool(0, "lookup", "").endTool(300, "lookup")
	wantEqual(t, "by tool", []explain.ToolTime{{Name: "lookup", Calls: 1, RunningMs: 300}}, s.analyzer(0).Analysis(time.Time{}).Tools)
}

func TestAFailedRunIsIdleUntilItIsResumed(t *testing.T) {
	s := startRun("s", 0).step(0).startTool(0, "lookup", "").startTool(50, "lookup", "").endTool(10, "lookup")
	s.add(0, client, &events.ApprovalRequested{ToolRef: toolRef("refund")}).add(100, client, &events.RunEnded{})
	s.add(7000, client, &events.RunResumed{}).add(200, client, &events.ApprovalDecided{ToolRef: toolRef("refund")}).endTool(0, "refund").step(0)
	a := s.analyzer(0).Analysis(time.Time{})
	wantEqual(t, "idle", 7000, a.IdleMs)
	calls := a.Calls[1].Before.ToolCalls
	wantEqual(t, "notes", []string{
		"50 ms running (interrupted), 10 ms running", "100 ms waiting for a person (the run ended), 200 ms waiting for a person (denied)",
	}, []string{calls[0].Note(), calls[1].Note()})
}

func TestATreeHasEverySubAgentOnOneAxis(t *testing.T) {
	logs := map[string]*script{
		"root": startRun("root", 0).step(0).startTool(0, "billing", "child").startTool(0, "gone", "deleted").endTool(0, "gone").endTool(300, "billing").step(0),
		// A damaged log may name its own ancestor.
		"child":      startRun("child", 100).step(0).startTool(0, "audit", "grandchild").startTool(0, "loop", "root").endTool(100, "audit").endTool(0, "loop").step(0),
		"grandchild": startRun("grandchild", 200).step(0),
	}
	var broken error
	read := func(session string) iter.Seq2[events.Event, error] {
		return func(yield func(events.Event, error) bool) {
			if session == "grandchild" && broken != nil {
				yield(events.Event{}, broken)
				return
			}
			for i := 0; logs[session] != nil && i < len(logs[session].log) && yield(logs[session].log[i], nil); i++ {
				continue
			}
		}
	}
	tree, err := explain.LogTree("root", read, nil)
	if err != nil {
		t.Fatal(err)
	}
	type row struct {
		Depth       int
		Label       string
		Start, Took explain.Ms
	}
	var rows []row
	for _, r := range tree.Rows {
		rows = append(rows, row{r.Depth, r.Label, r.Segments[0].StartMs, r.DurationMs})
	}
	wantEqual(t, "rows", []row{
		{0, "turn 1, step 1", 0, 100}, {0, "billing", 100, 300},
		{1, "turn 1, step 1", 100, 100}, {1, "audit", 200, 100}, {2, "turn 1, step 1", 200, 100}, {1, "loop", 200, 100}, {1, "turn 1, step 2", 300, 100},
		{0, "gone", 100, 0}, {0, "turn 1, step 2", 400, 100},
	}, rows)
	wantEqual(t, "tokens", "50 in, 5 out", tree.Tokens)
	wantEqual(t, "time", []explain.Ms{500, 500}, []explain.Ms{tree.TotalMs, tree.SpanMs})
	wantEqual(t, "missing", []string{"deleted"}, tree.Missing)

	broken = errors.New("unreadable")
	if _, err := explain.LogTree("root", read, nil); !errors.Is(err, broken) {
		t.Errorf("error = %v, want the sub-agent's", err)
	}
}
