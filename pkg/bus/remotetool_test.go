package bus_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func remoteTools(client *bus.Client, names ...string) (tools []bus.Tool) {
	for _, name := range names {
		tools = append(tools, client.RemoteTool(llm.Tool{Name: name}))
	}
	return tools
}

func serveTools(t *testing.T, w *rig.World, tools ...bus.Tool) (stop func()) {
	stop, err := bus.ServeTools(w.Conn(), bus.Options{Logger: w.Logger}, tools...)
	w.Must(err)
	t.Cleanup(stop)
	return stop
}

func wantOutcomes(t *testing.T, s *bus.Session, want ...events.ToolOutcome) {
	t.Helper()
	for i, result := range rig.DataOf[*events.ToolResult](rig.LogOf(t, s)) {
		if result.Outcome != want[i] {
			t.Errorf("result %d has the outcome %q, want %q: %+v", i, result.Outcome, want[i], result.Message.Content)
		}
	}
}

func TestAToolServedFromGoEndsAsALocalOneWould(t *testing.T) {
	t.Parallel()
	names := []string{"works", "fails", "panics", "unsure", "huge", "strict"}
	w := rig.Running(t, "", callTools(names...), mock.Say("done"))
	var l ledger
	returning := func(name, text string, err error) bus.Tool {
		return l.tool(name, func(context.Context) (string, error) { return text, err })
	}
	serveTools(t, w, l.tool("works", nil), returning("fails", "", errors.New("out of stock")),
		l.tool("panics", func(context.Context) (string, error) { panic("oops") }), returning("unsure", "", bus.ErrOutcomeUnknown),
		returning("huge", strings.Repeat("x", int(w.Conn().MaxPayload())), nil),
		bus.NewTool("strict", "", func(context.Context, struct{ Other int }) (string, error) { return "it ran", nil }))

	s := open(w.Bus)
	runNow(t, bus.Agent{Tools: remoteTools(w.Bus, names...)}, s, ticket("r")).wantText(t, "done")
	wantResults(t, s, "works done", "out of stock", "panicked: oops", "not known whether", "The tool ran, but", "bad arguments")
	wantOutcomes(t, s, "", "", "", events.ToolUnknown, "", events.ToolNotRun)
	start := nth[*events.ToolCall](t, w, "s", 1)
	if got, want := l.calls()[0], (bus.ToolCall{Session: "s", RunID: "r", ID: start.ToolCallID, Name: "works", Key: start.Key}); got != want {
		t.Errorf("the tool was told %+v, want %+v", got, want)
	}
}

func TestTheWireOfAToolInAnyLanguage(t *testing.T) {
	t.Parallel()
	names := []string{"text", "object", "garbled", "empty", "thrown", "silent", "absent"}
	w := rig.Running(t, "", callTools(names...), mock.Say("done"))
	nc, requests := w.Conn(), make(chan []byte, 1)
	for name, reply := range map[string]*nats.Msg{
		"text": {Data: []byte(`{"result":"a\nb"}`)}, "object": {Data: []byte(`{"result":{"cents":5}}`)}, "garbled": {Data: []byte(`ok`)}, "empty": {Data: []byte(`{}`)},
		"thrown": {Header: nats.Header{micro.ErrorCodeHeader: {"500"}, micro.ErrorHeader: {"TypeError"}}}, "silent": nil,
	} {
		_, err := nc.Subscribe("llmbus-api.tool."+name, func(msg *nats.Msg) {
			if reply == nil {
				requests <- msg.Data
			} else if err := msg.RespondMsg(reply); err != nil {
				t.Error(err)
			}
		})
		w.Must(errors.Join(err, nc.Flush()))
	}
	tools := remoteTools(w.Bus, names...)
	tools[5].Timeout = 300 * time.Millisecond

	s := open(w.Bus)
	runNow(t, bus.Agent{Tools: tools}, s, ticket("r")).wantText(t, "done")
	wantResults(t, s, "a\nb", `{"cents":5}`, `reply "ok" is not`, `reply "{}" is not`, "TypeError", "not known whether", `no process serves the tool "absent" on llmbus-api.tool.absent`)
	wantOutcomes(t, s, "", "", events.ToolUnknown, events.ToolUnknown, "", events.ToolUnknown, events.ToolNotRun)
	var got struct {
		Name, Key, Session, RunID string
		Arguments                 struct{ Order string }
		TimeoutMs                 int
	}
	w.Must(json.Unmarshal(<-requests, &got))
	if got.Name != "silent" || got.Key != nth[*events.ToolCall](t, w, "s", 6).Key || got.Session != "s" || got.RunID != "r" || got.Arguments.Order != "A1" || got.TimeoutMs < 1 || got.TimeoutMs > 300 {
		t.Errorf("the request is %+v", got)
	}
}

func TestARemoteToolSuspendsAndAStoppingServerAnswers(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("slow", "later"), mock.Say("done"))
	var l ledger
	h := newHang()
	stop := serveTools(t, w, l.tool("slow", h.run))
	serveTools(t, w, l.tool("later", func(context.Context) (string, error) { return "", bus.ErrSuspend }))
	s := open(w.Bus)
	result := background(rig.Context(t), t, bus.Agent{Tools: remoteTools(w.Bus, "slow", "later")}, s, ticket("r"))
	h.await(t)
	go close(h.release)
	stop()
	w.Must(s.Resolve(rig.Context(t), nth[*events.ToolSuspended](t, w, "s", 1).Key, "shipped", nil))
	result().wantText(t, "done")
	wantResults(t, s, "released", "shipped")
}

// The first try may have taken effect, whatever became of the second.
func TestAnAbsentToolIsNotCalledUnstartedAfterAnEarlierTry(t *testing.T) {
	t.Parallel()
	w := rig.Running(t, "", callTools("lookup"), mock.Say("done"))
	var l ledger
	h, s := newHang(), open(w.Bus)
	first, second := l.tool("lookup", h.run), l.tool("lookup", func(context.Context) (string, error) { return "", bus.ErrNotRun })
	first.Idempotent, second.Idempotent = true, true
	ctx, interrupt := context.WithCancel(rig.Context(t))
	interrupted := background(ctx, t, bus.Agent{Tools: []bus.Tool{first}}, s, ticket("r"))
	h.await(t)
	interrupt()
	interrupted()
	runNow(t, bus.Agent{Tools: []bus.Tool{second}}, s, ticket("r")).wantText(t, "done")
	l.want(t, "lookup", "lookup")
	wantResults(t, s, "not known whether")
	wantOutcomes(t, s, events.ToolUnknown)
}

func TestServeToolsRefusesWhatItCannotHonour(t *testing.T) {
	t.Parallel()
	var l ledger
	for want, tools := range map[string][]bus.Tool{
		"two tools":      {l.tool("a", nil), l.tool("a", nil)},
		"agent's remote": {l.gated("refund")},
		"sub-agent":      {bus.Agent{Name: "billing"}.AsTool("")},
		`"a.>"`:          {l.tool("a.>", nil)},
	} {
		if _, err := bus.ServeTools(nil, bus.Options{}, tools...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}
