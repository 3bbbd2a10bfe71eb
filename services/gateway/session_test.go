package gateway_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway"
)

// turns returns a request whose messages are by the user and the assistant in turn.
func turns(texts ...string) string {
	var messages []string
	for i, text := range texts {
		messages = append(messages, `{"role":"`+[]string{"user", "assistant"}[i%2]+`","content":"`+text+`"}`)
	}
	return `{"messages":[` + strings.Join(messages, ",") + `]}`
}

func (s *stack) wantHistory(session, want string) {
	s.t.Helper()
	history, err := s.session(session).History(s.ctx)
	s.Must(err)
	var texts []string
	for _, m := range history {
		texts = append(texts, m.Text())
	}
	if got := strings.Join(texts, " "); got != want {
		s.t.Errorf("history of %s = %q, want %q", session, got, want)
	}
}

func TestSessionStoresWhatIsNewAndReplacesWhatDiverges(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Say("a1"), mock.AuthError, mock.Say("a2"), mock.Say("a3"))
	s.chat(turns("q1"), sessionHeader, "s").want(http.StatusOK)
	s.chat(turns("q1", "a1", "q2"), sessionHeader, "s").want(http.StatusUnauthorized)
	s.chat(turns("q1", "a1", "q2"), sessionHeader, "s").want(http.StatusOK)
	s.wantHistory("s", "q1 a1 q2 a2")
	wantNotIn(t, s.file("s"), "history/replace")

	s.chat(turns("q1", "a1", "edited"), sessionHeader, "s").want(http.StatusOK)
	s.wantHistory("s", "q1 a1 edited a3")
	wantIn(t, s.file("s"), `"start":2,"end":4`)
	wantNotIn(t, string(s.sent().Body), "q2")
}

func TestBusySessionOpensAChildThatItsKeyRejoins(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s := start(t, gateway.Config{}, "", mock.Say("slow answer").WithGate(gate), mock.Say("beside"), mock.Say("keyed"))
	slow := s.chat(helloLive, sessionHeader, "s")
	slow.until("slow")

	beside := s.chat(turns("other"), sessionHeader, "s")
	beside.want(http.StatusOK, "beside")
	wantIn(t, s.file(beside.Header.Get(sessionHeader)), `"parentSession":"s"`)
	keyed := s.chat(turns("third"), sessionHeader, "s", keyHeader, "k")
	keyed.want(http.StatusOK, "keyed")

	close(gate)
	slow.want(http.StatusOK, "[DONE]")
	again := s.withGateway(gateway.Config{}).chat(turns("third"), sessionHeader, "s", keyHeader, "k")
	again.want(http.StatusOK, "keyed")
	if child := again.Header.Get(sessionHeader); child == "s" || child != keyed.Header.Get(sessionHeader) {
		t.Errorf("the key went to %s, then to %s", keyed.Header.Get(sessionHeader), child)
	}
	s.chat(turns("changed"), sessionHeader, "s", keyHeader, "k").want(http.StatusUnprocessableEntity, keyHeader)
	s.wantHistory("s", "hi slow answer")
	s.wantRequests(3)
}

// A budget for a session goes by the root.
func TestEveryChildOfAForkKnowsItsRoot(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Success, mock.Stall.WithText("busy"), mock.Success, mock.Success)
	s.chat(hello, sessionHeader, "root").want(http.StatusOK)
	_, err := s.session("root").Fork(s.ctx, bus.ForkOptions{ID: "fork"})
	s.Must(err)
	s.chat(helloLive, sessionHeader, "fork").until("busy")
	for _, key := range []string{"", "k"} {
		child := s.chat(turns("other"+key), sessionHeader, "fork", keyHeader, key)
		child.want(http.StatusOK)
		wantIn(t, s.file(child.Header.Get(sessionHeader)), `"parentSession":"fork"`, `"rootSession":"root"`)
	}
}

func TestInvalidRequestToABusySessionLeavesNoFork(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Stall.WithText("busy"))
	s.chat(helloLive, sessionHeader, "s").until("busy")
	const unasked = `{"messages":[{"role":"user","content":"hi"},{"role":"tool","tool_call_id":"x","content":"1"}]}`
	for _, key := range []string{"", "k"} {
		s.chat(unasked, sessionHeader, "s", keyHeader, key).want(http.StatusBadRequest, "answers no open tool call")
	}
	j := rig.JournalOf(s.bus)
	sessions, err := retention.Count(s.ctx, j, j.Names().Subject("*", events.KindInput))
	if s.Must(err); len(sessions) != 1 {
		t.Errorf("the stream has the sessions %v, want s alone", sessions)
	}
}

func TestKeyOutlivesADisconnectAndItsGateway(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s := start(t, gateway.Config{}, "", mock.Say("first second").WithGate(gate))
	first := s.chat(helloLive, keyHeader, "order 17/ü")
	first.until("first")
	first.Body.Close()
	s.stop()

	s = s.withGateway(gateway.Config{})
	again := s.chat(helloLive, keyHeader, "order 17/ü")
	again.until("first")
	close(gate)
	again.want(http.StatusOK, "second", "[DONE]")
	s.chat(turns("another body"), keyHeader, "order 17/ü").want(http.StatusUnprocessableEntity)
	s.wantRequests(1)
	wantNotIn(t, s.file(first.Header.Get(sessionHeader)), "order 17")

	s.noMore()
	s.chat(hello, keyHeader, "order 17/ü").want(http.StatusOK, "first second")
}

func TestKeyRejoinsTheRetryOfABrokenStream(t *testing.T) {
	t.Parallel()
	cut, finish := make(chan struct{}), make(chan struct{})
	s := start(t, gateway.Config{}, "", mock.PartialEOF.WithText("wrong wrong wrong wrong").WithGate(cut), mock.Say("right answer").WithGate(finish))
	broken := s.chat(helloLive, keyHeader, "k")
	broken.until("wrong")
	close(cut)
	wantNotIn(t, broken.want(http.StatusOK, `"error"`, "TRANSPORT"), "[DONE]", "right", `"finish_reason":"`)

	live := s.chat(helloLive, keyHeader, "k")
	wantNotIn(t, live.until("right"), "wrong")
	close(finish)
	live.want(http.StatusOK, "answer", "[DONE]")
	wantNotIn(t, s.chat(helloLive, keyHeader, "k").want(http.StatusOK, "right answer", "[DONE]"), "wrong")
	s.wantRequests(2)
}

func TestRacingRequestsWithOneKeyMakeOneCall(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Stall.WithText("busy"), mock.Say("once"), mock.Say("once"), mock.Say("once"))
	s.chat(helloLive, sessionHeader, "busy").until("busy")
	gateways := []*stack{s, s.withGateway(gateway.Config{})}
	for i, session := range []string{"", "idle", "busy"} {
		var racers sync.WaitGroup
		for n := range 8 {
			racers.Go(func() { gateways[n%2].chat(hello, keyHeader, "k", sessionHeader, session).want(http.StatusOK, "once") })
		}
		racers.Wait()
		s.wantRequests(i + 2)
	}
}

func TestKeyStaysInItsSessionThoughARacerHasForked(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Success, mock.Say("once"), mock.Say("twice"))
	s.chat(hello, sessionHeader, "s").want(http.StatusOK)
	// What a gateway does that finds the session busy, just before another finds it free.
	before := s.await("s", events.TypeMessage).Seq
	s.chat(turns("q"), sessionHeader, "s", keyHeader, "k").want(http.StatusOK, "once")
	sum := sha256.Sum256([]byte("child of s k"))
	_, err := s.session("s").Fork(s.ctx, bus.ForkOptions{ID: fmt.Sprintf("key-%x", sum[:16]), At: &before})
	s.Must(err)

	s.chat(turns("q"), sessionHeader, "s", keyHeader, "k").want(http.StatusOK, "once")
	s.wantRequests(2)
}

func TestPrivateStateGoesOnlyToItsIssuer(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", toolLoop[0], mock.Success, mock.Success, mock.Success)
	client := s.sdk(sdkConfig{route: "anthropic", thinking: true}).(*claude)
	client.say("weather?")
	client.answer(mustAsk(t, client).Calls[0], "sunny")
	signature, asked := s.sent().Private, client.params

	// The same loop is finished three times: on another gateway, on another provider, and under another system prompt.
	s = s.withGateway(gateway.Config{})
	client = s.sdk(sdkConfig{}).(*claude)
	client.params = asked
	mustAsk(t, client)
	wantIn(t, string(s.sent().Body), signature)

	client.params = asked
	client.params.Model = "gemini"
	mustAsk(t, client)
	wantNotIn(t, string(s.sent().Body), signature)

	client.params = asked
	client.params.System = nil
	mustAsk(t, client)
	wantIn(t, string(s.sent().Body), signature)
}

func TestStateThatAClientSendsReachesOnlyTheRouteThatItNamed(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for _, route := range routeNames {
		s.up.Script("", mock.Success, mock.Success)
		r := s.do(http.MethodPost, "/v1/messages", `{"model":"`+route+`","messages":[{"role":"user","content":"q"},
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"FOREIGN"},{"type":"redacted_thinking","data":"FOREIGN"},
				{"type":"tool_use","id":"t1","name":"f","input":{}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"t1","content":"ok"}]}]}`)
		r.want(http.StatusOK)
		wantSent := func(own string, times int) {
			t.Helper()
			if route != own {
				times = 0
			}
			if got := strings.Count(string(s.sent().Body), "FOREIGN"); got != times {
				t.Errorf("%s got a client's state %d times, want %d: %s", route, got, times, s.sent().Body)
			}
		}
		wantSent("anthropic", 2)
		s.chat(`{"model":"` + route + `","messages":[{"role":"user","content":"q"},
			{"role":"assistant","reasoning_content":"FOREIGN","reasoning_details":[{"data":"FOREIGN"}],"tool_calls":[
				{"id":"t1","type":"function","function":{"name":"f","arguments":"{}"},"extra_content":{"google":{"thought_signature":"FOREIGN"}}}]},
			{"role":"tool","tool_call_id":"t1","content":"ok"}]}`).want(http.StatusOK)
		wantSent("openai-chat", 3)
	}
}

func TestLabelsAndTraceAreStoredAndCredentialsAreNot(t *testing.T) {
	t.Parallel()
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	s := start(t, gateway.Config{Token: "gateway-token"}, "", mock.Success, mock.Success)
	s.chat(hello, "Authorization", "Bearer gateway-token", "X-Api-Key", clientKey, sessionHeader, "s",
		"X-Llmbus-Labels", "customer=acme, team=support,", "X-Llmbus-Labels", "tier=1", "Traceparent", trace).want(http.StatusOK)
	e := s.await("s", events.TypeMessage)
	if labels := e.Data.(*events.Message).Labels; !labels.Has(events.Labels{"customer": "acme", "team": "support", "tier": "1"}) || e.Trace != trace {
		t.Errorf("labels = %v, trace = %q", labels, e.Trace)
	}
	var seen strings.Builder
	s.Must(s.sent().Header.Write(&seen))
	wantNotIn(t, seen.String()+s.file("s"), "gateway-token", clientKey)

	s.chat(hello, "X-Api-Key", "gateway-token", sessionHeader, "t", "Traceparent", "00-"+strings.Repeat("0", 32)+trace[35:]).want(http.StatusOK)
	wantNotIn(t, s.file("t"), "traceparent")
}
