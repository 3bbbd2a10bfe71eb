package stack

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestEveryRoleCanDoItsWork(t *testing.T) {
	for _, newAckSubjects := range []bool{false, true} {
		t.Run(fmt.Sprint("new acknowledgement subjects ", newAckSubjects), func(t *testing.T) {
			w := newWorkplace(newGuarded(t, newAckSubjects))
			outcomes, err := rig.JournalOf(w.observer).Stream().CreateConsumer(rig.Context(t), jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "llmbus.*.outcome"})
			check(t, err)

			w.retryAndLargeData()
			w.fallbackAndCooldown()
			w.throughTheGateway()
			w.observeAndReplay()
			w.approvedRun()
			w.cancel()
			w.replayRoute()

			outcome, err := outcomes.Next(jetstream.FetchContext(rig.Context(t)))
			check(t, err)
			check(t, outcome.DoubleAck(rig.Context(t)))
		})
	}
}

// workplace is every service, each as its own user.
type workplace struct {
	*guarded
	provider        *mock.Server
	agent, observer *bus.Client
	gateway         string
	stop            map[string]func()
}

func newWorkplace(g *guarded) *workplace {
	w := &workplace{guarded: g, provider: mock.Start(g.t, mock.Success), stop: map[string]func(){}}
	var p host.Pipeline
	p.Caller.Routes = rig.Routes(g.t, strings.ReplaceAll(`
defaultRoute: main
routes:
  main:   {dialect: openai-chat, baseURL: URL/v1, model: main, retry: {initialDelay: 1ms}}
  busy:   {dialect: openai-chat, baseURL: URL/v1, model: busy, retry: {maxRetries: 0}, fallback: [backup], cooldown: 1h}
  backup: {dialect: openai-chat, baseURL: URL/v1, model: backup}
  claude: {dialect: anthropic, baseURL: URL/v1, model: claude}
`, "URL/", w.provider.URL+"/"))
	p.Recorder.Dir, p.Gateway.Listener = g.t.TempDir(), must(net.Listen("tcp", "127.0.0.1:0"))
	w.gateway = "http://" + p.Gateway.Listener.Addr().String()
	for _, service := range services {
		w.stop[service] = g.run(p, service)
	}
	w.agent, w.observer = rig.ClientOn(g.as("agent")), rig.ClientOn(g.as("observer"))
	return w
}

func (w *workplace) script(model string, steps ...mock.Step) { w.provider.Script(model, steps...) }

func (w *workplace) retryAndLargeData() {
	large := strings.Repeat("more than one message holds ", 50_000)
	w.script("main", mock.PartialDisconnect, mock.Say(large))
	outcome, err := must(w.agent.Session("large", nil)).Ask(rig.Context(w.t), bus.Prompt(large))
	if err != nil || outcome.Attempts != 2 || outcome.Text() != large {
		w.t.Fatalf("%d attempts, %d bytes, %v", outcome.Attempts, len(outcome.Text()), err)
	}
}

func (w *workplace) fallbackAndCooldown() {
	w.script("busy", mock.RateLimit)
	w.script("backup", mock.Success, mock.Success)
	for _, attempts := range []int{2, 1} {
		req := bus.Prompt("hello")
		req.Route = "busy"
		if outcome, err := w.agent.NewSession(nil).Ask(rig.Context(w.t), req); err != nil || outcome.Route != "backup" || outcome.Attempts != attempts {
			w.t.Fatalf("outcome %+v, %v; want attempt %d on the backup", outcome, err, attempts)
		}
	}
}

// replayRoute answers from the recording of an earlier call, on a caller that has nothing else.
func (w *workplace) replayRoute() {
	ctx, recording := rig.Context(w.t), filepath.Join(w.t.TempDir(), "session.jsonl")
	w.script("main", mock.Say("once more"))
	session := w.agent.NewSession(nil)
	must(session.Ask(ctx, bus.Prompt("hello")))
	var file bytes.Buffer
	check(w.t, errors.Join(session.Export(ctx, &file), os.WriteFile(recording, file.Bytes(), 0o600)))

	w.stop["caller"]()
	var p host.Pipeline
	p.Caller.Routes = rig.Routes(w.t, fmt.Sprintf("routes: {main: {dialect: replay, recording: %q}}", recording))
	w.run(p, "caller")
	if outcome, err := w.agent.NewSession(nil).Ask(ctx, bus.Prompt("hello")); err != nil || outcome.Text() != "once more" {
		w.t.Fatalf("outcome %+v, %v", outcome, err)
	}
}

func (w *workplace) cancel() {
	ctx := rig.Context(w.t)
	w.script("main", mock.Stall)
	next := len(w.provider.Requests()) + 1
	call, err := w.agent.NewSession(nil).Send(ctx, bus.Prompt("hello"))
	check(w.t, err)
	must(w.provider.WaitArrived(ctx, next))
	check(w.t, call.Cancel(ctx))
	if outcome, err := call.Wait(ctx); outcome.Failure == nil || outcome.Failure.Code != llm.CodeAborted {
		w.t.Fatalf("outcome %+v, %v", outcome, err)
	}
}

// throughTheGateway runs a tool loop with no session, a count of tokens, and a call over NATS.
func (w *workplace) throughTheGateway() {
	w.script("main", mock.ToolCallSuccess, mock.Say("sunny"), mock.ToolCallSuccess, mock.Say("by NATS"))
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	fetch := func(method, path, body, want string) {
		req := must(http.NewRequestWithContext(rig.Context(w.t), method, w.gateway+path, strings.NewReader(body)))
		req.Header.Set("Content-Type", "application/json")
		resp, err := client.Do(req)
		check(w.t, err)
		defer resp.Body.Close()
		if got := string(must(io.ReadAll(resp.Body))); resp.StatusCode != http.StatusOK || !strings.Contains(got, want) {
			w.t.Fatalf("%s: %s, %.500s; want %q", path, resp.Status, got, want)
		}
	}
	const question = `{"model":"main","messages":[{"role":"user","content":"weather?"}`
	fetch(http.MethodPost, "/v1/chat/completions", question+`]}`, "get_weather")
	requests := w.provider.Requests()
	tool := requests[len(requests)-1].ToolCalls[0]
	fetch(http.MethodPost, "/v1/chat/completions", question+fmt.Sprintf(
		`,{"role":"assistant","tool_calls":[{"id":%q,"type":"function","function":{"name":%q,"arguments":%q}}]},{"role":"tool","tool_call_id":%[1]q,"content":"sun"}]}`,
		tool.ID, tool.Name, tool.Arguments), "sunny")
	// A repeated opening is noted in a bucket. The count takes several messages, and an estimate would be far higher.
	fetch(http.MethodPost, "/v1/chat/completions", question+`]}`, "get_weather")
	fetch(http.MethodPost, "/v1/messages/count_tokens", `{"model":"claude","messages":[{"role":"user","content":"`+strings.Repeat("x", 2_000_000)+`"}]}`, ":5000")
	fetch(http.MethodGet, "/v1/models", "", "backup")
	fetch(http.MethodGet, "/healthz", "", "")
	w.request(w.agent, "llmbus-api.call", `{"messages":[{"role":"user","content":"hello"}]}`, "by NATS")
}

func (w *workplace) request(client *bus.Client, subject, body, want string) {
	reply, err := rig.JournalOf(client).Conn().RequestWithContext(rig.Context(w.t), subject, []byte(body))
	check(w.t, err)
	if !bytes.Contains(reply.Data, []byte(want)) || bytes.Contains(reply.Data, []byte(`"failure"`)) {
		w.t.Fatalf("%s: %.500s; want %q", subject, reply.Data, want)
	}
}

func (w *workplace) observeAndReplay() {
	ctx := rig.Context(w.t)
	var file bytes.Buffer
	check(w.t, must(w.observer.Session("large", nil)).Export(ctx, &file))
	var listed []string
	for summary, err := range w.observer.Sessions(ctx, bus.SessionFilter{}) {
		check(w.t, err)
		listed = append(listed, summary.ID)
	}
	if file.Len() < 2<<20 || !slices.Contains(listed, "large") {
		w.t.Errorf("exported %d bytes; listed %v", file.Len(), listed)
	}

	// A session that no archive has is looked for in each.
	if err := must(w.agent.Session("missing", nil)).Export(ctx, io.Discard); !errors.Is(err, bus.ErrNoSession) {
		w.t.Errorf("export of a missing session: %v", err)
	}

	replayed := must(rig.JournalOf(w.observer).Conn().SubscribeSync("llmbus-replay.large.outcome"))
	w.request(w.observer, "llmbus-api.replay", `{"source":"large"}`, `"events"`)
	w.request(w.observer, "llmbus-api.replay", `{"source":"llmbus.*.retry"}`, `"events"`)
	e, err := w.observer.Decode(ctx, must(replayed.NextMsgWithContext(ctx)).Data)
	if err != nil || e.Type() != events.TypeMessage {
		w.t.Errorf("the replayed outcome: %v", err)
	}
}
