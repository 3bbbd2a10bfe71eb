package model

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// publishedSchemas are keyed by their files' names.
func publishedSchemas(t *testing.T, r *rig.Rig) map[string]*jsonschema.Resolved {
	paths, _ := filepath.Glob("../../docs/schemas/*.json")
	if len(paths) == 0 {
		t.Fatal("there are no schemas")
	}
	schemas := map[string]*jsonschema.Resolved{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		r.Must(err)
		var schema jsonschema.Schema
		r.Must(json.Unmarshal(text, &schema))
		schemas[filepath.Base(path)], err = schema.Resolve(nil)
		r.Must(err)
	}
	return schemas
}

func TestRealEventsOfEveryTypeSatisfyTheirSchemasAndTheSDK(t *testing.T) {
	r, ctx := rig.New(t, topology.Storage{}), rig.Context(t)
	nc := r.Conn()
	live, err := nc.SubscribeSync(topology.Names{Namespace: r.Namespace}.Live("*"))
	r.Must(err)
	r.Must(nc.Flush())
	writeEveryType(t, r)

	schemas, seen := publishedSchemas(t, r), map[string]bool{}
	for !seen["session-pruned.json"] {
		msg, err := live.NextMsgWithContext(ctx)
		r.Must(err)
		var ce event.Event
		r.Must(json.Unmarshal(msg.Data, &ce))
		if err := ce.Validate(); err != nil || msg.Header.Get("Content-Type") != event.ApplicationCloudEventsJSON || msg.Header.Get(journal.HeaderType) != ce.Type() {
			t.Errorf("%v in %s with headers %v", err, msg.Data, msg.Header)
		}
		name := strings.ReplaceAll(ce.Type(), "/", "-") + ".json"
		if seen[name] = true; schemas[name] == nil {
			t.Fatalf("%s has no schema", ce.Type())
		}
		var data any
		r.Must(ce.DataAs(&data))
		if err := schemas[name].Validate(data); err != nil {
			t.Errorf("%s: %v in %s", name, err, msg.Data)
		}
	}
	for name, schema := range schemas {
		if !seen[name] {
			t.Errorf("no event was held to %s", name)
		}
		if schema.Validate(map[string]any{}) == nil {
			t.Errorf("%s takes anything", name)
		}
	}
}

// writeEveryType ends with a tombstone.
func writeEveryType(t *testing.T, r *rig.Rig) {
	provider := mock.Start(t, mock.PartialDisconnect, mock.RateLimit.WithRetryAfter(time.Hour), mock.ReasonThenCallTool("look", `{"at":1}`),
		mock.MaxTokens, mock.Success, mock.InvalidRequest, mock.CallTool("ask", "{}"), mock.Success)
	var pipeline host.Pipeline
	pipeline.Caller.Routes = rig.Routes(t, fmt.Sprintf(`
defaultRoute: main
routes:
  main: {dialect: openai-chat, baseURL: "%[1]s/v1", model: m, retry: {preset: grok-build, initialDelay: 1ms}, fallback: [backup]}
  backup: {dialect: anthropic, baseURL: "%[1]s", model: b}
`, provider.URL))
	r.Run(pipeline, "caller", "assembler", "retrier")
	ctx, client := rig.Context(t), r.Client()
	session := client.NewSession(map[string]string{"team": "a"})
	request := bus.Request{
		ID: "first", System: "Be brief.", Messages: []llm.Message{llm.User(llm.Text("look"), llm.Image("image/png", []byte{1}))},
		Tools:    []llm.Tool{{Name: "look", Parameters: json.RawMessage(`{"type":"object"}`)}},
		Options:  llm.Options{MaxTokens: 100, Temperature: new(0.5), ToolChoice: &llm.ToolChoice{Mode: llm.ToolAuto}},
		Deadline: time.Now().Add(time.Hour), Traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
	}
	outcome, err := session.Ask(ctx, request)
	r.Must(err)
	request.ID, request.Messages = "", []llm.Message{llm.ToolResult(outcome.Message.ToolCalls()[0].ID, llm.Text("seen"))}
	_, err = session.Ask(ctx, request)
	r.Must(err)
	r.Must(session.Replace(ctx, 0, 3, llm.User(llm.Text("summary"))))
	r.Must(session.Replace(ctx, 0, 1))
	_, err = rig.JournalOf(client).Update(ctx, session.ID(), func(s *events.State) ([]events.Event, error) {
		marked := events.Revision{Index: len(s.History()), Blocks: []events.BlockRevision{{Cache: llm.Cache5m}}}
		return journal.Data(&events.HistoryAmend{Messages: bus.Prompt("earlier").Messages}, &events.HistoryAmend{Revisions: []events.Revision{marked}}), nil
	})
	r.Must(err)
	child, err := session.Fork(ctx, bus.ForkOptions{})
	r.Must(err)
	_, err = child.Ask(ctx, bus.Prompt("go on"))
	r.Must(err)
	if _, err := session.Ask(ctx, bus.Prompt("and fail")); err == nil {
		t.Fatal("the last call was to fail")
	}
	writeRun(t, r, child)
	r.Must(events.Verify(session.Events(ctx)).Err())
	r.Must(events.Verify(child.Events(ctx)).Err())
	_, err = rig.JournalOf(client).Update(ctx, session.ID(), func(s *events.State) ([]events.Event, error) {
		return journal.Data(&events.Pruned{Length: s.Next}), nil
	})
	r.Must(err)
}

// writeRun runs an agent whose tool is approved, suspends, and gets its result.
func writeRun(t *testing.T, r *rig.Rig, session *bus.Session) {
	ask := bus.NewTool("ask", "", func(context.Context, struct{}) (string, error) { return "", bus.ErrSuspend })
	ask.Approval, ask.ApprovalTimeout = true, time.Hour
	ctx, stop := context.WithCancel(rig.Context(t))
	served := make(chan error)
	go func() { served <- bus.Agent{Name: "desk", Tools: []bus.Tool{ask}}.Serve(ctx, r.Client()) }()
	run, err := session.Start(ctx, "desk", bus.Request{Messages: bus.Prompt("ask").Messages, Route: "backup", Deadline: time.Now().Add(time.Hour)})
	r.Must(err)
	for e, err := range run.Events(ctx) {
		waiting, waits := e.Data.(*events.RunWaiting)
		if waits && waiting.For == events.WaitApproval {
			_, err = session.Approve(ctx, bus.Decision{By: "support", Reason: "fine"})
		} else if waits {
			err = session.Resolve(ctx, "", "yes", nil)
		}
		r.Must(err)
	}
	stop()
	r.Must(<-served)
}
