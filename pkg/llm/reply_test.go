package llm_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

// written is a reply as a client gets it, in each of the three ways.
type written struct{ live, whole, body string }

// writeFor takes an attempt's chunks through the log's JSON to a client.
func (r result) writeFor(t testing.TB, c codec.Codec, h codec.Head) written {
	t.Helper()
	text, err := json.Marshal(r.chunks)
	if err != nil {
		t.Fatal(err)
	}
	chunks := parse[[]llm.Chunk](t, text)
	reply := fold(chunks...).Reply()
	answer := codec.Answer{Content: reply.Content, Finish: reply.Finish.Kind, Usage: reply.Usage, State: reply.ReplayState}
	if reply.Response != nil {
		answer.Response = *reply.Response
	}
	live := c.NewStream(h)
	return written{string(live.AppendEnd(live.Append(nil, chunks), answer)), string(c.NewStream(h).AppendWhole(nil, answer)), string(c.Reply(h, answer))}
}

func (w written) each(check func(text string)) {
	for _, text := range []string{w.live, w.whole, w.body} {
		check(text)
	}
}

// wantValid requires every event, and the body, to be one JSON value.
func (w written) wantValid(t testing.TB) {
	t.Helper()
	parse[any](t, []byte(w.body))
	for line := range strings.Lines(w.live + w.whole) {
		if data, ok := strings.CutPrefix(line, "data: "); ok && data != "[DONE]\n" {
			parse[any](t, []byte(data))
		} else if !ok && line != "\n" && !strings.HasPrefix(line, "event: ") {
			t.Errorf("a stream has the line %q", line)
		}
	}
}

func TestChatReplyKeepsWhatIsNative(t *testing.T) {
	choice := func(members string) string {
		return `{"id":"c1","model":"m-2099","provider":"P","sources":["u"],"obfuscation":"PAD","choices":[{"index":0,"filter":{"ok":true},` + members + `}]}`
	}
	got := chat.read(t, events(
		choice(`"delta":{"reasoning":"hm","reasoning_details":[{"type":"reasoning.encrypted","data":"PRIVATE"}]}`),
		choice(`"delta":{"content":"a","annotations":[1]},"message":{"content":"COPY"}`), choice(`"delta":{"annotations":[1],"images":[{"type":"image_url"},7]}`),
		choice(`"delta":{"tool_calls":[{"index":0,"id":"a","type":"function","note":"N","function":{"name":"f","arguments":"{}"},"extra_content":{"s":"SIGNED"}}]}`),
		choice(`"delta":{"tool_calls":[{"index":1,"id":"b","type":"custom","custom":{"name":"sh","input":"ls"}}]},"finish_reason":"eos"`),
		`{"provider":null,"cost":0.5,"usage":{"prompt_tokens":7,"credits":2}}`, "[DONE]"))
	own := got.writeFor(t, chatCodec, head)
	own.wantValid(t)
	own.each(func(text string) {
		contains(t, text, `"id":"c1"`, `"model":"m-2099"`, `"provider":"P"`, `"sources":["u"]`, `"cost":0.5`, `"credits":2`, `"reasoning":"hm"`, "PRIVATE", "SIGNED",
			`"images":[{"type":"image_url"}]`, `"note":"N"`, `"type":"custom"`, `"input":"ls"`, `"finish_reason":"eos"`)
		equal(t, "filters, padding and copies", [3]int{strings.Count(text, `"filter"`), strings.Count(text, "PAD"), strings.Count(text, "COPY")}, [3]int{1, 0, 0})
	})
	contains(t, own.body, `"annotations":[1,1]`)

	elsewhere := head
	elsewhere.Elsewhere = true
	for c, h := range map[codec.Codec]codec.Head{chatCodec: elsewhere, claudeCodec: head} {
		other := got.writeFor(t, c, h)
		other.wantValid(t)
		other.each(func(text string) {
			equal(t, "private state is shown", strings.Contains(text, "PRIVATE") || strings.Contains(text, "SIGNED"), false)
			equal(t, "what is native is shown", strings.Contains(text, "annotations"), c == chatCodec)
		})
	}
}

func TestAnthropicReplyKeepsWhatIsNative(t *testing.T) {
	got := claude.read(t, events(`{"type":"message_start","message":{"id":"msg_1","model":"first","usage":{"input_tokens":7}}}`, `{"type":"bad\nname"}`, `{"type":"weather"}`)+
		claudeBlock(`{"type":"redacted_thinking","data":"PRIVATE"}`)+claudeBlock(`{"type":"server_tool_use","input":{"q":1}}`)+
		claudeBlock(`{"type":"fallback","to":{"model":"second"}}`)+
		claudeBlock(`{"type":"note"}`, `{"type":"note_delta","words":"`+testKey[:8]+`"}`)+
		claudeBlock(`{"type":"text"}`, `{"type":"citations_delta","citation":{"n":1}}`, `{"type":"text_delta","text":"a"}`)+
		events(`{"type":"message_delta","delta":{"stop_reason":"stop_sequence","stop_sequence":"END"}}`))
	equal(t, "response", [3]string{got.Response.Model, got.Response.StopReason, got.Response.StopSequence}, [3]string{"second", "stop_sequence", "END"})
	own := got.writeFor(t, claudeCodec, head)
	own.wantValid(t)
	own.each(func(text string) {
		contains(t, text, `"id":"msg_1"`, `"words":"`+testKey[:8], `{"n":1}`, `"stop_sequence":"END"`)
	})
	contains(t, own.live, "event: weather\n", `{"type":"redacted_thinking","data":"PRIVATE"}`)
	contains(t, own.whole, `"input":{}`, `"partial_json":"{\"q\":1}"`)
	got.writeFor(t, claudeCodec, codec.Head{Elsewhere: true}).each(func(text string) { contains(t, text, `"data":"llmbus.anthropic:`) })
	other := got.writeFor(t, chatCodec, head)
	other.wantValid(t)
	other.each(func(text string) { equal(t, "a native block is shown", strings.Contains(text, "note"), false) })
	claude.read(t, claude.say("a")+events(`{"type":"message_delta","usage":7}`)).wantFailure(t, llm.CodeMalformed)
}

func TestAnthropicClientCarriesAnotherDialectsState(t *testing.T) {
	p := responses.answering(t, nowhere, doneItems(`{"type":"reasoning","encrypted_content":"ENCRYPTED"}`)+responses.callWith("{}")+responses.finish())
	content := parse[struct{ Content json.RawMessage }](t, []byte(p.ask(t, hello).writeFor(t, claudeCodec, head).body)).Content
	next := func(blocks string) string {
		return `{"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":` + blocks + `},{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1"}]}]}`
	}
	_, got := relay(t, claudeCodec, p, next(string(content)), nil)
	contains(t, got.body, `"encrypted_content":"ENCRYPTED"`)
	for _, to := range dialects {
		_, got = relay(t, claudeCodec, to.answering(t, nowhere+"/other", ""), `{"model":"m",`+next(string(content))[1:], nil)
		equal(t, "reaches another "+string(to.name), strings.Contains(got.body, "ENCRYPTED") || strings.Contains(got.body, "llmbus."), false)
	}

	// Of two issuers in one message the first counts. A placeholder and a damaged token stand for none.
	var blocks []string
	for _, signature := range []string{"llmbus", "llmbus.x.!", "REAL", codec.Wrap("other:1", []byte(`{"signature":"OTHER"}`))} {
		blocks = append(blocks, fmt.Sprintf(`{"type":"thinking","thinking":"hm","signature":%q}`, signature))
	}
	_, got = relay(t, claudeCodec, claude.answering(t, nowhere, ""), next("["+strings.Join(blocks, ",")+`,{"type":"tool_use","id":"c1","name":"f"}]`), nil)
	contains(t, got.body, `"content":[{"type":"thinking","thinking":"hm","signature":"REAL"},{"type":"tool_use"`)
}

func TestResponsesAndGeminiSayWhatTheyCite(t *testing.T) {
	got := responses.read(t, events(`{"type":"response.created","response":{"id":"r1","model":"m-2099"}}`, `{"type":"response.refusal.delta","delta":"no"}`)+
		doneItems(`{"type":"message","content":[{"refusal":"no","annotations":[{"url":"u"}]}]}`)+
		events(`{"type":"response.completed","response":{"status":"completed","usage":{"input_tokens":7,"cost":1}}}`))
	equal(t, "content", got.Content, []llm.Block{{Type: llm.BlockText, Text: "no", Refusal: true, Native: native(responses, `{"annotations":[{"url":"u"}]}`)}})
	equal(t, "response", *got.Response, llm.Response{ID: "r1", Model: "m-2099", StopReason: "completed", Usage: native(responses, `{"input_tokens":7,"cost":1}`)})
	got.writeFor(t, chatCodec, head).each(func(text string) { contains(t, text, `"refusal":"no"`, `"model":"m-2099"`) })

	got = google.read(t, google.say("a")+events(`{"responseId":"r1","modelVersion":"m-2099","usageMetadata":{"promptTokenCount":7},`+
		`"candidates":[{"finishReason":"STOP","groundingMetadata":{"q":1}}]}`))
	equal(t, "response", *got.Response, llm.Response{
		ID: "r1", Model: "m-2099", StopReason: "STOP", Usage: native(google, `{"promptTokenCount":7}`), Native: native(google, `{"groundingMetadata":{"q":1}}`),
	})
}

func TestAnotherDialectsDeltaIsPassedOver(t *testing.T) {
	foreign := llm.Chunk{Type: llm.ChunkNativeDelta, Native: new(native(google, `{"foreign":1}`))}
	chunks := []llm.Chunk{foreign, {Type: llm.ChunkTextDelta, Text: "said"}, foreign}
	for _, c := range codecs {
		if got := string(c.NewStream(head).Append(nil, chunks)); !strings.Contains(got, "said") || strings.Contains(got, "foreign") {
			t.Errorf("%s wrote %s", c.Name(), got)
		}
	}
}

func TestFormat1StateStillGoesBack(t *testing.T) {
	p := claude.answering(t, nowhere, "")
	reply := assistant(llm.Text("so"))
	reply.Source.ReplayState = &llm.ReplayState{Issuer: p.Issuer(), Blocks: []json.RawMessage{
		json.RawMessage(`{"before":[{"type":"server_tool_use","id":"s"}],"own":{"citations":[{"n":1}]}}`),
	}}
	p.ask(t, history(hello.Messages[0], reply, hello.Messages[0]))
	wantEchoed(t, p.last().body, "messages", `[{"role":"assistant","content":[{"type":"server_tool_use","id":"s"},{"type":"text","text":"so","citations":[{"n":1}]}]}]`)
}

func TestFurtherChoicesReachOnlyAnOpenAIClient(t *testing.T) {
	choice := func(index int, members string) string {
		return fmt.Sprintf(`{"choices":[{%s,"index":%d}]}`, members, index)
	}
	got := chat.read(t, events(
		choice(0, `"delta":{"content":"first"},"finish_reason":"stop"`),
		choice(1, `"delta":{"content":"key `+testKey[:9]+`"},"logprobs":{"content":[1]}`), choice(1, `"delta":{"content":"`+testKey[9:]+`"},"finish_reason":"length"`),
		choice(2, `"delta":{"tool_calls":[{"id":"a","function":{"name":"f","arguments":"{}"}}]},"finish_reason":"tool_calls"`),
		choice(3, `"finish_reason":"content_filter"`), "[DONE]"))
	got.wantText(t, "first")
	own := got.writeFor(t, chatCodec, head)
	own.wantValid(t)
	own.each(func(text string) {
		contains(t, text, `"content":"key [redacted]"`, `"finish_reason":"length"`, `"name":"f"`, `"index":3`, `"finish_reason":"content_filter"`)
		equal(t, "log probabilities", strings.Count(text, `{"content":[1]}`), 1)
	})
	contains(t, own.live, `"tool_calls":[{"index":0,"id":"a"`)
	got.writeFor(t, claudeCodec, head).each(func(text string) { equal(t, "shown", strings.Contains(text, "redacted"), false) })
	chat.read(t, events(choice(1000, `"delta":{}`))).wantFailure(t, llm.CodeMalformed, "index 1000")
}

func TestACodecCarriesStateIfItsClientsAreGivenAnothersState(t *testing.T) {
	got := google.read(t, events(googleParts(`{"text":"hm","thought":true,"thoughtSignature":"S"}`))+google.finish())
	for _, c := range codecs {
		equal(t, string(c.Name()), strings.Contains(got.writeFor(t, c, head).body, "llmbus.gemini:"), c.CarriesState())
	}
}
