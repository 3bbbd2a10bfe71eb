package rerun_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rerun"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The agent calls a tool at each step, and from step 12 on keeps only a window of its history.
func TestRerunSendsTheRecordedHistoryAndStoresItOnce(t *testing.T) {
	t.Parallel()
	const steps = 24
	w, ctx := rig.Running(t, ""), rig.Context(t)
	session := w.Bus.NewSession(nil)
	request := bus.Prompt("Begin")
	for step := range steps {
		w.Provider.Script("old", mock.CallTool("read", fmt.Sprintf(`{"page":%d}`, step)))
		if step >= 12 {
			must(t, session.Replace(ctx, 1, 3))
		}
		request.Model, request.Tools = "old", []llm.Tool{{Name: "read"}}
		outcome, err := session.Ask(ctx, request)
		must(t, err)
		request.Messages = []llm.Message{llm.ToolResult(outcome.Message.ToolCalls()[0].ID, llm.Text(fmt.Sprintf("<page %d>", step)))}
	}
	request.Options.Extra = map[llm.Dialect]json.RawMessage{llm.Anthropic: json.RawMessage(`{"mcp_servers":[{"name":"shop"}]}`)}
	w.Provider.Script("old", mock.Say("Done."))
	_, err := session.Ask(ctx, request)
	must(t, err)

	routes, err := w.Bus.Routes(ctx)
	must(t, err)
	r := rerun.Rerun{
		Name: "trial", Change: rerun.Change{Model: "new"}, Journal: rig.JournalOf(w.Bus), Client: w.Bus, Routes: routes,
		Price: func(string, string) *models.Price { return nil },
	}
	plan, err := r.Plan(ctx, []rerun.Source{{Session: session.ID()}})
	must(t, err)
	if plan.Calls != steps || plan.Cost.Unknown != steps || len(plan.Skipped) != 1 {
		t.Fatalf("want %d calls of unknown cost, and the one with an MCP server left out: %+v", steps, plan)
	}
	var replies []mock.Step
	for range steps {
		replies = append(replies, mock.CallTool("other", "{}"))
	}
	w.Provider.Script("new", replies...)
	progress, err := r.Run(ctx, plan, rerun.Options{Parallel: 3, Progress: func(rerun.Progress) {}})
	if err != nil || progress.Done != steps || progress.Failed != 0 {
		t.Fatalf("%+v, %v", progress, err)
	}

	bodies := map[string]map[string]bool{"old": {}, "new": {}}
	for i, r := range w.Provider.Requests() {
		if i != steps {
			bodies[r.Model][strings.Replace(string(r.Body), `"`+r.Model+`"`, "", 1)] = true
		}
	}
	if len(bodies["new"]) != steps || !maps.Equal(bodies["old"], bodies["new"]) {
		t.Errorf("the requests differ in more than the model:\n%v\n%v", bodies["old"], bodies["new"])
	}

	var stored bytes.Buffer
	for part := range 3 {
		own, err := w.Bus.Session(rerun.SessionID("trial", rerun.Source{Session: session.ID()}, part), nil)
		must(t, err)
		must(t, events.Verify(own.Events(ctx)).Err())
		stored.Reset()
		must(t, own.Export(ctx, &stored))
		for step := range steps {
			if n := strings.Count(stored.String(), fmt.Sprintf("<page %d>", step)); n > 1 {
				t.Errorf("session %s stores page %d %d times", own.ID(), step, n)
			}
		}
	}
}
