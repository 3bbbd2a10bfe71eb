package gateway_test

import (
	"encoding/json"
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
	"github.com/llmbus/llmbus/services/gateway"
)

// request wants that error code in the reply's header, "" for none, and returns the body.
func (s *stack) request(subject, body, code string, parts ...string) string {
	s.t.Helper()
	msg, err := rig.JournalOf(s.bus).Conn().RequestWithContext(s.ctx, subject, []byte(body))
	s.Must(err)
	if got := msg.Header.Get(micro.ErrorCodeHeader); got != code || (code != "") != (msg.Header.Get(micro.ErrorHeader) != "") {
		s.t.Errorf("%.200s: headers = %v, want the code %q", body, msg.Header, code)
	}
	wantIn(s.t, string(msg.Data), parts...)
	return string(msg.Data)
}

func decode[T any](t *testing.T, body string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(body), &v); err != nil {
		t.Fatalf("%v in %.200s", err, body)
	}
	return v
}

const apiCall = "llmbus-api.call"

func TestNATSToolLoop(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.PartialEOF, toolLoop[0], mock.Say("Sunny."), mock.AuthError.WithText("two\r\nlines"))
	const common = `{"route":"anthropic","session":"s","tools":[{"name":"get_weather","parameters":{"type":"object"}}],`
	first := decode[bus.Outcome](t, s.request(apiCall, common+`"messages":[{"role":"user","content":"Weather?"}]}`, ""))
	if first.Attempts != 2 || first.Finish.Kind != llm.FinishToolCalls || first.Usage == nil {
		t.Fatalf("outcome = %+v", first)
	}
	signature := s.sent().Private
	s.request(apiCall, common+`"messages":[{"role":"user","content":[{"type":"tool-result","toolCallId":"`+
		first.Message.ToolCalls()[0].ID+`","content":[{"type":"text","text":"sunny"}]}]}]}`, "", "Sunny.", `"step":2`)
	wantIn(t, string(s.sent().Body), signature)
	s.request(apiCall, common+`"prompt":"And tomorrow?"}`, "401", `"turn":2`, `"attempts":1`, `"code":"AUTH"`)
}

func TestNATSServiceIsDiscoverable(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.request("$SRV.INFO.llmbus", "", "", `"subject":"llmbus-api.call"`, `"queue_group":"llmbus_gateway"`)
	s.request("llmbus-api.routes", "", "", `"defaultRoute":"openai-chat"`, `"name":"gemini"`)
	s.request(apiCall, "", "400")
	s.request("$SRV.STATS.llmbus", "", "", `{"running":0,"failed":1}`)
	s.noMore()
	s.stop()
	s.withGateway(gateway.Config{}).request("llmbus-api.routes", "", "503")
}

func TestNATSCallsRunSideBySideAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Stall, mock.Say("meanwhile"))
	s.withGateway(gateway.Config{})
	const stalled = `{"session":"s","id":"c1","prompt":"hi"`
	s.request(apiCall, stalled+`,"wait":false}`, "", `"callId":"c1"`, `"follow":"llmbus.s.*"`, `"outcome":"llmbus.s.outcome"`, `"stream":"llmbus_log"`)
	_, err := s.up.WaitArrived(s.ctx, 1)
	s.Must(err)
	joined := make(chan string)
	go func() { joined <- s.request(apiCall, stalled+"}", "499") }()

	for range 3 {
		s.request(apiCall, `{"id":"c2","prompt":"once"}`, "", "meanwhile")
	}
	s.request(apiCall, `{"id":"c2","prompt":"other"}`, "422", "already used")
	s.request("llmbus-api.cancel", `{"session":"s"}`, "", `"callId":"c1"`)
	wantIn(t, <-joined, `"code":"ABORTED"`)
	s.request("llmbus-api.cancel", `{"session":"s","id":"c1"}`, "")
	s.request("llmbus-api.cancel", `{"session":"s"}`, "404")
	s.request("llmbus-api.cancel", `{"session":">"}`, "400")
	s.request("llmbus-api.cancel", `{"sesion":"s"}`, "400")
	s.wantRequests(2)
}

func TestNATSPublishStartsATracedCall(t *testing.T) {
	t.Parallel()
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	s := start(t, gateway.Config{}, "", mock.Success)
	s.Must(rig.JournalOf(s.bus).Conn().PublishMsg(&nats.Msg{Subject: apiCall, Header: nats.Header{"traceparent": {trace}}, Data: []byte(`{"session":"s","prompt":"hi"}`)}))
	if e := s.await("s", events.TypeMessage); e.Trace != trace {
		t.Errorf("trace = %q", e.Trace)
	}
}

func TestNATSRefusals(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for body, want := range map[string]string{
		`{"prompt":"hi"} x`:             "not valid JSON",
		`{"sesion":"s","prompt":"hi"}`:  "sesion",
		`{"session":"*","prompt":"hi"}`: "bad session id",
		`{}`:                            "at least one message",
		`{"messages":[{"role":"tool","content":"x"}]}`:                     "unknown role",
		`{"messages":[{"role":"user","content":[{"type":"text","t":1}]}]}`: `\"t\"`,
		`{"dataref":"file:///data"}`:                                       "nats-object:llmbus_objects/",
		`{"dataref":"nats-object:llmbus_objects/s/none"}`:                  "not found",
	} {
		s.request(apiCall, body, "400", `"code":"INVALID_REQUEST"`, want)
	}
	s.request(apiCall, `{"route":"none","prompt":"hi"}`, "404", "NO_ROUTE")
	s.wantRequests(0)
}

func TestNATSLargeBodiesTravelByDataref(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("word ", 240_000)
	s := start(t, gateway.Config{}, "", mock.Say(large))
	objects, err := rig.JournalOf(s.bus).Objects(s.ctx)
	s.Must(err)
	const prefix = "nats-object:llmbus_objects/"
	put := func(name, body string) string {
		_, err := objects.PutString(s.ctx, name, body)
		s.Must(err)
		return `{"dataref":"` + prefix + name + `"}`
	}
	reply := decode[struct{ Session, DataRef string }](t, s.request(apiCall, put("s/request", `{"prompt":"`+large+`"}`), ""))
	outcome, err := objects.GetString(s.ctx, strings.TrimPrefix(reply.DataRef, prefix))
	s.Must(err)
	if decode[bus.Outcome](t, outcome).Text() != large || reply.Session != "s" || s.sent().BodyBytes < len(large) {
		t.Errorf("reply = %+v, and the provider got %d bytes", reply, s.sent().BodyBytes)
	}
	s.request(apiCall, put("s/other", `{"session":"t","prompt":"hi"}`), "400", "belongs to session s")
	s.request(apiCall, put("s/loop", `{"dataref":"`+prefix+`s/loop"}`), "400", "another dataref")
	s.request(apiCall, put("s/huge", strings.Repeat(" ", llm.MaxRequestBytes+1)), "413", "limit")
}

func TestNATSCallOutlivesItsGateway(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s := start(t, gateway.Config{Drain: time.Millisecond}, "", mock.Say("still here").WithGate(gate))
	const body = `{"session":"s","id":"c","prompt":"hi"}`
	cut := make(chan string)
	go func() { cut <- s.request(apiCall, body, "503") }()
	_, err := s.up.WaitArrived(s.ctx, 1)
	s.Must(err)
	s.stop()
	wantIn(t, <-cut, "shutting down", `"session":"s"`)
	close(gate)
	s.withGateway(gateway.Config{}).request(apiCall, body, "", "still here")
}
