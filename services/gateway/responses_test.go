package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway"
)

func (s *stack) respond(body string, headers ...string) reply {
	s.t.Helper()
	return s.do(http.MethodPost, "/v1/responses", body, headers...)
}

// create returns a response and its session.
func (s *stack) create(format string, args ...any) (responses.Response, string) {
	s.t.Helper()
	r := s.respond(fmt.Sprintf(format, args...))
	return decode[responses.Response](s.t, r.want(http.StatusOK)), r.Header.Get(sessionHeader)
}

func (s *stack) retrieve(idAndMore string) reply {
	s.t.Helper()
	return s.do(http.MethodGet, "/v1/responses/"+idAndMore, "")
}

// lastResponse returns the response in a stream's last event.
func lastResponse(t *testing.T, stream string) string {
	t.Helper()
	all := eventsOf(t, stream)
	return string(decode[struct{ Response json.RawMessage }](t, all[len(all)-1]).Response)
}

func TestAResponsesToolLoopIsOneSessionAndReplays(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	noter := &sessionNoter{RoundTripper: s.http.Transport}
	s.http.Transport = noter
	for _, name := range []string{byItems, byID, byReference} {
		for _, route := range routeNames {
			c := sdkConfig{name: name, route: route + "/" + name + route, stream: true, thinking: true}
			s.up.Script(name+route, toolLoop...)
			before := len(s.up.Requests())
			noter.sessions = nil
			steps, sent := runToolLoop(t, s.sdk(c)), s.up.Requests()[before:]
			if len(steps) != 3 || len(steps[1].Calls) != 2 || steps[2].Text != "Sunny all over." || len(slices.Compact(noter.sessions)) != 1 {
				t.Fatalf("%v: steps %+v in the sessions %v", c, steps, noter.sessions)
			}
			wantIn(t, string(sent[2].Body), sent[0].Private, sent[1].Private, "How is the weather?", "sunny in Lisbon", "sunny in Faro")
			wantNotIn(t, string(sent[2].Body), "llmbus", "_lb0", "_lb1", "previous_response_id", "item_reference")

			file, tape := s.file(noter.sessions[0]), filepath.Join(t.TempDir(), "session.jsonl")
			wantNotIn(t, file, "history/re")
			s.Must(os.WriteFile(tape, []byte(file), 0o600))
			offline := startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {%s: {dialect: replay, recording: %q}}", route, tape))
			if diff := gocmp.Diff(steps, runToolLoop(t, offline.sdk(c))); diff != "" {
				t.Errorf("%v (-recorded +replayed):\n%s", c, diff)
			}
		}
	}
}

func TestAResponseIsContinuedOnAnyGatewayAndASecondContinuationBranches(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.ReasoningSuccess.WithText("one").WithReasoning("hm"), mock.Say("two"), mock.Say("other"), mock.Say("three"))
	first, session := s.create(`{"model":"anthropic","instructions":"Only now.","metadata":{"a":"b"},"input":[{"role":"developer","content":"Always."},{"role":"user","content":"first"}]}`)
	wantIn(t, string(s.sent().Body), `"system":[{"type":"text","text":"Only now."},{"type":"text","text":"Always."}]`)
	s.stop()
	s = s.withGateway(gateway.Config{})
	if diff := gocmp.Diff(decode[any](t, first.RawJSON()), decode[any](t, s.retrieve(first.ID).want(http.StatusOK, `"metadata":{"a":"b"}`))); diff != "" {
		t.Errorf("(-created +retrieved):\n%s", diff)
	}

	second, secondSession := s.create(`{"model":"anthropic","previous_response_id":%q,"input":"second"}`, first.ID)
	wantIn(t, string(s.sent().Body), "Always.", "first", "one", "second")
	wantNotIn(t, string(s.sent().Body), "Only now.")
	_, branch := s.create(`{"model":"gemini","previous_response_id":%q,"input":"instead"}`, first.ID)
	wantIn(t, string(s.sent().Body), "Always.", "first", "one", "instead")
	wantNotIn(t, string(s.sent().Body), "second", "two")
	third, thirdSession := s.create(`{"model":"anthropic","previous_response_id":%q,"input":"third"}`, second.ID)
	wantNotIn(t, string(s.sent().Body), "instead")
	if secondSession != session || thirdSession != session || branch == session || third.PreviousResponseID != second.ID {
		t.Errorf("sessions %s, %s, %s and the branch %s; previous %q", session, secondSession, thirdSession, branch, third.PreviousResponseID)
	}
	wantNotIn(t, s.file(session), "history/replace")

	var texts, ids []string
	client := s.openAIClient(nil)
	pages := client.Responses.InputItems.ListAutoPaging(s.ctx, third.ID, responses.InputItemListParams{Limit: openai.Int(4)})
	for pages.Next() {
		item := decode[struct {
			ID      string
			Content []struct{ Text string }
		}](t, pages.Current().RawJSON())
		texts, ids = append(texts, item.Content[0].Text), append(ids, item.ID)
	}
	s.Must(pages.Err())
	if got := strings.Join(texts, " "); got != "third two second one first Always." {
		t.Fatalf("input items: %s", got)
	}
	s.up.Script("again", mock.Success)
	s.create(`{"model":"anthropic/again","input":[{"id":%q}]}`, ids[2])
	wantIn(t, string(s.sent().Body), "second")
	wantIn(t, s.retrieve(third.ID+"/input_items?order=asc&limit=1").want(http.StatusOK), "Always.", `"has_more":true`)
	for query, status := range map[string]int{"limit=0": 400, "order=up": 400, "after=msg_1": 404} {
		s.retrieve(third.ID + "/input_items?" + query).want(status)
	}
}

func TestAContinuationGetsItsOwnResponsesStateAndNotATwins(t *testing.T) {
	t.Parallel()
	same := mock.ReasoningSuccess.WithReasoning("hm")
	s := start(t, gateway.Config{}, "", same, same, mock.Success, mock.Success)
	first, session := s.create(`{"model":"anthropic","input":"hi"}`)
	s.create(`{"model":"anthropic","input":"hi"}`)
	for _, joins := range []bool{true, false} {
		r := s.respond(`{"model":"anthropic","background":true,"stream":true,"previous_response_id":"` + first.ID + `","input":"more"}`)
		r.want(http.StatusOK, "response.completed")
		wantIn(t, string(s.sent().Body), s.up.Requests()[0].Private)
		wantNotIn(t, string(s.sent().Body), s.up.Requests()[1].Private)
		if got := r.Header.Get(sessionHeader); (got == session) != joins {
			t.Errorf("it ran in %s, and the first in %s", got, session)
		}
	}
}

func TestResponsesThatCannotBeFoundAre404(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Success, mock.Success, mock.Success, mock.Success)
	unstored, session := s.create(`{"model":"anthropic","store":false,"input":"not for later"}`)
	wantIn(t, s.file(session), "not for later")
	atProvider, _ := s.create(`{"model":"openai-responses","store":false,"input":"hi"}`)
	deleted, session := s.create(`{"model":"openai-responses","input":"gone"}`)
	_, err := s.session(session).Delete(s.ctx)
	s.Must(err)
	chat := s.chat(hello)
	chat.want(http.StatusOK)

	for _, id := range []string{unstored.ID, atProvider.ID, deleted.ID, "resp_123", "resp_a_b", "resp_a_*", "resp_" + chat.Header.Get("X-Llmbus-Call") + "_" + chat.Header.Get(sessionHeader)} {
		s.retrieve(id).want(http.StatusNotFound, `"type":"invalid_request_error"`, "not found")
		s.retrieve(id + "/input_items").want(http.StatusNotFound)
		s.do(http.MethodPost, "/v1/responses/"+id+"/cancel", "").want(http.StatusNotFound)
		s.respond(`{"previous_response_id":"`+id+`","input":"hi"}`).want(http.StatusNotFound, `"code":"previous_response_not_found"`, `"param":"previous_response_id"`)
	}
	for _, r := range []responses.Response{unstored, atProvider, deleted} {
		s.respond(`{"input":[{"type":"item_reference","id":"`+r.Output[0].ID+`"}]}`).want(http.StatusNotFound, "Item with id")
	}
	s.wantRequests(4)
}

func TestResponsesRefusesByName(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.do(http.MethodGet, "/v1/responses", "", "Connection", "Upgrade", "Upgrade", "websocket").want(http.StatusUpgradeRequired, "WebSocket mode")
	s.do(http.MethodPost, "/v1/responses/compact", `{"input":"hi"}`).want(http.StatusNotFound, "remote compaction")
	for body, name := range map[string]string{
		`"input":"hi","conversation":"conv_1"`:                                      "conversation",
		`"input":"hi","context_management":[{"type":"compaction"}]`:                 "context_management",
		`"input":"hi","tools":[{"type":"web_search"}]`:                              "web_search",
		`"input":"hi","tool_choice":{"type":"allowed_tools"}`:                       "tool_choice",
		`"input":[{"type":"compaction","encrypted_content":"E"}]`:                   "compaction",
		`"input":[{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]`: "input_file",
		`"input":[{"type":"function_call_output","call_id":"c","output":"x"}]`:      "no open tool call",
	} {
		s.respond(`{"model":"anthropic",`+body+`}`).want(http.StatusBadRequest, name)
	}
	s.wantRequests(0)
}

func TestAFreeformCallComesBackAsOneFromARouteThatHasOnlyFunctions(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	const tools = `"tools":[{"type":"namespace","name":"files","description":"d","tools":[
		{"type":"custom","name":"patch","format":{"type":"grammar","syntax":"lark","definition":"start: HUNK"}}]}]`
	const text = "*** Begin\n\"quoted\" 🦊"
	for _, route := range []string{"openai-chat", "anthropic", "gemini"} {
		s.up.Script(route, mock.CallTool("patch", `{"input":"*** Begin\n\"quoted\" 🦊"}`), mock.Success, mock.Success, mock.Success)
		stream := s.respond(`{"model":"` + route + "/" + route + `","stream":true,"input":"fix it",` + tools + `}`).want(http.StatusOK)
		wantIn(t, string(s.sent().Body), "start: HUNK", `"required":["input"]`)
		wantNotIn(t, stream, "function_call")
		var deltas string
		for _, data := range eventsOf(t, stream) {
			deltas += decode[struct{ Delta string }](t, data).Delta
		}
		made := decode[responses.Response](t, lastResponse(t, stream))
		call := made.Output[len(made.Output)-1].AsCustomToolCall()
		if call.Type != "custom_tool_call" || call.Input != text || deltas != text || call.Namespace != "files" {
			t.Fatalf("%s: %s after the deltas %q", route, call.RawJSON(), deltas)
		}
		result := fmt.Sprintf(`{"type":"custom_tool_call_output","call_id":%q,"output":"applied"}`, call.CallID)
		s.create(`{"model":"%s/%[1]s","input":[{"role":"user","content":"fix it"},%s,%s],%s}`, route, call.RawJSON(), result, tools)
		wantIn(t, strings.ReplaceAll(string(s.sent().Body), `\`, ""), `{"input":"*** Begin`, "applied")
		s.create(`{"model":"openai-responses/%s","previous_response_id":%q,"input":[%s],%s}`, route, made.ID, result, tools)
		wantIn(t, string(s.sent().Body), `"type":"custom_tool_call"`, `"input":"*** Begin`, `"namespace":"files"`, "custom_tool_call_output")
	}
}

func TestAFallbacksReasoningGoesBackOnlyToIt(t *testing.T) {
	t.Parallel()
	up, named := mock.Start(t, mock.ReasoningSuccess, mock.Success), mock.Start(t, mock.ServiceUnavailable, mock.Success)
	s := startRoutes(t, gateway.Config{}, fmt.Sprintf(`routes:
  named: {dialect: openai-responses, baseURL: %q, model: m, retry: {maxRetries: 0}, fallback: [spare]}
  spare: {dialect: openai-responses, baseURL: %q, model: m}`, named.URL, up.URL))
	made, _ := s.create(`{"model":"named","store":false,"input":"hi"}`)
	private := up.Requests()[0].Private
	wantNotIn(t, made.RawJSON(), private)
	// Another prompt, so that the log has nothing to restore.
	const again = `{"model":%q,"input":[{"role":"user","content":"edited"},%s,%s,{"role":"user","content":"more"}]}`
	s.create(again, "named", made.Output[0].RawJSON(), made.Output[1].RawJSON())
	wantNotIn(t, string(named.Requests()[1].Body), private, "llmbus", "_lb")
	s.create(again, "spare", made.Output[0].RawJSON(), made.Output[1].RawJSON())
	wantIn(t, string(up.Requests()[1].Body), private)
}

func TestABackgroundResponseOutlivesItsClientAndGatewayAndResumes(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{Drain: 1}, "")
	for _, route := range routeNames {
		gate := make(chan struct{})
		s.up.Script(route, mock.ServerError, mock.ReasoningSuccess.WithGate(gate))
		r := s.respond(`{"model":"` + route + "/" + route + `","background":true,"stream":true,"input":"<` + route + `>"}`)
		seen := eventsOf(t, r.until(`.delta","sequence_number"`))
		r.Body.Close()
		id := decode[responses.ResponseStreamEventUnion](t, seen[0]).Response.ID
		s.stop()
		s = s.withGateway(gateway.Config{Drain: 1})
		s.retrieve(id).want(http.StatusOK, `"status":"in_progress"`, `"output":[]`)
		s.respond(`{"previous_response_id":"`+id+`","input":"hi"}`).want(http.StatusBadRequest, "still running")

		resumed := s.retrieve(fmt.Sprint(id, "?stream=true&starting_after=", len(seen)-1))
		close(gate)
		seen = append(seen, eventsOf(t, resumed.want(http.StatusOK, "response.completed"))...)
		if diff := gocmp.Diff(seen, eventsOf(t, s.retrieve(id+"?stream=true").rest())); diff != "" {
			t.Errorf("%s (-resumed +from the start):\n%s", route, diff)
		}
		for i, data := range seen {
			wantIn(t, data, fmt.Sprintf(`"sequence_number":%d,`, i))
		}
		wantIn(t, seen[len(seen)-1], s.retrieve(id).want(http.StatusOK, `"status":"completed"`, mock.DefaultText))
	}
	s.wantRequests(2 * len(routeNames))
}

func TestABackgroundStreamNeverJoinsTwoAttempts(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	broken := mock.PartialDisconnect.WithText("wrong wrong wrong wrong")
	s.up.Script("held", broken, mock.Say("right"))
	s.up.Script("live", broken, mock.Say("right"))

	held, _ := s.create(`{"model":"anthropic/held","background":true,"input":"held"}`)
	stream := s.retrieve(held.ID+"?stream=true").want(http.StatusOK, `"delta":"right"`, "response.completed")
	wantNotIn(t, stream, "wrong")
	if again := s.retrieve(held.ID + "?stream=true&starting_after=1").rest(); !strings.HasSuffix(stream, again) || strings.Contains(again, "response.created") {
		t.Errorf("resumed: %s", again)
	}

	r := s.respond(`{"model":"anthropic/live","background":true,"stream":true,"input":"live"}`)
	stream = r.want(http.StatusOK, "wrong", "event: error", "retrieve it")
	wantNotIn(t, stream, `"right`, "response.failed")
	id := decode[responses.ResponseStreamEventUnion](t, eventsOf(t, stream)[0]).Response.ID
	s.await(r.Header.Get(sessionHeader), events.TypeMessage)
	wantNotIn(t, s.retrieve(id).want(http.StatusOK, `"text":"right"`), "wrong")
	if again := s.retrieve(id + "?stream=true").rest(); again != stream {
		t.Errorf("a second stream differs: %s", again)
	}
}

func TestBackgroundResponsesAreCancelledAndFail(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.up.Script("slow", mock.Stall)
	s.up.Script("bad", mock.ContextOverflow)
	s.up.Script("plain", mock.Success)
	slow, _ := s.create(`{"model":"gemini/slow","background":true,"input":"slow"}`)
	following := s.retrieve(slow.ID + "?stream=true")
	for range 2 {
		s.do(http.MethodPost, "/v1/responses/"+slow.ID+"/cancel", "").want(http.StatusOK, `"status":"cancelled"`)
	}
	following.want(http.StatusOK, `"type":"error","sequence_number":2,`, "ABORTED")

	stream := s.respond(`{"model":"gemini/bad","background":true,"stream":true,"input":"bad"}`).want(http.StatusOK, "response.failed", "context_length_exceeded")
	s.retrieve(decode[responses.Response](t, lastResponse(t, stream)).ID).want(http.StatusOK, `"status":"failed"`, "context_length_exceeded")

	plain, _ := s.create(`{"model":"gemini/plain","input":"plain"}`)
	s.retrieve(plain.ID+"?stream=true").want(http.StatusBadRequest, "background")
	s.retrieve(slow.ID+"?stream=true&starting_after=x").want(http.StatusBadRequest, "starting_after")
}

// eachResponsesFile runs a test on files of the corpus, with a stack whose provider keeps each request and sends the stream that it is given.
func eachResponsesFile(t *testing.T, pattern string, test func(t *testing.T, s *stack, file string, stream, got *atomic.Value)) {
	files, _ := filepath.Glob(filepath.Join("../../../shared/corpus", pattern))
	if len(files) == 0 {
		t.Skip("no corpus at ../shared/corpus")
	}
	var stream, got atomic.Value
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got.Store(string(body))
		_, _ = io.WriteString(w, stream.Load().(string))
	}))
	t.Cleanup(provider.Close)
	s := startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {main: {dialect: openai-responses, baseURL: %q, model: m, retry: {maxRetries: 0}}}", provider.URL))
	for _, file := range files {
		content, err := os.ReadFile(file)
		s.Must(err)
		t.Run(filepath.Base(file), func(t *testing.T) { test(t, s, string(content), &stream, &got) })
	}
}

func TestCorpusResponsesRequestsArriveAsSent(t *testing.T) {
	t.Parallel()
	eachResponsesFile(t, "requests/openai-responses/*.json", func(t *testing.T, s *stack, file string, stream, got *atomic.Value) {
		stream.Store(sseOf(`{"type":"response.output_text.delta","delta":"ok"}`, `{"type":"response.completed"}`))
		sent := decode[struct{ Body map[string]any }](t, file).Body
		body, _ := json.Marshal(sent)
		r := s.respond(string(body))
		answer := r.rest()
		if strings.Contains(file, `"headers"`) { // an MCP server's, which would be stored
			wantIn(t, answer, "tools[0].headers", "credential")
			return
		}
		if r.StatusCode != http.StatusOK {
			t.Fatalf("status %d: %s", r.StatusCode, answer)
		}
		if text, ok := sent["input"].(string); ok {
			sent["input"] = []any{map[string]any{"type": "message", "role": "user", "content": text}}
			body, _ = json.Marshal(sent)
		}
		ignored := []string{"stream", "store", "include"}
		if diff := gocmp.Diff(essenceOf(t, string(body), ignored...), essenceOf(t, got.Load().(string), ignored...)); diff != "" {
			t.Errorf("(-sent +arrived):\n%s", diff)
		}
	})
}

// encrypted matches what OpenAI encrypts afresh for each copy of an item.
var encrypted = regexp.MustCompile(`"encrypted_content": ?"[^"]+"`)

// readByOpenAI returns what openai-go reads from a stream: the deltas of each part, the finished items and the last response.
func readByOpenAI(t *testing.T, stream string) (deltas map[string]string, done []any, last map[string]any) {
	deltas = map[string]string{}
	for _, data := range eventsOf(t, encrypted.ReplaceAllString(stream, `"encrypted_content":"E"`)) {
		switch e := decode[responses.ResponseStreamEventUnion](t, data); {
		case e.Delta != "":
			deltas[fmt.Sprint(e.Type, e.OutputIndex, e.SummaryIndex)] += e.Delta
		case e.Type == "response.output_item.done":
			done = append(done, make([]any, max(int(e.OutputIndex)+1-len(done), 0))...)
			done[e.OutputIndex] = essenceOf(t, e.Item.RawJSON())
		case e.JSON.Response.Valid():
			// These are llmbus's own, or repeat a request that the corpus does not have.
			last = essenceOf(t, e.Response.RawJSON(), "id", "store", "background", "instructions", "tools").(map[string]any)
		}
	}
	return deltas, done, last
}

func TestCorpusResponsesGiveTheSDKTheSameResponse(t *testing.T) {
	t.Parallel()
	eachResponsesFile(t, "streams/openai-responses/*.sse", func(t *testing.T, s *stack, file string, stream, _ *atomic.Value) {
		stream.Store(file)
		wantDeltas, wantDone, want := readByOpenAI(t, file)
		live := s.respond(`{"stream":true,"input":"hi"}`).rest()
		if want["status"] == "failed" {
			wantIn(t, live, "insufficient_quota")
			return
		}
		if want["output"] == nil { // ChatGPT's lists nothing
			want["output"] = wantDone
		}
		deltas, done, last := readByOpenAI(t, live)
		got := map[string]any{"live": last}
		if want["status"] == "completed" { // the stored answer has no call that was cut off
			_, _, got["complete"] = readByOpenAI(t, s.respond(`{"stream":true,"input":"hi"}`, "X-Llmbus-Delivery", "complete").rest())
			_, _, got["unstreamed"] = readByOpenAI(t, `data: {"type":"response.completed","response":`+s.respond(`{"input":"hi"}`).rest()+"}")
		}
		for delivery, response := range got {
			// Members that the provider leaves out have their defaults.
			maps.DeleteFunc(response.(map[string]any), func(name string, _ any) bool { return want[name] == nil })
			if diff := gocmp.Diff(any(want), response); diff != "" {
				t.Errorf("%s (-direct +through llmbus):\n%s", delivery, diff)
			}
		}
		maps.DeleteFunc(deltas, func(part, _ string) bool { return wantDeltas[part] == "" }) // LM Studio sends no deltas of arguments
		if diff := gocmp.Diff([]any{wantDeltas, wantDone}, []any{deltas, done}); diff != "" {
			t.Errorf("deltas and items (-direct +through llmbus):\n%s", diff)
		}
	})
}

// Codex forbids parallel calls for every model that it does not know, and Gemini has no such setting.
func TestGeminiGivesOneCallToAClientThatForbidsParallelOnes(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", toolLoop[1], mock.Success)
	const serial = `"model":"gemini","parallel_tool_calls":false,"tools":[{"type":"function","name":"get_weather"}]`
	r := s.respond(`{` + serial + `,"stream":true,"input":"hi"}`)
	stream := r.want(http.StatusOK, "Porto", "response.completed")
	if t.Failed() {
		return
	}
	wantNotIn(t, stream, "Faro")
	wantIn(t, s.file(r.Header.Get(sessionHeader)), `"field":"options.parallelToolCalls"`)
	made := decode[responses.Response](t, lastResponse(t, stream))
	s.create(`{%s,"previous_response_id":%q,"input":[{"type":"function_call_output","call_id":%q,"output":"sunny"}]}`,
		serial, made.ID, made.Output[len(made.Output)-1].CallID)
	wantIn(t, string(s.sent().Body), "Porto", "sunny", s.up.Requests()[0].Private)
	wantNotIn(t, string(s.sent().Body), "Faro")
}

func TestABackgroundClientThatSendsItsHistoryKeepsOneSession(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", repeated(mock.Say("ok"), 6)...)
	for n, streamed := range []bool{true, false} {
		input := fmt.Sprintf(`{"role":"user","content":"<%t>"}`, streamed)
		for range 3 {
			r := s.respond(fmt.Sprintf(`{"model":"anthropic","background":true,"stream":%t,"input":[%s]}`, streamed, input))
			if body := r.want(http.StatusOK); !streamed {
				id := decode[responses.Response](t, body).ID
				for !strings.Contains(body, `"text":"ok"`) {
					body = s.retrieve(id).want(http.StatusOK)
				}
			}
			input += `,{"role":"assistant","content":"ok"},{"role":"user","content":"more"}`
			s = s.withGateway(gateway.Config{})
		}
		s.wantSessions(n + 1)
	}
}

func TestAProvidersItemIDIsFoundOnlyByTheClientThatGotIt(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Say("for one"), mock.Success, mock.Success)
	made := decode[responses.Response](t, s.respond(`{"model":"openai-responses","input":"hi"}`, "Authorization", "Bearer one").want(http.StatusOK))
	refer := fmt.Sprintf(`{"model":"anthropic","input":[{"role":"user","content":"q"},{"id":%q},{"role":"user","content":"more"}]}`, made.Output[0].ID)
	s.respond(refer, "Authorization", "Bearer two").want(http.StatusNotFound)
	s.respond(refer, "Authorization", "Bearer one").want(http.StatusOK)
	wantIn(t, string(s.sent().Body), "for one")
}
