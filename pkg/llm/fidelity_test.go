package llm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestOfRepeatedMembersTheLastCounts(t *testing.T) {
	var crowd strings.Builder
	for i := range 40 {
		fmt.Fprintf(&crowd, `"f%d":1,`, i)
	}
	for d, from := range map[*dialect]codec.Codec{&chat: chatCodec, &claude: claudeCodec} {
		for _, others := range []string{"", crowd.String()} {
			body := plus(others + `"list":[1],"list":[2],"object":{"a":1},"object":{"b":2},"top_p":0.5,"top_p":null,"api_base":"u","api_base":null`)
			_, got := relay(t, from, d.answering(t, nowhere, ""), body, nil)
			contains(t, got.body, `"list":[2],"object":{"b":2}`)
			wantFields(t, got.body, `{"top_p":null,"api_base":null}`)
		}
	}
}

// Jackson's pretty printer, for one, writes [ ] and { }.
func TestEmptyValuesMayHoldWhiteSpace(t *testing.T) {
	const body = `{"functions":[ ],"extra_headers":{ },"messages":[{"role":"user","content":[ ]}]}`
	_, spaced := relay(t, chatCodec, chat.answering(t, nowhere, ""), body, nil)
	_, compact := relay(t, chatCodec, chat.answering(t, nowhere, ""), strings.ReplaceAll(body, " ", ""), nil)
	equal(t, "body", spaced.body, compact.body)
}

// LM Studio and llama.cpp take -1 for no limit.
func TestNoLimitOnTokensArrivesAsSent(t *testing.T) {
	_, got := relay(t, chatCodec, chat.answering(t, nowhere, ""), plus(`"max_tokens":-1`), nil)
	wantFields(t, got.body, `{"max_tokens":-1}`)
	prepared, _ := relay(t, chatCodec, google.answering(t, nowhere, ""), plus(`"model":"m","max_tokens":-1`), nil)
	equal(t, "changes", changesOf(prepared), []string{"dropped options.extra.max_tokens"})
}

func TestAnUnknownFormatIsNotTakenForJSON(t *testing.T) {
	const format = `{"type":"grammar","rules":"r"}`
	for field, fields := range map[string]string{"output_config.format": `"output_config":{"format":` + format + "}", "output_format": `"output_format":` + format} {
		_, got := relay(t, claudeCodec, claude.answering(t, nowhere, ""), plus(fields), nil)
		wantFields(t, got.body, "{"+fields+"}")
		prepared, got := relay(t, claudeCodec, chat.answering(t, nowhere, ""), plus(fields), nil)
		if prepared.Failure == nil || prepared.Failure.Unsupported != field {
			t.Errorf("%s: %v, and the provider got %s", field, prepared.Failure, got.body)
		}
	}
}

func TestToolSearchIsDroppedWhereEveryToolIsSent(t *testing.T) {
	const tools = `"model":"m","tools":[{"type":"tool_search_tool_regex_20251119","name":"search"},{"name":"f","input_schema":{"type":"object"},"defer_loading":true}]`
	eachDialect(t, func(t *testing.T, d dialect) {
		prepared, got := relay(t, claudeCodec, d.answering(t, nowhere, ""), plus(tools), nil)
		contains(t, got.body, `"name":"f"`)
		equal(t, "sent", strings.Contains(got.body, "search"), d.name == llm.Anthropic)
		equal(t, "recorded", slices.Contains(changesOf(prepared), "dropped tools"), d.name != llm.Anthropic)
		prepared, _ = relay(t, claudeCodec, d.answering(t, nowhere, ""), plus(tools+`,"tool_choice":{"type":"tool","name":"search"}`), nil)
		equal(t, "a forced search is refused", prepared.Failure != nil, d.name != llm.Anthropic)
	})
}

func TestCredentialsOfOtherGatewaysAreRefused(t *testing.T) {
	for _, fields := range []string{
		`"api-key":"k"`, `"X-Api-Key":"k"`, `"accessToken":"k"`, `"aws_secret_access_key":"k"`, `"aws_session_token":"k"`, `"azure_ad_token":"k"`,
		`"vertex_credentials":"{}"`, `"vertex_credentials":{"private_key":"k"}`,
		`"tools":[{"type":"shell","environment":{"network_policy":{"domain_secrets":[{"name":"N","value":"k"}]}}}]`,
	} {
		_, err := chatCodec.Parse([]byte(plus(fields)), nil)
		contains(t, fields+fmt.Sprint(err), "no credential")
	}
}

func TestAChoiceThatBreaksOffIsNoAnswer(t *testing.T) {
	stream := events(`{"choices":[{"index":1,"delta":{"content":"half"}}]}`, `{"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}`)
	chat.read(t, stream).wantFailure(t, llm.CodeTransport)
	chat.read(t, stream+events("[DONE]")).wantText(t, "a")
	chat.read(t, stream+events(`{"choices":[{"index":1,"finish_reason":"stop"}]}`)).wantText(t, "a")
}

func TestUnknownMembersOfACalledFunctionReachTheClient(t *testing.T) {
	got := chat.read(t, chatDeltas(`{"tool_calls":[{"id":"a","outer":1,"function":{"name":"f","arguments":"{}","inner":2}}]}`)+chat.finish())
	reply := chatCodec.Reply(codec.Head{}, codec.Answer{Content: got.Content, Finish: got.Finish.Kind})
	contains(t, string(reply), `"function":{"name":"f","arguments":"{}","inner":2},"outer":1`)
}

func TestEchoedKeyIsLeftOutOfLogProbabilities(t *testing.T) {
	logged := func(tokens ...string) string {
		var stream string
		for _, token := range tokens {
			stream += events(fmt.Sprintf(`{"choices":[{"delta":{"content":%q},"logprobs":{"content":[{"token":%[1]q,"bytes":[%d]}]}}]}`, token, len(token)))
		}
		got := chat.read(t, stream+chat.finish())
		contains(t, got.comparable(), `"token":"before "`)
		return got.comparable()
	}
	head, tail := testKey[:9], testKey[9:]
	for _, chunks := range []string{logged("before ", head, tail, " after"), logged("before ", testKey, " after")} {
		if strings.Contains(chunks, head) || strings.Contains(chunks, tail) || strings.Contains(chunks, fmt.Sprintf("[%d]", len(testKey))) {
			t.Errorf("the key is in %s", chunks)
		}
		contains(t, chunks, `"token":" after"`)
	}
	contains(t, logged("before ", head, " after"), `{"token":"`+head+`","bytes":[9]},{"token":" after"`)
	contains(t, logged("before ", head), `{"token":"`+head+`"`)

	item := `{"type":"message","id":"m","content":[{"type":"output_text","text":"` + testKey + `","logprobs":[{"token":"` + head + `"},{"token":"` + tail + `"}]}]}`
	got := responses.read(t, doneItems(item)+responses.finish())
	got.wantText(t, "[redacted]")
	equal(t, "the key is in a Responses item", strings.Contains(got.comparable(), tail), false)
}

func TestSecretInsideAHeaderIsMaskedInAReply(t *testing.T) {
	serve(t, chat, streamOf(chat.say("cookie-value-1 customer-support")+chat.finish()), func(e *llm.Endpoint) {
		e.Headers = map[string]string{"Cookie": "id=cookie-value-1;a=b", "X-Team": "customer-support"}
		e.Secrets = []string{"cookie-value-1", "customer-support"}
	}).ask(t, hello).wantText(t, "[redacted] customer-support")
}

func TestAnMCPTokenGoesOnlyWithItsServersURL(t *testing.T) {
	const token = "mcp-token-0123"
	for d, fields := range map[*dialect]*strings.Replacer{
		&claude:    strings.NewReplacer("LIST", "mcp_servers", "ADDRESS", "url", "UPPER", "URL", "TOKEN", "authorization_token"),
		&responses: strings.NewReplacer("LIST", "tools", "ADDRESS", "server_url", "UPPER", "SERVER_URL", "TOKEN", "authorization"),
	} {
		p := serve(t, *d, streamOf(d.say(token[:6], token[6:])+d.finish()), func(e *llm.Endpoint) { e.MCPTokens = map[string]string{"https://mcp.test/a": token} })
		const others = `{"ADDRESS":"https://mcp.test/a/b"},{"ADDRESS":"https://mcp.test/a","ADDRESS":"https://other.test"}`
		req := with(extra(*d, fields.Replace(`{"LIST":[{"ADDRESS":"https://other.test","ADDRESS":"https://mcp.test/a","UPPER":"https://other.test"},`+others+"]}")))
		p.ask(t, req).wantText(t, "[redacted]")
		contains(t, p.last().body, fields.Replace(`[{"ADDRESS":"https://mcp.test/a","TOKEN":"`+token+`"},`+others+"]"))
		contains(t, strings.Join(changesOf(p.Prepare(req)), ", "), fields.Replace("added LIST.TOKEN"))
		if _, got := p.prepareAndAsk(t, hello); strings.Contains(got.body, token) || strings.Contains(got.body, fields.Replace("LIST")) {
			t.Errorf("with no server: %s", got.body)
		}
	}
}

func TestAnEventThatRepeatsAChoiceMeetsTheLimit(t *testing.T) {
	event := `{"pad":"` + strings.Repeat("x", 1<<20) + `","choices":[` + strings.Repeat(`{"index":1},`, 100) + `{"index":1}]}`
	chat.read(t, events(event)).wantFailure(t, llm.CodeMalformed, "over the limit")
}
