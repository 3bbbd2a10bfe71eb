package llm_test

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

var lookup = llm.Tool{Name: "f", Description: "Looks <up>.", Parameters: json.RawMessage(`{"type":"object","properties":{"z":{},"a":{}}}`)}

func with(o llm.Options, tools ...llm.Tool) llm.Request {
	req := hello
	req.Options, req.Tools = o, tools
	return req
}

func on(model string, req llm.Request) llm.Request {
	req.Model = model
	return req
}

func history(messages ...llm.Message) llm.Request { return llm.Request{Model: "m", Messages: messages} }

func system(text string) llm.Message {
	return llm.Message{Role: llm.RoleSystem, Content: []llm.Block{llm.Text(text)}}
}

func cached(b llm.Block, mark llm.CacheMark) llm.Block {
	b.Cache = mark
	return b
}

func extra(d dialect, object string) llm.Options {
	return llm.Options{Extra: map[llm.Dialect]json.RawMessage{d.name: json.RawMessage(object)}}
}

// wantFields compares the fields that want names. A null stands for a field that is absent.
func wantFields(t *testing.T, body, want string) {
	t.Helper()
	got := parse[loose](t, []byte(body))
	for name, value := range parse[loose](t, []byte(want)) {
		equal(t, name, got[name], value)
	}
}

// everything uses each feature that all four dialects can express.
var everything = llm.Request{
	Model: "m", System: "Be brief.",
	Messages: []llm.Message{
		llm.User(llm.Text("Look:"), llm.Image("image/png", []byte("png")), llm.Block{Type: llm.BlockImage, URL: "https://i.test/a.WEBP?v=1", Detail: "low"}),
		llm.User(cached(llm.Text("Well?"), llm.Cache1h)),
		assistant(thought("another model's"), llm.Text("Checking."), call("a", "f", `{"q":1}`), call("b", "f", "{oops")),
		llm.ToolError("b", "bad arguments"),
		system("Hurry."),
		llm.ToolResult("a", llm.Text("found"), cached(llm.Block{Type: llm.BlockImage, URL: "data:image/gif;base64,Z2lm"}, llm.Cache5m)),
	},
	Tools: []llm.Tool{lookup, {Name: "g", Strict: true, Cache: llm.Cache5m}},
	Options: llm.Options{
		MaxTokens: 5000, Temperature: new(0.0), TopP: new(0.5), CacheSystem: llm.Cache5m, ReasoningEffort: "low",
		ToolChoice: &llm.ToolChoice{Mode: llm.ToolRequired, Name: "f"}, Format: &llm.Format{Schema: json.RawMessage(`{"type":"object"}`), Strict: true},
	},
}

const (
	lookupSchema = `{"type":"object","properties":{"z":{},"a":{}}}`
	emptySchema  = `{"type":"object","properties":{}}`
)

var everythingEncoded = map[llm.Dialect]string{
	llm.OpenAIChat: `{"model":"m","stream":true,"stream_options":{"include_usage":true},"messages":[
		{"role":"system","content":"Be brief."},
		{"role":"user","content":[{"type":"text","text":"Look:"},{"type":"image_url","image_url":{"url":"data:image/png;base64,cG5n"}},
			{"type":"image_url","image_url":{"url":"https://i.test/a.WEBP?v=1","detail":"low"}}]},
		{"role":"user","content":"Well?"},
		{"role":"assistant","content":"Checking.","tool_calls":[{"id":"a","type":"function","function":{"name":"f","arguments":"{\"q\":1}"}},
			{"id":"b","type":"function","function":{"name":"f","arguments":"{oops"}}]},
		{"role":"tool","tool_call_id":"a","content":"found"},
		{"role":"tool","tool_call_id":"b","content":"Error: bad arguments"},
		{"role":"user","content":[{"type":"text","text":"From the tool call f (a):"},{"type":"image_url","image_url":{"url":"data:image/gif;base64,Z2lm"}}]},
		{"role":"system","content":"Hurry."}],
		"tools":[{"type":"function","function":{"name":"f","description":"Looks <up>.","parameters":` + lookupSchema + `}},
			{"type":"function","function":{"name":"g","strict":true,"parameters":` + emptySchema + `}}],
		"tool_choice":{"type":"function","function":{"name":"f"}},"max_tokens":5000,"temperature":0,"top_p":0.5,"reasoning_effort":"low",
		"response_format":{"type":"json_schema","json_schema":{"name":"response","strict":true,"schema":{"type":"object"}}}}`,

	llm.OpenAIResponses: `{"model":"m","stream":true,"store":false,"include":["reasoning.encrypted_content"],"input":[
		{"type":"message","role":"system","content":"Be brief."},
		{"type":"message","role":"user","content":[{"type":"input_text","text":"Look:"},{"type":"input_image","image_url":"data:image/png;base64,cG5n","detail":"auto"},
			{"type":"input_image","image_url":"https://i.test/a.WEBP?v=1","detail":"low"}]},
		{"type":"message","role":"user","content":"Well?"},
		{"type":"message","role":"assistant","content":"Checking."},
		{"type":"function_call","call_id":"a","name":"f","arguments":"{\"q\":1}"},
		{"type":"function_call","call_id":"b","name":"f","arguments":"{oops"},
		{"type":"function_call_output","call_id":"a","output":[{"type":"input_text","text":"found"},
			{"type":"input_image","image_url":"data:image/gif;base64,Z2lm","detail":"auto"}]},
		{"type":"function_call_output","call_id":"b","output":"Error: bad arguments"},
		{"type":"message","role":"system","content":"Hurry."}],
		"tools":[{"type":"function","name":"f","description":"Looks <up>.","strict":false,"parameters":` + lookupSchema + `},
			{"type":"function","name":"g","strict":true,"parameters":` + emptySchema + `}],
		"tool_choice":{"type":"function","name":"f"},"max_output_tokens":5000,"temperature":0,"top_p":0.5,"reasoning":{"effort":"low","summary":"auto"},
		"text":{"format":{"type":"json_schema","name":"response","strict":true,"schema":{"type":"object"}}}}`,

	llm.Anthropic: `{"model":"m","stream":true,"system":[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}],"messages":[
		{"role":"user","content":[{"type":"text","text":"Look:"},{"type":"image","source":{"type":"base64","media_type":"image/png","data":"cG5n"}},
			{"type":"image","source":{"type":"url","url":"https://i.test/a.WEBP?v=1"}},
			{"type":"text","text":"Well?","cache_control":{"type":"ephemeral"}}]},
		{"role":"assistant","content":[{"type":"text","text":"Checking."},{"type":"tool_use","id":"a","name":"f","input":{"q":1}},
			{"type":"tool_use","id":"b","name":"f","input":{"INVALID_JSON":"{oops"}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","cache_control":{"type":"ephemeral"},"content":[{"type":"text","text":"found"},
				{"type":"image","source":{"type":"base64","media_type":"image/gif","data":"Z2lm"}}]},
			{"type":"tool_result","tool_use_id":"b","is_error":true,"content":[{"type":"text","text":"bad arguments"}]},
			{"type":"text","text":"<system>\nHurry.\n</system>"}]}],
		"tools":[{"name":"f","description":"Looks <up>.","input_schema":` + lookupSchema + `},
			{"name":"g","strict":true,"cache_control":{"type":"ephemeral"},"input_schema":` + emptySchema + `}],
		"tool_choice":{"type":"tool","name":"f"},"max_tokens":5000,"temperature":0,"top_p":0.5,
		"output_config":{"format":{"type":"json_schema","schema":{"type":"object"}}}}`,

	llm.Gemini: `{"systemInstruction":{"role":"user","parts":[{"text":"Be brief."}]},"contents":[
		{"role":"user","parts":[{"text":"Look:"},{"inlineData":{"mimeType":"image/png","data":"cG5n"}},
			{"fileData":{"mimeType":"image/webp","fileUri":"https://i.test/a.WEBP?v=1"}},{"text":"Well?"}]},
		{"role":"model","parts":[{"text":"Checking."},
			{"functionCall":{"id":"a","name":"f","args":{"q":1}},"thoughtSignature":"skip_thought_signature_validator"},
			{"functionCall":{"id":"b","name":"f","args":{"INVALID_JSON":"{oops"}}}]},
		{"role":"user","parts":[{"functionResponse":{"id":"a","name":"f","response":{"output":"found"}}},
			{"functionResponse":{"id":"b","name":"f","response":{"error":"bad arguments"}}}]},
		{"role":"user","parts":[{"text":"From the tool call f (a):"},{"inlineData":{"mimeType":"image/gif","data":"Z2lm"}},{"text":"<system>\nHurry.\n</system>"}]}],
		"tools":[{"functionDeclarations":[{"name":"f","description":"Looks <up>.","parametersJsonSchema":` + lookupSchema + `},
			{"name":"g","parametersJsonSchema":` + emptySchema + `}]}],
		"toolConfig":{"functionCallingConfig":{"mode":"ANY","allowedFunctionNames":["f"]}},
		"generationConfig":{"maxOutputTokens":5000,"temperature":0,"topP":0.5,"responseMimeType":"application/json",
			"responseJsonSchema":{"type":"object"},"thinkingConfig":{"includeThoughts":true,"thinkingLevel":"LOW"}}}`,
}

func TestEverythingInOneRequest(t *testing.T) {
	before, _ := json.Marshal(everything)
	eachDialect(t, func(t *testing.T, d dialect) {
		body := d.encode(t, everything)
		equal(t, "body", parse[any](t, []byte(body)), parse[any](t, []byte(everythingEncoded[d.name])))
		contains(t, body, lookupSchema) // models fill in properties in the order given
	})
	after, _ := json.Marshal(everything)
	equal(t, "the caller's request", string(after), string(before))
}

func TestOptions(t *testing.T) {
	mode := func(m llm.ToolMode) llm.Request {
		return with(llm.Options{ToolChoice: &llm.ToolChoice{Mode: m}}, lookup)
	}
	effort := func(e string) llm.Request { return with(llm.Options{ReasoningEffort: e}) }
	budget := func(n int) llm.Request { return with(llm.Options{ReasoningBudget: n}) }
	serial := with(llm.Options{ParallelToolCalls: new(false)}, lookup)
	toolless := with(llm.Options{ToolChoice: &llm.ToolChoice{Mode: llm.ToolAuto}, ParallelToolCalls: new(false)})
	stop, anyJSON, short := with(llm.Options{Stop: []string{"."}}), with(llm.Options{Format: &llm.Format{}}), with(llm.Options{MaxTokens: 9})
	for i, c := range []struct {
		dialect
		req  llm.Request
		want string
	}{
		{chat, mode(llm.ToolRequired), `{"tool_choice":"required"}`},
		{chat, serial, `{"parallel_tool_calls":false,"tool_choice":null}`},
		{chat, toolless, `{"parallel_tool_calls":null,"tool_choice":null}`},
		{chat, stop, `{"stop":["."]}`},
		{chat, anyJSON, `{"response_format":{"type":"json_object"}}`},
		{chat, budget(2048), `{"reasoning_effort":"low"}`},
		{chat, budget(8192), `{"reasoning_effort":"medium"}`},
		{chat, budget(8193), `{"reasoning_effort":"high"}`},
		{chat, on("gpt-5-mini", short), `{"max_completion_tokens":9,"max_tokens":null}`},
		{chat, on("gpt-35-turbo", short), `{"max_completion_tokens":null,"max_tokens":9}`},

		{responses, mode(llm.ToolNone), `{"tool_choice":"none"}`},
		{responses, serial, `{"parallel_tool_calls":false}`},
		{responses, anyJSON, `{"text":{"format":{"type":"json_object"}}}`},
		{responses, effort("none"), `{"reasoning":{"effort":"none"}}`},
		{responses, on("gpt-4.1", hello), `{"include":null,"reasoning":null}`},

		{claude, hello, `{"max_tokens":8192,"thinking":null,"output_config":null,"system":null}`},
		{claude, mode(llm.ToolAuto), `{"tool_choice":{"type":"auto"}}`},
		{claude, mode(llm.ToolNone), `{"tool_choice":{"type":"none"}}`},
		{claude, mode(llm.ToolRequired), `{"tool_choice":{"type":"any"}}`},
		{claude, serial, `{"tool_choice":{"type":"auto","disable_parallel_tool_use":true}}`},
		{claude, toolless, `{"tool_choice":null}`},
		{claude, stop, `{"stop_sequences":["."]}`},
		{claude, effort("none"), `{"thinking":{"type":"disabled"}}`},
		{claude, on("claude-sonnet-4-20250514", effort("medium")), `{"max_tokens":16384,"thinking":{"type":"enabled","budget_tokens":8192}}`},
		{claude, on("claude-haiku-4-5", budget(2000)), `{"thinking":{"type":"enabled","budget_tokens":2000}}`},
		{claude, with(llm.Options{ReasoningEffort: "high", MaxTokens: 4000}), `{"max_tokens":4000,"thinking":{"type":"enabled","budget_tokens":2000}}`},
		{claude, on("claude-opus-4-7", budget(9000)), `{"max_tokens":32000,"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"high"}}`},
		{claude, on("claude-sonnet-5", effort("minimal")), `{"output_config":{"effort":"low"}}`},
		{claude, with(llm.Options{}, llm.Tool{Name: "f", Parameters: json.RawMessage(`{"properties":{}}`)}), `{"tools":[{"name":"f","input_schema":` + emptySchema + `}]}`},

		{google, mode(llm.ToolAuto), `{"toolConfig":{"functionCallingConfig":{"mode":"AUTO"}}}`},
		{google, mode(llm.ToolNone), `{"toolConfig":{"functionCallingConfig":{"mode":"NONE"}}}`},
		{google, mode(llm.ToolRequired), `{"toolConfig":{"functionCallingConfig":{"mode":"ANY"}}}`},
		{google, with(llm.Options{}, llm.Tool{Name: "f", Strict: true}), `{"toolConfig":{"functionCallingConfig":{"mode":"VALIDATED"}}}`},
		{google, with(llm.Options{}, lookup), `{"toolConfig":null}`},
		{google, stop, `{"generationConfig":{"stopSequences":["."]}}`},
		{google, anyJSON, `{"generationConfig":{"responseMimeType":"application/json"}}`},
		{google, effort("none"), `{"generationConfig":{"thinkingConfig":{"thinkingBudget":0}}}`},
		{google, budget(128), `{"generationConfig":{"thinkingConfig":{"includeThoughts":true,"thinkingBudget":128}}}`},
		{google, on("models/gemini-2.5-flash", effort("max")), `{"generationConfig":{"thinkingConfig":{"includeThoughts":true,"thinkingBudget":24576}}}`},
	} {
		t.Run(fmt.Sprint(c.name, "/", i), func(t *testing.T) { wantFields(t, c.encode(t, c.req), c.want) })
	}
	contains(t, google.sendTo(t, nowhere, on("tunedModels/mine", hello)).URL.Path, "/v1beta/tunedModels/mine:")
}

func TestExtraIsMergedIn(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		req := with(extra(d, ` {"tools":[{"type":"server"}],"seed":12345678901234567890,"z":{"y":1},"b":2,"a":3}`), lookup)
		body := d.encode(t, req)
		contains(t, body, `"seed":12345678901234567890`, lookupSchema, `},{"type":"server"}]`)
		for range 5 {
			equal(t, "a retry's body", d.encode(t, req), body)
		}
		for _, other := range dialects {
			equal(t, "reaches "+string(other.name), strings.Contains(other.encode(t, req), "seed"), other.name == d.name)
		}
	})
	o := extra(google, `{"generationConfig":{"topK":3,"temperature":0.25,"topP":null}}`)
	o.Temperature, o.TopP, o.MaxTokens = new(0.5), new(1.0), 7
	wantFields(t, google.encode(t, with(o)), `{"generationConfig":{"topK":3,"temperature":0.25,"maxOutputTokens":7}}`)

	o = extra(claude, `{"tools":[{"name":"web_search"}]}`)
	o.ToolChoice = &llm.ToolChoice{Mode: llm.ToolRequired, Name: "web_search"}
	wantFields(t, claude.encode(t, with(o)), `{"tool_choice":{"type":"tool","name":"web_search"}}`)
}

func TestWhatCannotBeSentIsNamed(t *testing.T) {
	refused := func(d dialect, req llm.Request, field string) {
		t.Helper()
		p := d.answering(t, nowhere, "")
		p.ask(t, req).wantFailure(t, llm.CodeInvalidRequest, field)
		equal(t, "requests", p.count(), 0)
	}
	refused(responses, with(llm.Options{Stop: []string{"."}}), "options.stop")
	refused(claude, with(llm.Options{Format: &llm.Format{}}), "options.format")
	refused(google, history(llm.ToolResult("orphan")), "orphan")
	refused(google, on("../files?x", hello), "model")
	refused(google, with(extra(google, `{"contents":[]}`)), "contents")
	refused(responses, with(extra(responses, `{"input":"x"}`)), "input")
	refused(claude, with(extra(claude, `{"messages":[]}`)), "messages")
	refused(chat, with(extra(chat, `{"Stream":false}`)), "stream")

	choose := func(mode llm.ToolMode, name string) llm.Request {
		return with(llm.Options{ToolChoice: &llm.ToolChoice{Mode: mode, Name: name}}, lookup)
	}
	for field, req := range map[string]llm.Request{
		"messages":                       history(),
		"messages[1]: unknown role":      history(hello.Messages[0], llm.Message{Role: "tool"}),
		"user message has no content":    history(llm.User()),
		`a block of type "reasoning"`:    history(llm.User(thought("x"))),
		"a tool result cannot hold":      history(llm.ToolResult("a", call("b", "f", ""))),
		"an image needs":                 history(llm.User(llm.Block{Type: llm.BlockImage, Data: "x"})),
		"a tool call needs":              history(assistant(call("", "f", ""))),
		"toolCallId":                     history(llm.ToolResult("")),
		"cache mark":                     history(llm.User(cached(llm.Text("x"), "1d"))),
		"tools[0] has no name":           with(llm.Options{}, llm.Tool{}),
		"tools[0].parameters":            with(llm.Options{}, llm.Tool{Name: "f", Parameters: json.RawMessage("{")}),
		"tools[0].cache":                 with(llm.Options{}, llm.Tool{Name: "f", Cache: "1d"}),
		"options.toolChoice.mode":        choose("any", ""),
		"options.toolChoice.name":        choose(llm.ToolAuto, "f"),
		"options.toolChoice requires":    choose(llm.ToolRequired, "other"),
		"options.maxTokens":              with(llm.Options{MaxTokens: -1}),
		"options.reasoningBudget is":     with(llm.Options{ReasoningBudget: -1}),
		"options.reasoningBudget contra": with(llm.Options{ReasoningBudget: 1, ReasoningEffort: "none"}),
		"options.reasoningEffort":        with(llm.Options{ReasoningEffort: "hard"}),
		"options.temperature":            with(llm.Options{Temperature: new(math.NaN())}),
		"options.topP":                   with(llm.Options{TopP: new(math.Inf(1))}),
		"options.cacheSystem":            with(llm.Options{CacheSystem: "1d"}),
		"options.format.schema":          with(llm.Options{Format: &llm.Format{Schema: json.RawMessage("[]")}}),
		`options.extra names "openai"`:   with(extra(dialect{name: "openai"}, "{}")),
		"options.extra[gemini]":          with(extra(google, "1")),
	} {
		for _, d := range dialects {
			refused(d, req, field)
		}
	}
	for _, d := range dialects {
		refused(d, with(extra(d, `{"model":"dearer"}`)), "model")
	}
}

func TestAwkwardHistoryIsValidEverywhere(t *testing.T) {
	long := strings.Repeat("x", 80)
	req := history(
		llm.User(llm.Text("")),
		assistant(thought("only reasoning")),
		llm.User(llm.Text("a"), llm.Text(" "), llm.Block{Type: llm.BlockImage, URL: "https://i.test/a"}),
		assistant(llm.Text(""), call("functions.f:0", "f", ""), call(long, "f", "[1]"), call("twice", "f", "{}"), call("twice", "g", "{}")),
		llm.User(llm.Text("early")),
		llm.ToolResult("twice", llm.Text("from f")), llm.ToolResult(long), llm.ToolResult("twice", llm.Text("from g")), llm.ToolError("functions.f:0", ""),
		assistant(),
		assistant(call("functions.f:0", "f", " ")),
		llm.ToolError("functions.f:0", "error: again"),
	)
	eachDialect(t, func(t *testing.T, d dialect) {
		body := d.encode(t, req)
		d.checkHistory(t, body)
		equal(t, "a retry's body", d.encode(t, req), body)
		names := map[string]string{}
		for _, e := range d.outline(t, body) {
			if e.kind == "call" {
				names[e.id] = e.name
			} else if name, ok := strings.CutPrefix(e.text, "from "); ok {
				equal(t, "the call that a result answers", names[e.id], name)
			}
		}
		contains(t, body, "from f", "from g", "early", `"error: again"`)

		// A longer history begins with the same calls, so that a cached prefix holds.
		shorter := d.outline(t, d.encode(t, history(req.Messages[:9]...)))
		equal(t, "prefix", fmt.Sprint(d.outline(t, body)[:len(shorter)]), fmt.Sprint(shorter))
	})
	contains(t, google.encode(t, req), "image/jpeg")

	// A result answers the latest call with its id, not one that was left unanswered.
	unanswered := history(hello.Messages[0], assistant(call("0", "f", "")), hello.Messages[0], assistant(call("0", "g", "")), llm.ToolResult("0"))
	entries := outlineGemini(t, google.encode(t, unanswered))
	equal(t, "the call answered", entries[len(entries)-1].name, "g")
}

func TestChatVendors(t *testing.T) {
	const id = "call_0123456789012345678901234567890123456789"
	loop := history(llm.User(cached(llm.Text("hi"), llm.Cache5m)), assistant(call(id, "f", "")), llm.ToolResult(id), llm.User(llm.Text("and?")))
	loop.Options = llm.Options{MaxTokens: 9, ReasoningBudget: 2000}
	body := func(host string) string { return chat.sendTo(t, "https://"+host+"/v1", loop).body }

	wantFields(t, body("api.openai.com"), `{"max_completion_tokens":9,"max_tokens":null}`)
	contains(t, body("api.deepseek.com"), `"reasoning_content":""`)
	contains(t, body("generativelanguage.googleapis.com"), `"thought_signature":"skip_thought_signature_validator"`)
	contains(t, body("openrouter.ai"), `"cache_control":{"type":"ephemeral"}`, `"reasoning":{"max_tokens":2000}`)
	contains(t, chat.sendTo(t, "https://openrouter.ai/api/v1", with(llm.Options{ReasoningEffort: "high"})).body, `"reasoning":{"effort":"high"}`)

	wantFields(t, body("api.mistral.ai"), `{"stream_options":null}`)
	var roles []string
	for _, e := range outlineChat(t, body("api.mistral.ai")) {
		roles = append(roles, fmt.Sprint(e.role, " ", e.kind, " ", len(e.id)))
	}
	equal(t, "Mistral's turns", roles, []string{"user text 0", "assistant call 9", "user result 9", "assistant text 0", "user text 0"})

	equal(t, "sends another model's long id", strings.Contains(body("h.test"), id), false)
	loop.Messages[1].Source.Model = loop.Model
	equal(t, "sends the model's own long id", strings.Contains(body("h.test"), id), true)
}
