package gateway_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	asks    = `"model":"m","max_tokens":100,"messages":[{"role":"user","content":"hi"}]`
	pdf     = `{"type":"document","title":"T","source":{"type":"base64","media_type":"application/pdf","data":"JVBERi0="}}`
	callsF  = `{"type":"tool_use","id":"t1","name":"f","input":{}}`
	answers = `{"role":"user","content":[{"type":"tool_result","tool_use_id":"t1","content":"ok"}]}`
)

func loop(reply, result string) string {
	return `"model":"m","max_tokens":100,"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":[` + reply + `]},` + result + `]`
}

func (p *playing) wantVerified(session string) {
	p.t.Helper()
	if report := events.Verify(events.ReadFile(strings.NewReader(p.file(session)))); len(report.Breaches) > 0 {
		p.t.Errorf("verify: %+v", report.Breaches)
	}
}

func TestRequestsArriveAsSentAndUnchanged(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	result := func(block string) string { return strings.Replace(answers, `"ok"`, "["+block+"]", 1) }
	for dialect, bodies := range map[string][]string{
		"anthropic": {
			asks + `,"system":[{"type":"text","text":"attribution"},{"type":"text","text":"A","cache_control":{"type":"ephemeral","ttl":"1h"}},
				{"type":"text","text":"B","cache_control":{"type":"ephemeral"}},{"type":"text","text":"now"}]`,
			loop(`{"type":"thinking","thinking":"hm","signature":"S"},`+callsF, answers) + `,"thinking":{"type":"enabled","budget_tokens":2000}`,
			loop(callsF, answers) + `,"thinking":{"type":"enabled","budget_tokens":2000}`,
			asks + `,"thinking":{"type":"adaptive","display":"omitted"}`,
			asks + `,"thinking":{"type":"between_tools"}`,
			strings.Replace(asks, "100", "0", 1),
			strings.Replace(asks, `"hi"`, "["+pdf+"]", 1),
			loop(callsF, result(pdf)),
			loop(callsF, result(`{"type":"tool_reference","tool_name":"f"}`)) + `,"tools":[{"name":"f","input_schema":{"type":"object"},"defer_loading":true}]`,
			loop(callsF, `{"role":"assistant","content":"and then"},`+answers),
			loop(callsF+`,{"type":"tool_use","id":"t2","name":"f","input":{}}`, strings.Replace(answers, "t1", "t2", 1)+","+answers),
		},
		"openai-chat": {
			`"model":"m","messages":[{"role":"developer","content":"D"},{"role":"system","content":"S"},{"role":"user","name":"a","content":"hi"},{"role":"user","name":"b","content":"ho"}]`,
			`"model":"m","messages":[{"role":"user","content":[{"type":"file","file":{"filename":"a.pdf","file_data":"data:application/pdf;base64,JVBERi0="}}]}]`,
			`"model":"m","messages":[{"role":"user","content":"hi"},{"role":"assistant","tool_calls":[{"id":"t","type":"function","function":{"name":"f","arguments":"{}"}}]},
				{"role":"tool","name":"f","tool_call_id":"t","content":"ok"}],"logprobs":true,"max_completion_tokens":5`,
		},
	} {
		for _, body := range bodies {
			session := p.wantAsSent(t, dialect, "{"+body+"}")
			wantNotIn(t, p.file(session), `"changes"`)
			p.wantVerified(session)
		}
	}
}

func TestFeatureHeadersGoWithTheirFields(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	for dialect, name := range map[string]string{"anthropic": "Anthropic-Beta", "openai-chat": "Openai-Beta"} {
		p.wantAsSent(t, dialect, "{"+asks+`,"context_management":{"edits":[1]}}`, name, "one, two=v2", name, "three", "X-Api-Key", clientKey, "X-Other", "1")
		if _, header := p.got(); header.Get(name) != "one,two=v2,three" || header.Get("X-Api-Key")+header.Get("X-Other") != "" {
			t.Errorf("%s got the headers %v", dialect, header)
		}
	}
	r := p.do(http.MethodPost, "/v1/messages", `{"model":"openai-chat","context_management":{"edits":[1]},`+hello[1:], "Anthropic-Beta", "one")
	r.want(http.StatusOK)
	wantIn(t, p.file(r.Header.Get(sessionHeader)), `"changes":{"request":[{"field":"options.extra.context_management","action":"dropped"`, `{"field":"options.betas"`)
}

// claudeStream returns a reply of the blocks, each a start and its deltas.
func claudeStream(reason string, blocks ...[]string) string {
	data := []string{`{"type":"message_start","message":{"id":"msg_1","type":"message","role":"assistant","model":"m-20990101","content":[],"novel":1,
		"usage":{"input_tokens":7,"output_tokens":1,"service_tier":"standard"}}}`}
	for i, block := range blocks {
		index := `,"index":` + string(rune('0'+i))
		data = append(data, `{"type":"content_block_start"`+index+`,"content_block":`+block[0]+"}")
		for _, delta := range block[1:] {
			data = append(data, `{"type":"content_block_delta"`+index+`,"delta":`+delta+"}")
		}
		data = append(data, `{"type":"content_block_stop"`+index+"}")
	}
	return sseOf(append(data, `{"type":"message_delta","delta":{"stop_reason":"`+reason+`","stop_sequence":"END","container":{"id":"box"}},
		"usage":{"output_tokens":9,"server_tool_use":{"web_search_requests":1}},"context_management":{"applied_edits":[{"type":"clear"}]}}`, `{"type":"message_stop"}`)...)
}

var (
	thinks   = []string{`{"type":"thinking","thinking":"","signature":""}`, `{"type":"thinking_delta","thinking":"hm"}`, `{"type":"signature_delta","signature":"S1GN"}`}
	redacts  = []string{`{"type":"redacted_thinking","data":"REDACTED"}`}
	searches = []string{`{"type":"server_tool_use","id":"s","name":"web_search","input":{}}`, `{"type":"input_json_delta","partial_json":"{\"q\":"}`, `{"type":"input_json_delta","partial_json":"1}"}`}
	finds    = []string{`{"type":"web_search_tool_result","tool_use_id":"s","content":[{"encrypted_content":"FOUND"}]}`}
	cites    = []string{`{"type":"text","text":"","citations":[]}`, `{"type":"citations_delta","citation":{"type":"char_location","cited_text":"CITED"}}`, `{"type":"text_delta","text":"so"}`}
	compacts = []string{`{"type":"compaction","content":null}`, `{"type":"compaction_delta","content":"So far"}`}
	usesF    = []string{callsF}
)

func TestRepliesArriveAsSent(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	p.wantSameMessage(t, "anthropic", claudeStream("stop_sequence", compacts, thinks, redacts, searches, finds, cites))
	p.wantSameMessage(t, "anthropic", claudeStream("pause_turn", searches))
	p.wantSameMessage(t, "anthropic", claudeStream("compaction", compacts))
	p.wantSameMessage(t, "anthropic", claudeStream("pause_turn"))
	event := func(choice string) string {
		return `{"id":"c1","created":5,"model":"m-2099","system_fingerprint":"fp","service_tier":"flex","choices":[` + choice + "]}"
	}
	usage := strings.TrimSuffix(event(""), "}") + `,"usage":{"prompt_tokens":7,"completion_tokens":2,"total_tokens":9,"completion_tokens_details":{"audio_tokens":1}}}`
	token := event(`{"index":0,"delta":{"content":"a"},"logprobs":{"content":[{"token":"a","logprob":-0.5}]}}`)
	p.wantSameMessage(t, "openai-chat", sseOf(token, token, event(`{"index":0,"delta":{},"finish_reason":"stop"}`), usage, "[DONE]"))
	p.wantSameMessage(t, "openai-chat", sseOf(event(`{"index":0,"delta":{"refusal":"no"},"finish_reason":"stop"}`), usage, "[DONE]"))

	for dialect, header := range map[string]string{"anthropic": "Request-Id", "openai-chat": "X-Request-Id"} {
		for _, how := range deliveries {
			r := p.do(http.MethodPost, paths[dialect], `{"model":"`+dialect+`",`+how.body+hello[1:], "X-Llmbus-Delivery", how.header)
			r.want(http.StatusOK)
			if r.Header.Get(header) != "req_1" {
				t.Errorf("%s, %+v: headers = %v", dialect, how, r.Header)
			}
		}
	}
}

func TestUnknownEventsAndDeltasReachALiveClient(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	stream := claudeStream("end_turn", []string{`{"type":"text","text":"a"}`, `{"type":"glow_delta","glow":{"n":1}}`})
	p.play(strings.Replace(stream, "event: content_block_start", sseOf(`{"type":"weather","delta":"rain"}`)+"event: content_block_start", 1))
	r := p.do(http.MethodPost, "/v1/messages", `{"model":"anthropic",`+helloLive[1:])
	r.want(http.StatusOK, `"input_tokens":7,"output_tokens":1`, "event: weather\ndata: {\"type\":\"weather\",\"delta\":\"rain\"}\n\n", `"delta":{"type":"glow_delta","glow":{"n":1}}`)
	p.wantVerified(r.Header.Get(sessionHeader))
}

// echo returns the request that follows an unstreamed reply, as an SDK makes it.
func echo(t *testing.T, reply string) string {
	t.Helper()
	content := string(decode[struct{ Content json.RawMessage }](t, reply).Content)
	return "{" + loop(content[1:len(content)-1], answers) + "}"
}

func TestNamedSessionKeepsWhatIsNative(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	const system = `{"system":[{"type":"text","text":"FIRST"},{"type":"text","text":"B"}],`
	p.play(claudeStream("tool_use", thinks, searches, finds, cites, usesF))
	next := system + echo(t, p.do(http.MethodPost, "/v1/messages", system+`"model":"anthropic",`+hello[1:], sessionHeader, "s").want(http.StatusOK))[1:]
	p.wantAsSent(t, "anthropic", next, sessionHeader, "s")
	if file := p.file("s"); strings.Contains(file, "history/replace") || strings.Count(file, "FIRST") != 1 {
		t.Errorf("something was stored again: %s", file)
	}

	fork, err := p.session("s").Fork(p.ctx, bus.ForkOptions{})
	p.Must(err)
	_, err = fork.Ask(p.ctx, bus.Request{Route: "anthropic", Messages: []llm.Message{llm.User(llm.Text("more"))}})
	p.Must(err)
	body, _ := p.got()
	wantIn(t, body, "S1GN", "FOUND", "CITED")

	// What the client changes, adds or leaves out is what the provider gets.
	for _, edit := range [][2]string{{"CITED", "EDITED"}, {`"content":"hi"`, `"content":"hi","novel":1`}, {`{"type":"thinking","thinking":"hm","signature":"S1GN"},`, ""}} {
		wantIn(t, next, edit[0])
		p.wantAsSent(t, "anthropic", strings.Replace(next, edit[0], edit[1], 1), sessionHeader, "s")
	}
	p.wantVerified("s")
}

func TestStateFromAFallbackGoesBackOnlyThere(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	p.play(claudeStream("tool_use", thinks, redacts, usesF))
	reply := p.do(http.MethodPost, "/v1/messages", `{"model":"down",`+hello[1:]).want(http.StatusOK, `"signature":"llmbus.anthropic:`, `"data":"llmbus.anthropic:`)
	wantNotIn(t, reply, "S1GN", "REDACTED")
	next := strings.Replace(echo(t, reply), `"hi"`, `"edited, so that the log cannot help"`, 1)
	for route, isIssuer := range map[string]bool{"anthropic": true, "down": false, "openai-chat": false} {
		p.do(http.MethodPost, "/v1/messages", strings.Replace(next, `"m"`, `"`+route+`"`, 1)).want(http.StatusOK)
		body, _ := p.got()
		if strings.Contains(body, "S1GN") != isIssuer || strings.Contains(body, "REDACTED") != isIssuer || strings.Contains(body, "llmbus") {
			t.Errorf("%s got %s", route, body)
		}
	}
}

func TestUntaggedStateDoesNotGoToAFallback(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	p.play(plainReplies["/v1/messages"])
	sent := loop(`{"type":"thinking","thinking":"hm","signature":"S1GN"},`+finds[0]+","+callsF, answers) + `,"thinking":{"type":"enabled","budget_tokens":2000}`
	r := p.do(http.MethodPost, "/v1/messages", "{"+strings.Replace(sent, `"m"`, `"down"`, 1)+"}")
	r.want(http.StatusOK)
	body, _ := p.got()
	wantNotIn(t, body, "S1GN", "FOUND", "thinking")
	wantIn(t, p.file(r.Header.Get(sessionHeader)), `"strippedReplayState":1`, `"field":"options.reasoningBudget"`)
}

func TestPauseReachesEveryClient(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	paused := claudeStream("pause_turn", searches)
	p.play(paused, paused, claudeStream("pause_turn"), paused, claudeStream("end_turn", finds, cites))
	p.chat(`{"model":"anthropic",`+hello[1:]).want(http.StatusOK, `"finish_reason":"stop"`)
	p.request(apiCall, `{"route":"anthropic","prompt":"hi"}`, "", `"finish":{"kind":"paused"}`, `"type":"server_tool_use"`, `"model":"m-20990101"`)

	req := bus.Request{Route: "anthropic", System: "S", SystemBlocks: []llm.Block{llm.Text("T")}, Messages: []llm.Message{llm.User(llm.Document("application/pdf", []byte("%PDF")))}}
	outcome, err := bus.Agent{}.Run(p.ctx, p.session("s"), req)
	p.Must(err)
	if r := outcome.Response; outcome.Text() != "so" || outcome.Step != 3 || r.ID != "msg_1" || r.RequestID != "req_1" || r.StopSequence != "END" {
		t.Errorf("outcome = %+v, response = %+v", outcome, r)
	}
	wantIn(t, string(outcome.Message.Content[1].Native.JSON)+string(outcome.Response.Usage.JSON), "CITED", "web_search_requests")
	body, _ := p.got()
	wantIn(t, body, `"system":[{"type":"text","text":"S"},{"type":"text","text":"T"}]`, `"type":"document"`, `"input":{"q":1}}]}]`)
	p.wantVerified("s")
}

func TestServerToolsOfAFallbackGoBackOnlyThere(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	for delivery, how := range deliveries {
		p.play(claudeStream("tool_use", searches, finds, cites, usesF))
		reply := p.do(http.MethodPost, "/v1/messages", `{"model":"down",`+how.body+hello[1:], "X-Llmbus-Delivery", how.header).want(http.StatusOK)
		if how.body != "" {
			reply = claudeMessage(t, reply)
		}
		next := strings.Replace(echo(t, reply), `"hi"`, `"edited, so that the log cannot help"`, 1)
		for route, isIssuer := range map[string]bool{"anthropic": true, "down": false} {
			p.do(http.MethodPost, "/v1/messages", strings.Replace(next, `"m"`, `"`+route+`"`, 1)).want(http.StatusOK)
			body, _ := p.got()
			if strings.Contains(body, "FOUND") != isIssuer || strings.Contains(body, "CITED") != isIssuer || strings.Contains(body, "thinking") {
				t.Errorf("%s: %s got %s", delivery, route, body)
			}
		}
	}
}

func TestThinkingOutlivesAChangedSystemPrompt(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	const thinking = `{"thinking":{"type":"enabled","budget_tokens":2000},`
	for _, session := range []string{"", "s"} {
		p.play(claudeStream("tool_use", thinks, usesF))
		reply := p.do(http.MethodPost, "/v1/messages", thinking+`"system":"10:01","model":"anthropic",`+hello[1:], sessionHeader, session).want(http.StatusOK, "S1GN")
		p.wantAsSent(t, "anthropic", thinking+`"system":"10:02",`+echo(t, reply)[1:], sessionHeader, session)
	}
}

func TestLargeNumbersInASessionAreToldApart(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	for _, id := range []string{"9007199254740992", "9007199254740993"} {
		p.do(http.MethodPost, "/v1/messages", `{"model":"anthropic","messages":[{"role":"user","content":"hi","novel":`+id+`}]}`, sessionHeader, "s").want(http.StatusOK)
		body, _ := p.got()
		wantIn(t, body, id)
	}
}

func TestAReplyThatNamesItsIssuerIsStoredOnce(t *testing.T) {
	t.Parallel()
	p := startPlaying(t)
	p.play(claudeStream("tool_use", searches, finds, cites, usesF))
	reply := p.do(http.MethodPost, "/v1/messages", `{"model":"down",`+hello[1:], sessionHeader, "s").want(http.StatusOK, `"redacted_thinking"`)
	p.do(http.MethodPost, "/v1/messages", strings.Replace(echo(t, reply), `"m"`, `"anthropic"`, 1), sessionHeader, "s").want(http.StatusOK)
	body, _ := p.got()
	wantIn(t, body, "FOUND", "CITED")
	wantNotIn(t, p.file("s"), "history/replace", "redacted_thinking")
	p.wantVerified("s")
}
