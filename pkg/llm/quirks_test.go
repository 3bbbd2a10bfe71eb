package llm_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

// roundTrip returns a reply, and the body of the request that follows it to the same instance.
func (d dialect) roundTrip(t *testing.T, stream string) (result, string) {
	t.Helper()
	p := d.answering(t, nowhere, stream)
	first := p.ask(t, hello)
	if !first.Finish.Succeeded() {
		t.Fatal(first.Finish.Failure)
	}
	p.ask(t, followUp(t, first))
	d.checkHistory(t, p.last().body)
	return first, p.last().body
}

// wantEchoed compares what a follow-up says between its first and last message.
func wantEchoed(t *testing.T, body, list, want string) {
	t.Helper()
	items := parse[loose](t, []byte(body)).list(list)
	equal(t, "sent back", items[1:len(items)-1], parse[[]loose](t, []byte(want)))
}

func chatDeltas(deltas ...string) (stream string) {
	for _, delta := range deltas {
		stream += events(`{"choices":[{"delta":` + delta + `}]}`)
	}
	return stream
}

func TestChatCallFragments(t *testing.T) {
	f := fragment
	for name, c := range map[string]struct {
		fragments []string
		want      []llm.Block
	}{
		"interleaved":               {[]string{f(0, "a", "f", "{"), f(1, "b", "g", "["), f(0, "", "", "}"), f(1, "", "", "]")}, []llm.Block{call("a", "f", "{}"), call("b", "g", "[]")}},
		"interleaved with no index": {[]string{f(-1, "a", "f", "{"), f(-1, "b", "g", "["), f(-1, "a", "", "}"), f(-1, "b", "", "]")}, []llm.Block{call("a", "f", "{}"), call("b", "g", "[]")}},
		"no ids and one index":      {[]string{f(0, "", "f", "{}"), f(0, "", "f", "{}"), f(0, "", "g", "")}, []llm.Block{call("?", "f", "{}"), call("?", "f", "{}"), call("?", "g", "{}")}},
		"one id for all":            {[]string{f(0, "a", "f", "{}"), f(1, "a", "f", "{"), f(1, "a", "", "}")}, []llm.Block{call("a", "f", "{}"), call("?", "f", "{}")}},
		"index counts fragments":    {[]string{f(0, "a", "f", ""), f(1, "", "", "{"), f(2, "", "", "}")}, []llm.Block{call("a", "f", "{}")}},
		"name in pieces":            {[]string{f(0, "a", "get_", ""), f(0, "", "time", ""), f(0, "", "", "{"), f(0, "", "stray", "}")}, []llm.Block{call("a", "get_time", "{}")}},
		"name and id come late":     {[]string{f(0, "", "", `{"x"`), f(0, "", "f", ":"), f(0, "a", "", "1}")}, []llm.Block{call("a", "f", `{"x":1}`)}},
		"repeated whole at the end": {[]string{f(0, "a", "f", `{"x"`), f(0, "", "", ":1}"), f(0, "a", "f", `{"x":1}`)}, []llm.Block{call("a", "f", `{"x":1}`)}},
		"an empty placeholder":      {[]string{f(0, "", "", ""), f(0, "a", "f", ""), f(1, "b", "", "")}, []llm.Block{call("a", "f", "{}")}},
		"arguments as an object":    {[]string{`"id":7,"function":{"name":"f","arguments":{"x":1}}`}, []llm.Block{call("7", "f", `{"x":1}`)}},
		"null arguments":            {[]string{`"id":"a","function":{"name":"f","arguments":null}`}, []llm.Block{call("a", "f", "{}")}},
	} {
		t.Run(name, func(t *testing.T) { wantCalls(t, chat.read(t, fragments(c.fragments...)+chat.finish()), c.want...) })
	}
	wantCalls(t, chat.read(t, chatDeltas(`{"function_call":{"name":"f"}}`, `{"function_call":{"arguments":"{}"}}`)+chat.finish()), call("?", "f", "{}"))
	chat.read(t, fragments(f(0, "a", "", "{}"))+chat.finish()).wantFailure(t, llm.CodeMalformed, "no name")

	noID := fragments(f(0, "", "f", "")) + chat.finish()
	if first := chat.read(t, noID).Content[0].ID; first == chat.read(t, noID).Content[0].ID {
		t.Errorf("two turns made up the same id, %s", first)
	}
}

func TestChatReasoningGoesBackAsItCame(t *testing.T) {
	for name, c := range map[string]struct {
		deltas          []string
		reasoning, want string
	}{
		"reasoning":         {[]string{`{"reasoning":"hm","content":null}`}, "hm", `{"content":"ok","reasoning":"hm"}`},
		"in two fields":     {[]string{`{"reasoning":"hm","reasoning_content":"hm"}`}, "hm", `{"content":"ok","reasoning_content":"hm"}`},
		"present but empty": {[]string{`{"reasoning_content":""}`}, "", `{"content":"ok","reasoning_content":""}`},
		"copilot":           {[]string{`{"reasoning_text":"hm"}`, `{"reasoning_opaque":"O"}`}, "hm", `{"content":"ok","reasoning_text":"hm","reasoning_opaque":"O"}`},
		"gemini":            {[]string{`{"extra_content":{"google":{"thought_signature":"S"}}}`}, "", `{"content":"ok","extra_content":{"google":{"thought_signature":"S"}}}`},
		"mistral": {
			[]string{`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"h"}]},{"type":"thinking","thinking":"m"},{"type":"text","text":"o"}]}`}, "hm",
			`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"hm"}]},{"type":"text","text":"ook"}]}`,
		},
		"details": {
			[]string{
				`{"reasoning_details":[{"type":"reasoning.text","text":"h","signature":"","index":0}]}`,
				`{"reasoning_details":[{"type":"reasoning.text","text":"m","index":0},{"type":"reasoning.text","signature":"S1","index":0}]}`,
				`{"reasoning_details":[{"type":"reasoning.text","signature":"S1","index":0},{"type":"reasoning.text","signature":"S2","index":0}]}`,
				`{"reasoning_details":[{"type":"reasoning.encrypted","data":"E1"},{"type":"reasoning.encrypted","data":"E2"}]}`,
			}, "hm",
			`{"content":"ok","reasoning_details":[{"type":"reasoning.text","text":"hm","signature":"S1","index":0},{"type":"reasoning.text","text":"","signature":"S2","index":0},
				{"type":"reasoning.encrypted","data":"E1"},{"type":"reasoning.encrypted","data":"E2"}]}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, body := chat.roundTrip(t, chatDeltas(c.deltas...)+chat.say("ok")+chat.finish())
			equal(t, "reasoning", got.message().Reasoning(), c.reasoning)
			wantEchoed(t, body, "messages", `[{"role":"assistant",`+c.want[1:]+`]`)
		})
	}
	_, body := chat.roundTrip(t, fragments(fragment(0, "a", "f", "{}")+`,"extra_content":{"google":{"thought_signature":"S"}}`)+chat.finish())
	contains(t, body, `"arguments":"{}"},"extra_content":{"google":{"thought_signature":"S"}}`)
}

func TestChatEndings(t *testing.T) {
	ending := func(fields string) result {
		return chat.read(t, chat.say("a")+events(`{"choices":[{"index":1,"delta":{"content":"other"}},{`+fields+`}]}`, chat.usage)+chat.finish())
	}
	ending(`"finish_reason":"eos"`).wantText(t, "a")
	ending(`"delta":{"refusal":"!"}`).wantText(t, "a!")
	equal(t, "finish", ending(`"finish_reason":"tool_calls","native_finish_reason":"max_output_tokens"`).Finish.Kind, llm.FinishMaxTokens)
	for reason, code := range map[string]llm.Code{
		"content_filter": llm.CodeContentFilter, "insufficient_system_resource": llm.CodeServer,
		"MALFORMED_FUNCTION_CALL": llm.CodeMalformed, "MISSING_THOUGHT_SIGNATURE": llm.CodeInvalidRequest,
	} {
		got := ending(`"finish_reason":"` + reason + `"`)
		got.wantFailure(t, code, reason)
		equal(t, "usage after "+reason, got.Usage, &llm.Usage{InputTokens: 7})
	}
	ending(`"finish_reason":"error","error":{"code":429,"message":"slow"}`).wantFailure(t, llm.CodeRateLimit, "slow")
	chat.read(t, events(`{"object":"error","message":"no","code":400}`)).wantFailure(t, llm.CodeInvalidRequest)
	chat.read(t, events(`{"x_groq":{"error":"over capacity"}}`)).wantFailure(t, llm.CodeServer, "over capacity")
}

func TestUsageIsDisjoint(t *testing.T) {
	for _, c := range []struct {
		dialect
		events string
		want   [5]int // input, output, cache read, cache write, reasoning
	}{
		{chat, `{"usage":{"prompt_tokens":10,"completion_tokens":5.0,"total_tokens":15,"prompt_tokens_details":{"cached_tokens":4,"cache_write_tokens":1},"completion_tokens_details":{"reasoning_tokens":2}}}`, [5]int{5, 5, 4, 1, 2}},
		{chat, `{"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":35,"completion_tokens_details":{"reasoning_tokens":20}}}`, [5]int{10, 25, 0, 0, 20}},
		{chat, `{"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"completion_tokens_details":{"reasoning_tokens":6}}}`, [5]int{10, 5, 0, 0, 5}},
		{chat, `{"usage":{"prompt_tokens":7,"completion_tokens":8,"total_tokens":15,"prompt_tokens_details":{"cached_tokens":161}}}`, [5]int{7, 8, 161, 0, 0}},
		{chat, `{"usage":{"prompt_tokens":10,"completion_tokens":1,"total_tokens":15,"cache_read_input_tokens":4}}`, [5]int{10, 1, 4, 0, 0}},
		{chat, `{"x_groq":{"usage":{"prompt_tokens":3,"prompt_cache_hit_tokens":1}}}` + "\n" + `{"usage":{"prompt_tokens":0}}`, [5]int{2, 0, 1, 0, 0}},
		{chat, `{"choices":[{"usage":{"prompt_tokens":3,"completion_tokens":-1}}]}`, [5]int{3, 0, 0, 0, 0}},
		{responses, `{"type":"response.completed","response":{"usage":{"input_tokens":10,"output_tokens":5,"total_tokens":15,"input_tokens_details":{"cached_tokens":4},"output_tokens_details":{"reasoning_tokens":2}}}}`, [5]int{6, 5, 4, 0, 2}},
		{claude, `{"type":"message_start","message":{"usage":{"input_tokens":3,"cache_read_input_tokens":4,"cache_creation_input_tokens":2,"output_tokens":1}}}` + "\n" +
			`{"type":"message_delta","usage":{"input_tokens":0,"output_tokens":9,"output_tokens_details":{"thinking_tokens":5}}}`, [5]int{3, 9, 4, 2, 5}},
		{claude, `{"type":"message_start","message":{"usage":{"input_tokens":100,"cache_read_input_tokens":50}}}` + "\n" +
			`{"type":"message_delta","usage":{"input_tokens":3,"cache_read_input_tokens":0,"output_tokens":1,"iterations":[{"type":"compaction","cache_read_input_tokens":50,"input_tokens":100,"output_tokens":10},{"type":"message","input_tokens":3,"output_tokens":1}]}}`, [5]int{103, 11, 50, 0, 0}},
		{google, `{"usageMetadata":{"promptTokenCount":10,"toolUsePromptTokenCount":2,"cachedContentTokenCount":4,"candidatesTokenCount":3,"thoughtsTokenCount":2}}`, [5]int{8, 5, 4, 0, 2}},
	} {
		u := c.read(t, c.say("a")+events(strings.Split(c.events, "\n")...)+c.finish()).Usage
		equal(t, c.events, [5]int{u.InputTokens, u.OutputTokens, u.CacheReadTokens, u.CacheWriteTokens, u.ReasoningTokens}, c.want)
	}
	eachDialect(t, func(t *testing.T, d dialect) { equal(t, "unknown usage", d.read(t, d.say("a")+d.finish()).Usage, nil) })
}

func TestEventsOfTheWrongShape(t *testing.T) {
	for _, c := range []struct {
		dialect
		events []string
	}{
		{chat, []string{`{"choices":"x"}`, `{"choices":[{"delta":{"content":7}}]}`, `{"choices":[{"delta":{"reasoning_details":[7]}}]}`}},
		{responses, []string{
			`{"type":7}`, `{"type":"response.output_text.delta","delta":{}}`, `{"type":"response.output_item.added"}`,
			`{"type":"response.output_item.done","item":{"type":"message","content":7}}`, `{"type":"response.completed","response":{"output":[7]}}`,
		}},
		{claude, []string{
			`{"delta":7}`, `{"type":"message_start"}`, `{"type":"message_start","message":{"content":[7]}}`,
			`{"type":"content_block_start","content_block":{"type":"tool_use","name":7}}`, `{"type":"content_block_delta","index":5,"delta":{"type":"input_json_delta"}}`,
		}},
		{google, []string{
			`{"candidates":7}`, googleParts(`7`), googleParts(partialArgs(`{"jsonPath":"$..a"}`)), googleParts(partialArgs(`{"jsonPath":"$.a[9999999999]"}`)),
			googleParts(partialArgs(`{"jsonPath":"$` + strings.Repeat(".a", 500) + `"}`)),
		}},
	} {
		for _, event := range append(c.events, "{not JSON", "[1]") {
			c.read(t, c.say("a")+events(event)+c.finish()).wantFailure(t, llm.CodeMalformed)
		}
	}
}

// claudeBlock returns the events of one content block.
func claudeBlock(start string, deltas ...string) string {
	stream := events(`{"type":"content_block_start","index":0,"content_block":` + start + `}`)
	for _, delta := range deltas {
		stream += events(`{"type":"content_block_delta","index":0,"delta":` + delta + `}`)
	}
	return stream + events(`{"type":"content_block_stop","index":0}`)
}

func TestAnthropicBlocksGoBackInPlace(t *testing.T) {
	got, body := claude.roundTrip(t,
		claudeBlock(`{"type":"compaction","content":null}`, `{"type":"compaction_delta","content":"So ","n":1}`, `{"type":"compaction_delta","content":"far"}`)+
			claudeBlock(`{"type":"thinking","thinking":"","signature":""}`, `{"type":"thinking_delta","thinking":"hm"}`,
				`{"type":"signature_delta","signature":"S"}`, `{"type":"signature_delta","signature":"1"}`)+
			claudeBlock(`{"type":"redacted_thinking","data":"R"}`)+
			claudeBlock(`{"type":"server_tool_use","id":"s","input":{}}`, `{"type":"input_json_delta","partial_json":"{\"q\""}`, `{"type":"input_json_delta","partial_json":":1}"}`)+
			claudeBlock(`{"type":"web_search_tool_result","tool_use_id":"s","content":[]}`)+
			claudeBlock(`{"type":"text","text":"Cited"}`, `{"type":"citations_delta","citation":{"encrypted_index":"C"}}`)+claude.say("straggler")+
			claudeBlock(`{"type":"text","text":"\n\n"}`)+
			claudeBlock(`{"type":"server_tool_use","id":"code","input":{}}`, `{"type":"input_json_delta","partial_json":""}`)+
			claudeBlock(`{"type":"tool_use","id":"a","name":"f","input":{"x":1},"caller":{"type":"code_execution","tool_id":"code"}}`)+
			events(`{"type":"message_delta","delta":{"stop_reason":"tool_use","container":{"id":"box"}}}`))
	var kinds []llm.BlockType
	for _, b := range got.Content {
		kinds = append(kinds, b.Type)
	}
	equal(t, "blocks", kinds, []llm.BlockType{"native", "reasoning", "reasoning", "native", "native", "text", "text", "native", "tool-call"})
	equal(t, "citations", got.Content[5].Native, llm.Native{Dialect: llm.Anthropic, JSON: `{"citations":[{"encrypted_index":"C"}]}`})
	wantFields(t, body, `{"container":"box"}`)
	wantEchoed(t, body, "messages", `[{"role":"assistant","content":[
		{"type":"compaction","content":"So far","n":1},{"type":"thinking","thinking":"hm","signature":"S1"},{"type":"redacted_thinking","data":"R"},
		{"type":"server_tool_use","id":"s","input":{"q":1}},{"type":"web_search_tool_result","tool_use_id":"s","content":[]},
		{"type":"text","text":"Cited\n\n","citations":[{"encrypted_index":"C"}]},{"type":"server_tool_use","id":"code","input":{}},
		{"type":"tool_use","id":"a","name":"f","input":{"x":1},"caller":{"type":"code_execution","tool_id":"code"}}]}]`)
}

func TestAnthropicReplyThatIsCutOff(t *testing.T) {
	got, body := claude.roundTrip(t, claudeBlock(`{"type":"thinking","thinking":"hm","signature":"S"}`)+claude.callWith(`{"x`)+
		claudeBlock(`{"type":"server_tool_use","id":"s"}`, `{"type":"input_json_delta","partial_json":"{"}`)+
		events(`{"type":"message_delta","delta":{"stop_reason":"max_tokens"}}`))
	equal(t, "finish", got.Finish.Kind, llm.FinishMaxTokens)
	wantEchoed(t, body, "messages", `[{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"S"},{"type":"text","text":"(empty)"}]}]`)

	claude.read(t, claude.say("Sure")+events(`{"type":"message_delta","delta":{"stop_reason":"refusal","stop_details":{"explanation":"Not that."}}}`)).
		wantFailure(t, llm.CodeContentFilter, "Not that.")
}

func TestAnthropicImitators(t *testing.T) {
	unsigned := events(`{"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"hm"}}`)
	got, body := claude.roundTrip(t, unsigned+claude.say("ok")+claude.finish())
	equal(t, "content", got.Content, []llm.Block{thought("hm"), llm.Text("ok")})
	wantEchoed(t, body, "messages", `[{"role":"assistant","content":[{"type":"text","text":"ok"}]}]`)
	_, body = claude.roundTrip(t, unsigned+claude.callWith("")+claude.finish())
	contains(t, body, `{"type":"thinking","thinking":"hm","signature":""}`)

	wantCalls(t, claude.read(t, events(`{"type":"message_start","message":{"stop_reason":"tool_use","content":[{"type":"tool_use","id":"a","name":"f","input":{"x":1}}]}}`)),
		call("a", "f", `{"x":1}`))
}

func TestAnthropicThinksOnlyInAToolLoopThatItOpened(t *testing.T) {
	p := claude.answering(t, nowhere, claudeBlock(`{"type":"redacted_thinking","data":"R"}`)+claude.callWith("{}")+claude.finish())
	next := followUp(t, p.ask(t, hello))
	next.Options.ReasoningBudget = 2000
	next.Messages = append(next.Messages, assistant(call("later", "f", "")), llm.ToolResult("later"))
	p.ask(t, next)
	wantFields(t, p.last().body, `{"thinking":{"type":"enabled","budget_tokens":2000}}`)
	wantFields(t, claude.sendTo(t, nowhere+"/other", next).body, `{"thinking":null}`)
}

func doneItems(items ...string) (stream string) {
	for _, item := range items {
		stream += events(`{"type":"response.output_item.done","item":` + item + `}`)
	}
	return stream
}

func TestResponsesItemsGoBack(t *testing.T) {
	const (
		reasoning = `{"type":"reasoning","id":"rs","status":"completed","content":[],"summary":[{"type":"summary_text","text":"hm"}],"encrypted_content":"E"}`
		message   = `{"type":"message","id":"msg","phase":"commentary","content":[{"type":"output_text","text":"ok"}]}`
		function  = `{"type":"function_call","id":"fc","call_id":"a","name":"f","namespace":"n","arguments":"{}"}`
	)
	_, body := responses.roundTrip(t, doneItems(reasoning, message, function)+responses.finish())
	contains(t, body, `{"type":"reasoning","id":"rs",`) // Azure refuses reasoning with no id
	contains(t, body, `{"type":"function_call","id":"fc",`)

	// Once reasoning is left out, OpenAI refuses the ids of the items that followed it.
	_, body = responses.roundTrip(t, doneItems(`{"type":"reasoning","id":"rs","summary":[{"text":"hm"}]}`, message, function)+responses.finish())
	wantEchoed(t, body, "input", `[
		{"type":"message","role":"assistant","phase":"commentary","content":"ok"},
		{"type":"function_call","call_id":"a","name":"f","namespace":"n","arguments":"{}"}]`)

	// Beside a server tool's item, every item keeps its id.
	const search = `{"type":"web_search_call","id":"ws","content":7}`
	_, body = responses.roundTrip(t, doneItems(reasoning, search, message)+responses.finish())
	wantEchoed(t, body, "input", `[{"type":"reasoning","id":"rs","summary":[{"type":"summary_text","text":"hm"}],"encrypted_content":"E"},`+search+`,
		{"type":"message","id":"msg","role":"assistant","status":"completed","phase":"commentary","content":[{"type":"output_text","text":"ok","annotations":[]}]}]`)

	got, body := responses.roundTrip(t, events(`{"type":"response.output_item.added","item":{"type":"custom_tool_call","call_id":"a","name":"sh"}}`,
		`{"type":"response.custom_tool_call_input.delta","delta":"ls"}`)+doneItems(`{"type":"custom_tool_call","call_id":"a","name":"sh","input":"ls -l"}`)+responses.finish())
	wantCalls(t, got, call("a", "sh", "ls -l"))
	contains(t, body, `{"type":"custom_tool_call","call_id":"a","name":"sh","input":"ls -l"},{"type":"custom_tool_call_output"`)
}

func TestResponsesCallThatTheServerRunsItself(t *testing.T) {
	const search = `{"type":"custom_tool_call","call_id":"xs_call-1","name":"x_keyword_search","input":"{}"}`
	got, body := responses.roundTrip(t, events(`{"type":"response.output_item.added","item":`+search+`}`,
		`{"type":"response.custom_tool_call_input.delta","delta":"{}"}`)+doneItems(search)+responses.say("Found.")+responses.finish())
	got.wantText(t, "Found.")
	contains(t, body, search)
}

func TestResponsesItemThatIsNeverDoneKeepsItsType(t *testing.T) {
	_, body := responses.roundTrip(t, events(`{"type":"response.output_item.added","item":{"type":"custom_tool_call","call_id":"a","name":"sh","input":"ls"}}`)+responses.finish())
	contains(t, body, `{"type":"custom_tool_call","call_id":"a","name":"sh","input":"ls"}`)
}

func TestResponsesEventsThatLeaveThingsOut(t *testing.T) {
	got, body := responses.roundTrip(t, events(
		`{"type":"response.reasoning_summary_text.delta","output_index":0,"item_id":"1","delta":"h"}`,
		`{"type":"response.reasoning_text.delta","output_index":0,"item_id":"2","delta":"m"}`,
		`{"type":"response.output_item.done","output_index":0,"item":{"type":"reasoning"}}`,
		`{"type":"response.output_item.added","item":{"type":"function_call","id":"x","call_id":"a","name":"f"}}`,
		`{"type":"response.output_item.added","item":{"type":"function_call","id":"y","call_id":"b","name":"f"}}`,
		`{"type":"response.function_call_arguments.done","item_id":"x","arguments":"[1]"}`,
		`{"type":"response.completed","response":{"output":[{"type":"reasoning","encrypted_content":"LATE"},{"type":"reasoning"},`+
			`{"type":"function_call","call_id":"a","name":"f"},{"type":"function_call","call_id":"b","name":"f","arguments":"[2]"},`+
			`{"type":"function_call","call_id":"c","name":"f","arguments":"[3]"},{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}}`))
	equal(t, "content", got.Content, []llm.Block{thought("hm"), call("a", "f", "[1]"), call("b", "f", "[2]"), call("c", "f", "[3]"), {Type: llm.BlockText, Text: "no", Refusal: true}})
	contains(t, body, `{"type":"reasoning","encrypted_content":"LATE","summary":[]}`)

	incomplete := func(details string) result {
		return responses.read(t, responses.say("a")+events(`{"type":"response.incomplete","response":{"incomplete_details":`+details+`}}`))
	}
	equal(t, "finish", incomplete("null").Finish.Kind, llm.FinishMaxTokens)
	incomplete(`{"reason":"content_filter"}`).wantFailure(t, llm.CodeContentFilter)
	incomplete(`{"reason":"something new"}`).wantFailure(t, llm.CodeServer, "something new")
	responses.read(t, events(`{"type":"error","code":"rate_limit_exceeded","message":"slow"}`)).wantFailure(t, llm.CodeRateLimit, "slow")
}

func googleParts(parts string) string {
	return `{"candidates":[{"content":{"parts":[` + parts + `]}}]}`
}

func partialArgs(args string) string {
	return `{"functionCall":{"partialArgs":[` + args + `],"willContinue":true}}`
}

func TestGeminiPartsGoBackInPlace(t *testing.T) {
	const code = `{"executableCode":{"code":"1"},"thoughtSignature":"S3"}`
	got, body := google.roundTrip(t, events(
		googleParts(`{"text":"hm","thought":true},{"text":"a","thoughtSignature":"S1"},{"text":"b"},{"text":"c","thoughtSignature":"S2"}`),
		`{"candidates":[{"index":1,"content":{"parts":[{"text":"other"}]}},{"finishReason":"FINISH_REASON_UNSPECIFIED"}]}`,
		google.stop, googleParts(code+`,{"functionCall":{"name":"f"},"thoughtSignature":"S4"},{"thoughtSignature":"S5"}`), google.stop))
	equal(t, "text", got.message().Text(), "abc")
	wantEchoed(t, body, "contents", `[{"role":"model","parts":[{"text":"ab","thoughtSignature":"S1"},{"text":"c","thoughtSignature":"S2"},`+code+`,
		{"functionCall":{"name":"f","args":{}},"thoughtSignature":"S4"},{"text":"","thoughtSignature":"S5"}]}]`)
}

func TestGeminiStreamedArguments(t *testing.T) {
	got := google.read(t, events(
		googleParts(`{"functionCall":{"name":"f","willContinue":true}}`),
		googleParts(partialArgs(`{"jsonPath":"$.z[0].s","stringValue":"\ud83e"},{"jsonPath":"$.z[0].s","stringValue":"\udd8a"},{"jsonPath":"$.z[1]","numberValue":0}`)),
		googleParts(partialArgs(`{"jsonPath":"$['a.\\'b']","boolValue":false},{"jsonPath":"$[\"n\"]","nullValue":"NULL_VALUE"}`)),
		googleParts(`{"functionCall":{}},{"functionCall":{"name":"g","willContinue":true}}`),
		googleParts(partialArgs(`{"jsonPath":"$.s","stringValue":""}`)), google.stop))
	wantCalls(t, got, call("?", "f", `{"z":[{"s":"🦊"},0],"a.'b":false,"n":null}`), call("?", "g", `{"s":""}`))
}

func TestGeminiEndings(t *testing.T) {
	google.read(t, events(`{"promptFeedback":{"blockReason":"OTHER"}}`)).wantFailure(t, llm.CodeContentFilter)
	for reason, code := range map[string]llm.Code{"SAFETY": llm.CodeContentFilter, "OTHER": llm.CodeServer, "MALFORMED_FUNCTION_CALL": llm.CodeMalformed} {
		google.read(t, google.say("a")+events(`{"candidates":[{"finishReason":"`+reason+`","finishMessage":"why"}]}`)).wantFailure(t, code, reason, "why")
	}
}

func TestStateOfAnEditedOrDamagedMessageIsLeftOut(t *testing.T) {
	p := claude.answering(t, nowhere, claudeBlock(`{"type":"thinking","thinking":"hm","signature":"S1GN"}`)+claude.say("ok")+claude.finish())
	edited, damaged := followUp(t, p.ask(t, hello)), followUp(t, p.ask(t, hello))
	edited.Messages[1].Content = edited.Messages[1].Content[1:]
	damaged.Messages[1].Source.ReplayState.Blocks[0] = json.RawMessage(`{"own":"S1GN`)
	for _, req := range []llm.Request{edited, damaged} {
		p.ask(t, req)
		wantEchoed(t, p.last().body, "messages", `[{"role":"assistant","content":[{"type":"text","text":"ok"}]}]`)
	}
}
