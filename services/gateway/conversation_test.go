package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway"
)

func repeated(step mock.Step, n int) []mock.Step { return slices.Repeat([]mock.Step{step}, n) }

// ask returns the session that answered.
func (s *stack) ask(body string, headers ...string) string {
	s.t.Helper()
	r := s.chat(body, headers...)
	r.want(http.StatusOK)
	return r.Header.Get(sessionHeader)
}

// sessionIDs lists every session, and verifies its log.
func (s *stack) sessionIDs() (ids []string) {
	s.t.Helper()
	j := rig.JournalOf(s.bus)
	counts, err := retention.Count(s.ctx, j, j.Names().Subject("*", events.KindInput))
	s.Must(err)
	for id := range counts {
		s.Must(events.Verify(s.session(id).Events(s.ctx)).Err())
		ids = append(ids, id)
	}
	return ids
}

func (s *stack) wantSessions(n int) []string {
	s.t.Helper()
	ids := s.sessionIDs()
	if len(ids) != n {
		s.t.Fatalf("there are %d sessions, want %d: %v", len(ids), n, ids)
	}
	return ids
}

func (s *stack) storedBytes() uint64 {
	s.t.Helper()
	info, err := rig.JournalOf(s.bus).Stream().Info(s.ctx)
	s.Must(err)
	return info.State.Bytes
}

// converse holds a conversation whose system prompt changes at every turn. The provider always says "ok".
func (s *stack) converse(name string, length int, headers ...string) {
	var texts []string
	for turn := range length {
		texts = append(texts, fmt.Sprintf("%s %d %s", name, turn, strings.Repeat("word ", 200)))
		system := fmt.Sprintf(`"messages":[{"role":"system","content":"It is turn %d."},`, turn)
		s.ask(strings.Replace(turns(texts...), `"messages":[`, system, 1), headers...)
		texts = append(texts, "ok")
	}
}

func TestLongConversationIsOneSessionStoredOnce(t *testing.T) {
	if testing.Short() {
		t.Skip("only counts the bytes of many calls in turn")
	}
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("ok"), 200)...)
	s.converse("a", 100)
	unnamed := s.storedBytes()
	wantNotIn(t, s.file(s.wantSessions(1)[0]), "history/")
	wantIn(t, string(s.sent().Body), "It is turn 99.", "a 0 ", "a 99 ")
	wantNotIn(t, string(s.sent().Body), "It is turn 98.")

	s.converse("a", 100, sessionHeader, "named")
	named := s.storedBytes() - unnamed
	t.Logf("%d bytes with no header, %d with one", unnamed, named)
	if unnamed > named*3/2 {
		t.Error("that is more than 1.5 times as much")
	}
}

func TestClientsThatShareASessionStoreAboutWhatTheyDoWithout(t *testing.T) {
	t.Parallel()
	clients, length := 4, rig.Size(30, 10)
	s := start(t, gateway.Config{}, "", repeated(mock.Say("ok"), 3*clients*length)...)
	measure := func(run func()) uint64 {
		before := s.storedBytes()
		run()
		return s.storedBytes() - before
	}
	atOnce := func(headers ...string) func() {
		return func() {
			var all sync.WaitGroup
			for i := range clients {
				all.Go(func() { s.converse(fmt.Sprint("client ", i), length, headers...) })
			}
			all.Wait()
		}
	}
	without := measure(atOnce())
	s.wantSessions(clients)
	shared := measure(atOnce(sessionHeader, "shared"))
	inTurn := measure(func() {
		texts := make([][]string, clients)
		for n := range clients * length {
			own := &texts[n%clients]
			*own = append(*own, fmt.Sprint(n, strings.Repeat(" word", 200)))
			s.ask(turns(*own...), sessionHeader, "in-turn")
			*own = append(*own, "ok")
		}
	})
	t.Logf("%d bytes with no header; with one, %d at once and %d in turn", without, shared, inTurn)
	if max(shared, inTurn) > without*3/2 {
		t.Error("that is more than 1.5 times as much")
	}
	s.sessionIDs()
}

func TestSDKsKeepOneSessionOnEveryRoute(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for n, config := range everyClient() {
		s.up.Script("", toolLoop[0], mock.ReasoningSuccess, mock.Success)
		config.thinking = true
		client := s.sdk(config)
		client.say(config.String())
		for _, call := range mustAsk(t, client).Calls {
			client.answer(call, "sunny")
		}
		mustAsk(t, client)
		client.say("thanks")
		mustAsk(t, client)
		s.wantSessions(n + 1)
	}
}

func TestResponsesClientThatSendsItsHistoryKeepsOneSession(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for n, route := range routeNames {
		s.up.Script("", mock.ReasonThenCallTool("f", `{"a": 1}`), mock.ReasoningSuccess, mock.Success, mock.Success)
		input := []string{`{"role":"user","content":"` + route + `"}`}
		for turn := range 4 {
			body := s.do(http.MethodPost, "/v1/responses", fmt.Sprintf(
				`{"model":%q,"store":false,"instructions":"turn %d","include":["reasoning.encrypted_content"],"tools":[{"type":"function","name":"f"}],"input":[%s]}`,
				route, turn, strings.Join(input, ","))).want(http.StatusOK)
			for _, item := range decode[struct{ Output []json.RawMessage }](t, body).Output {
				input = append(input, string(item))
			}
			next := `{"role":"user","content":"more"}`
			if calls := s.sent().ToolCalls; len(calls) > 0 {
				next = `{"type":"function_call_output","call_id":"` + calls[0].ID + `","output":"done"}`
			}
			input = append(input, next)
		}
		s.wantSessions(n + 1)
	}
}

func TestConversationGoesOnAtAnyGateway(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("a"), 30)...)
	// The second time its opening is taken, and the third time it has keys.
	for round, opening := range [][]string{{"q"}, {"q"}, {"q"}, {"example", "by the client", "q"}} {
		texts := opening
		for turn := range 4 {
			var key string
			if round == 2 {
				key = fmt.Sprint("key ", turn)
			}
			s.ask(turns(texts...), keyHeader, key)
			texts = append(texts, "a", fmt.Sprint("round ", round))
			s.stop()
			s = s.withGateway(gateway.Config{})
		}
		for _, id := range s.wantSessions(round + 1) {
			wantNotIn(t, s.file(id), "history/replace", "parentSession")
		}
	}
}

func TestEqualConversationsEachKeepTheirSession(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("a"), 12)...)
	for texts := []string{"q"}; len(texts) < 8; texts = append(texts, "a", "q") {
		for range 3 {
			s.ask(turns(texts...))
		}
	}
	s.wantSessions(3)
}

func TestConversationJoinsOnlyItsOwnSession(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("a"), 20)...)
	own := []string{"Authorization", "Bearer one", "X-Llmbus-Labels", "customer=acme", "X-Claude-Code-Session-Id", "abc"}
	first, next := s.ask(turns("q"), own...), turns("q", "a", "more")
	wantIn(t, s.file(first), `"client-session":"abc"`)
	for i, other := range []string{"Bearer two", "customer=globex", "xyz"} {
		headers := slices.Clone(own)
		headers[2*i+1] = other
		wantNotIn(t, s.file(s.ask(next, headers...)), first)
	}
	if got := s.ask(next, append([]string{"X-Api-Key", "one"}, own[2:]...)...); got != first {
		t.Errorf("the same client went on in %s, want %s", got, first)
	}

	s.ask(turns("named"), sessionHeader, "s")
	wantNotIn(t, s.file(s.ask(turns("named", "a", "more"))), `"s"`)

	// A session that a client makes under the id of one that was deleted is a named one.
	id := s.ask(turns("gone"))
	_, err := s.session(id).Delete(s.ctx)
	s.Must(err)
	s.ask(turns("gone"), sessionHeader, id)
	wantNotIn(t, s.file(s.ask(turns("gone", "a", "more"))), id)

	// Another client may replay a key, and still does not get its session.
	id = s.ask(turns("keyed"), keyHeader, "k")
	s.ask(turns("keyed"), keyHeader, "k", "X-Api-Key", "two")
	wantNotIn(t, s.file(s.ask(turns("keyed", "a", "more"), "X-Api-Key", "two")), id)

	wantNotIn(t, s.file(s.ask(turns("q"), "Session_id", strings.Repeat("x", 300))), "client-session")
}

func TestPrunedConversationGoesOnInANewSession(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("a"), 4)...)
	pruned := s.ask(turns("q"))
	_, err := rig.JournalOf(s.bus).Update(s.ctx, pruned, func(state *events.State) ([]events.Event, error) {
		return journal.Data(&events.Pruned{Length: state.Next}), nil
	})
	s.Must(err)
	s.wantHistory(s.ask(turns("q", "a", "more")), "q a more a")
	s.wantHistory(s.withGateway(gateway.Config{}).ask(turns("q")), "q a")
	s.chat(hello, sessionHeader, pruned).want(http.StatusGone)
}

func TestOrdinaryCallsNeitherReadNorWriteANote(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("ok"), 8)...)
	spy := s.Conn()
	all, err := spy.SubscribeSync(">")
	s.Must(err)
	s.Must(spy.Flush())
	touchesNotes := func() (touched bool) {
		s.Must(spy.Flush())
		for waiting, _, _ := all.Pending(); waiting > 0; waiting-- {
			msg, err := all.NextMsgWithContext(s.ctx)
			s.Must(err)
			touched = touched || strings.Contains(msg.Subject, "_replies")
		}
		return touched
	}
	s.ask(turns("one shot"))
	s.converse("a", 6)
	if touchesNotes() {
		t.Error("the bucket of notes was used")
	}
	s.ask(turns("unknown", "reply", "q"))
	if !touchesNotes() {
		t.Error("a conversation that this gateway has not seen was not looked up")
	}
}

func TestBranchIsSeededWithWhatItRepeats(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s := start(t, gateway.Config{}, "", mock.Say("a1"), mock.AuthError, mock.Say("a2"), mock.Say("b2"), mock.Say("b3"),
		mock.Say("slow answer").WithGate(gate), mock.Say("beside"))
	root := s.ask(turns("q1"))
	s.chat(turns("q1", "a1", "q2")).want(http.StatusUnauthorized)
	s.ask(turns("q1", "a1", "q2"))
	branch := s.ask(turns("q1", "a1", "edited"))
	s.withGateway(gateway.Config{}).ask(turns("q1", "a1", "edited", "b2", "q3"))
	s.wantHistory(branch, "q1 a1 edited b2 q3 b3")
	wantIn(t, s.file(branch), `"parentSession":"`+root)
	wantNotIn(t, s.file(branch), `"q2"`, `"a2"`)

	slow := s.chat(`{"stream":true,` + turns("q1", "a1", "q2", "a2", "q3")[1:])
	slow.until("slow")
	beside := s.ask(turns("q1", "a1", "q2", "a2", "side"))
	close(gate)
	slow.want(http.StatusOK, "[DONE]")
	s.wantHistory(root, "q1 a1 q2 a2 q3 slow answer")
	s.wantHistory(beside, "q1 a1 q2 a2 side beside")
	for _, id := range s.wantSessions(3) {
		wantNotIn(t, s.file(id), "history/replace")
	}
}

func TestKeyIsLookedUpBeforeItsConversation(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Say("a1"), mock.Say("a2"), mock.Say("a3"), mock.Say("b2"))
	root, second := s.ask(turns("q1")), turns("q1", "a1", "q2")
	gateways := []*stack{s, s.withGateway(gateway.Config{})}
	var racers sync.WaitGroup
	for n := range 8 {
		racers.Go(func() { gateways[n%2].chat(second, keyHeader, "k").want(http.StatusOK, "a2") })
	}
	racers.Wait()
	s.wantRequests(2)
	went := s.ask(second, keyHeader, "k") // a racer may have found the session busy

	if got := s.ask(turns("q1", "a1", "q2", "a2", "q3")); got != went {
		t.Errorf("the conversation went on in %s, want %s", got, went)
	}
	s.withGateway(gateway.Config{}).chat(second, keyHeader, "k").want(http.StatusOK, "a2")
	for _, other := range []string{hello, turns("q1", "a1", "changed"), turns("x", "y", "z")} {
		s.chat(other, keyHeader, "k").want(http.StatusUnprocessableEntity)
	}
	s.wantRequests(3)
	wantIn(t, s.file(s.ask(second, keyHeader, "another")), `"parentSession":"`+root, "b2")
}

func TestProviderGetsEachRequestsOwnBlocksAndMarks(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	marks := []string{`,"cache_control":{"type":"ephemeral"}`, `,"cache_control":{"type":"ephemeral","ttl":"5m"}`, `,"cache_control":{"type":"ephemeral","ttl":"1h"}`}
	for turn := range 7 {
		var messages []string
		for i := range 2*turn + 1 {
			role, text, mark := "user", fmt.Sprint("question ", i), ""
			if i%2 == 1 {
				role, text = "assistant", "ok"+strings.Repeat(" ", min(turn/5, 1))
			}
			if i == 2*turn || i == turn {
				mark = marks[turn%3]
			}
			messages = append(messages, fmt.Sprintf(`{"role":%q,"content":[{"type":"text","text":%q%s}]}`, role, text, mark))
		}
		p.wantAsSent(t, "anthropic", fmt.Sprintf(`{"max_tokens":9,"system":[{"type":"text","text":"turn %d"},{"type":"text","text":"fixed"%s}],"messages":[%s]}`,
			turn, marks[2], strings.Join(messages, ",")))
	}
	file := p.file(p.wantSessions(1)[0])
	wantNotIn(t, file, "history/replace")
	if n := strings.Count(file, "question 0"); n != 1 {
		t.Errorf("the first message is stored %d times", n)
	}

	// The recording of that session answers the last request again, though that now starts a session.
	body, _ := p.got()
	fields := decode[map[string]json.RawMessage](t, body)
	fields["model"], fields["stream"] = json.RawMessage(`"anthropic/m"`), json.RawMessage("false")
	again, _ := json.Marshal(fields)
	startReplaying(t, "anthropic", file).do(http.MethodPost, "/v1/messages", string(again)).want(http.StatusOK, "ok")
}

// startReplaying has one route, which plays a session's file.
func startReplaying(t *testing.T, route, file string) *stack {
	t.Helper()
	path := filepath.Join(t.TempDir(), "session.jsonl")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {%s: {dialect: replay, recording: %q}}", route, path))
}

func TestAFailedResultThatARequestLeavesOutIsNotSent(t *testing.T) {
	t.Parallel()
	for _, headers := range [][]string{nil, {sessionHeader, "s"}} {
		s := start(t, gateway.Config{}, "", mock.CallTool("f", `{}`), mock.Success, mock.Success)
		send := func(more string) {
			s.do(http.MethodPost, "/v1/messages", `{"model":"anthropic","max_tokens":99,"tools":[{"name":"f","input_schema":{"type":"object"}}],
				"messages":[{"role":"user","content":"q"}`+more+`]}`, headers...).want(http.StatusOK)
		}
		send("")
		id := s.sent().ToolCalls[0].ID
		call := `,{"role":"assistant","content":[{"type":"tool_use","id":"` + id + `","name":"f","input":{}}]}`
		send(call + `,{"role":"user","content":[{"type":"tool_result","tool_use_id":"` + id + `","is_error":true,"content":"a stack trace"}]}`)
		send(call + `,{"role":"user","content":"never mind"}`)
		wantIn(t, string(s.sent().Body), "never mind")
		wantNotIn(t, string(s.sent().Body), "a stack trace")
	}
}

func TestAKeyWithNoSchemeTellsClientsApart(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("a"), 4)...)
	for _, header := range []string{"Authorization", "Api-Key"} {
		first := s.ask(turns(header), header, "one")
		wantNotIn(t, s.file(s.ask(turns(header, "a", "more"), header, "two")), first)
	}
}
