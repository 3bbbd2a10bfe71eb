package llm_test

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
)

// fromClient returns the request of a client of either dialect. The fields may replace its one message.
func fromClient(t *testing.T, d dialect, model, fields string) llm.Request {
	t.Helper()
	var c codec.Codec = openaichat.Codec{}
	if d.name == llm.Anthropic {
		c = anthropic.Codec{}
	}
	if !strings.Contains(fields, `"messages"`) {
		fields += `,"messages":[{"role":"user","content":"hi"}]`
	}
	req, err := c.Parse([]byte(`{"model":"`+model+`",`+fields+"}"), nil)
	if err != nil {
		t.Fatal(err)
	}
	return req.Request
}

// fitted returns the body that is sent and the changes on record, and checks that the request itself is left alone.
func (p *provider) fitted(t *testing.T, req llm.Request) (body, changes string) {
	t.Helper()
	before, _ := json.Marshal(req)
	prepared := p.Prepare(req)
	if prepared.Failure != nil {
		t.Fatal(prepared.Failure)
	}
	p.ask(t, req)
	after, _ := json.Marshal(req)
	equal(t, "the caller's request", string(after), string(before))
	return p.last().body, strings.Join(changesOf(prepared), ", ")
}

const (
	chatTools   = `"tools":[{"type":"function","function":{"name":"f"}}]`
	claudeTools = `"tools":[{"name":"f","input_schema":{"type":"object"}}]`
	userHi      = `{"role":"user","content":"hi"}`
)

func TestOptionsAreFittedToTheModel(t *testing.T) {
	for i, c := range []struct {
		from, to            dialect
		model, fields, want string
		change              string // one that must be on record, or "" for none at all
	}{
		// Sampling
		{chat, claude, "claude-sonnet-5-6", `"temperature":1,"top_p":1`, `{"temperature":null,"top_p":null}`, "dropped options.temperature"},
		{claude, claude, "claude-sonnet-5-6", `"max_tokens":9,"temperature":0,"top_k":5`, `{"temperature":null,"top_k":null}`, "dropped top_k"},
		{claude, claude, "claude-sonnet-5-6", `"max_tokens":9,"temperature":1,"top_p":1`, `{"temperature":1,"top_p":1}`, ""},
		{claude, claude, "claude-haiku-4-5", `"max_tokens":9000,"top_p":0.95,"thinking":{"type":"enabled","budget_tokens":2000}`, `{"top_p":0.95}`, ""},
		{chat, claude, "claude-haiku-4-5", `"temperature":1.5,"top_p":0.5`, `{"temperature":1,"top_p":null}`, "replaced options.temperature"},
		{chat, claude, "m", `"temperature":1.5,"top_p":-1`, `{"temperature":1,"top_p":0}`, "replaced options.topP"},
		{claude, responses, "gpt-6-luna", `"temperature":0.5`, `{"temperature":null}`, "dropped options.temperature"},
		{chat, chat, "gpt-5.4", `"temperature":0.5,"reasoning_effort":"none"`, `{"temperature":0.5}`, ""},
		{chat, chat, "gpt-6-astra", `"frequency_penalty":0,"presence_penalty":1`, `{"frequency_penalty":0,"presence_penalty":null}`, "dropped presence_penalty"},

		// Another host, or a model that is not known, is sent what was asked.
		{chat, chat, "openai/gpt-6-astra", `"temperature":0.5,"reasoning_effort":"none",` + chatTools, `{"temperature":0.5,"reasoning_effort":"none"}`, ""},
		{chat, chat, "claude-sonnet-5-6", `"temperature":0.5,"reasoning_effort":"minimal"`, `{"temperature":0.5,"reasoning_effort":"minimal"}`, ""},
		{chat, chat, "m", `"temperature":5,"stop":["a","b","c","d","e"]`, `{"temperature":5}`, ""},
		{claude, chat, "anthropic/claude-sonnet-5-6", `"temperature":0.5`, `{"temperature":null}`, "dropped options.temperature"},
		{chat, claude, "claude-sonnet-9", `"reasoning_effort":"minimal","temperature":0.5`, `{"output_config":{"effort":"low"},"temperature":0.5}`, "replaced options.reasoningEffort"},
		{chat, google, "gemini-9", `"reasoning_effort":"max"`, `{"generationConfig":{"thinkingConfig":{"includeThoughts":true,"thinkingLevel":"HIGH"}}}`, "replaced options.reasoningEffort"},

		// Thinking
		{chat, claude, "claude-sonnet-5-6", `"reasoning_effort":"none"`, `{"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"low"}}`, "replaced options.reasoningEffort"},
		{claude, claude, "claude-opus-5-6", `"thinking":{"type":"disabled"}`, `{"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"low"}}`, "replaced options.reasoningEffort"},
		{claude, claude, "claude-opus-5-6", `"thinking":{"type":"enabled","budget_tokens":4000,"display":"omitted"}`, `{"thinking":{"type":"adaptive","display":"omitted"},"output_config":{"effort":"medium"}}`, "replaced options.reasoningBudget"},
		{claude, claude, "claude-haiku-4-5", `"max_tokens":4000,"thinking":{"type":"adaptive"}`, `{"thinking":{"type":"enabled","budget_tokens":2000},"output_config":null}`, "replaced options.reasoningBudget"},
		{claude, claude, "claude-haiku-4-5", `"output_config":{"effort":"low"}`, `{"output_config":null}`, "dropped output_config.effort"},
		{claude, claude, "claude-opus-5", `"thinking":{"type":"disabled"},"output_config":{"effort":"max"}`, `{"thinking":{"type":"disabled"},"output_config":{"effort":"high"}}`, "replaced output_config.effort"},
		{chat, claude, "claude-haiku-4-5", `"reasoning_effort":"low","max_tokens":100`, `{"thinking":null,"max_tokens":100}`, "dropped options.reasoningBudget"},
		{chat, responses, "gpt-6-luna", `"reasoning_effort":"minimal"`, `{"reasoning":{"effort":"low","summary":"auto"}}`, "replaced options.reasoningEffort"},
		{claude, responses, "gpt-6-luna", `"thinking":{"type":"disabled"},"temperature":0.5`, `{"reasoning":{"effort":"none"},"temperature":0.5}`, "added options.reasoningEffort"},
		{claude, responses, "gpt-4o", `"thinking":{"type":"adaptive"}`, `{"reasoning":null}`, "dropped options.reasoningEffort"},
		{claude, chat, "deepseek-flash", `"thinking":{"type":"enabled","budget_tokens":4000}`, `{"reasoning_effort":"high"}`, "replaced options.reasoningBudget"},
		{chat, google, "gemini-3.8-flash", `"reasoning_effort":"xhigh"`, `{"generationConfig":{"thinkingConfig":{"includeThoughts":true,"thinkingLevel":"HIGH"}}}`, "replaced options.reasoningEffort"},
		{chat, google, "gemini-2.5-pro", `"reasoning_effort":"none"`, `{"generationConfig":{"thinkingConfig":{"includeThoughts":true,"thinkingBudget":128}}}`, "replaced options.reasoningEffort"},
		{claude, google, "gemini-3.8-flash", `"thinking":{"type":"enabled","budget_tokens":31999}`, `{"generationConfig":{"thinkingConfig":{"includeThoughts":true,"thinkingBudget":24576}}}`, "replaced options.reasoningBudget"},
		{chat, chat, "gpt-6-luna", `"reasoning_effort":"max"`, `{"reasoning_effort":"xhigh"}`, "replaced options.reasoningEffort"},

		// Tools
		{chat, chat, "gpt-6-luna", chatTools, `{"reasoning_effort":"none"}`, "replaced options.reasoningEffort"},
		{chat, chat, "gpt-5.4", `"temperature":0,` + chatTools, `{"reasoning_effort":null,"temperature":0}`, ""},
		{claude, chat, "gpt-6-luna", `"thinking":{"type":"adaptive"},` + claudeTools, `{"reasoning_effort":"none"}`, "replaced options.reasoningEffort"},
		{chat, chat, "deepseek-flash", `"tool_choice":"required","thinking":{"type":"enabled"},` + chatTools, `{"tool_choice":"required","thinking":{"type":"disabled"}}`, "replaced options.reasoningEffort"},
		{chat, claude, "claude-haiku-4-5", `"tool_choice":"required","reasoning_effort":"low",` + chatTools, `{"tool_choice":{"type":"any"},"thinking":{"type":"disabled"}}`, "replaced options.reasoningEffort"},
		{claude, claude, "claude-sonnet-5-6", `"tool_choice":{"type":"any"},` + claudeTools, `{"tool_choice":{"type":"auto"},"messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}]}`, "replaced options.toolChoice"},
		{chat, claude, "claude-sonnet-5-6", `"tool_choice":"required",` + chatTools,
			`{"tool_choice":{"type":"auto"},"messages":[{"role":"user","content":[{"type":"text","text":"hi"},{"type":"text","text":"Answer by calling one of the tools."}]}]}`, "added messages"},
		{chat, claude, "claude-sonnet-5-6", `"tool_choice":{"type":"function","function":{"name":"f"}},` + chatTools,
			`{"messages":[{"role":"user","content":[{"type":"text","text":"hi"},{"type":"text","text":"Answer by calling the tool f."}]}]}`, "added messages"},

		// Limits
		{claude, chat, "gpt-4o", `"max_tokens":64000`, `{"max_tokens":16384}`, "replaced options.maxTokens"},
		{claude, responses, "gpt-6-luna", `"max_tokens":1`, `{"max_output_tokens":16}`, "replaced options.maxTokens"},

		// Messages
		{claude, chat, "m", `"system":[{"type":"text","text":"x-anthropic-billing-header: cch=1;"},{"type":"text","text":"S"}]`, `{"messages":[{"role":"system","content":"S"},` + userHi + `]}`, "dropped system"},
		{claude, chat, "m", `"system":"x-anthropic-billing-header: cch=1;\n\nS"`, `{"messages":[{"role":"system","content":"S"},` + userHi + `]}`, "dropped system"},
		{chat, chat, "Qwen/Qwen3.5-27B", `"messages":[{"role":"system","content":"A"},{"role":"system","content":"B"},` + userHi + `,{"role":"developer","content":"C"}]`,
			`{"messages":[{"role":"system","content":"A\n\nB"},` + userHi + `,{"role":"user","content":"<system>\nC\n</system>"}]}`, "replaced messages, replaced system"},
		{chat, claude, "claude-haiku-4-5", `"messages":[` + userHi + `,{"role":"assistant","content":"So: "}]`,
			`{"messages":[{"role":"user","content":[{"type":"text","text":"hi"}]},{"role":"assistant","content":[{"type":"text","text":"So:"}]}]}`, "dropped messages"},
	} {
		t.Run(fmt.Sprint(i, "/", c.model), func(t *testing.T) {
			body, changes := c.to.answering(t, nowhere, "").fitted(t, fromClient(t, c.from, c.model, c.fields))
			wantFields(t, body, c.want)
			contains(t, changes, c.change)
			equal(t, "changes: "+changes, changes == "", c.change == "")
		})
	}
}

func TestALastMessageFromTheAssistant(t *testing.T) {
	p := claude.answering(t, nowhere, "")
	lastRole := func(last llm.Message) string {
		body, _ := p.fitted(t, on("claude-sonnet-5-6", history(hello.Messages[0], last)))
		messages := parse[struct{ Messages []struct{ Role string } }](t, []byte(body)).Messages
		return messages[len(messages)-1].Role
	}
	equal(t, "after words", lastRole(assistant(llm.Text("So"))), "user")
	equal(t, "after a paused search", lastRole(assistant(nativeBlock(claude, `{"type":"server_tool_use"}`))), "assistant")
}

func TestAUsersRowReachesTheAdapter(t *testing.T) {
	table := models.Table{
		"mine":               {Like: "gpt-6-astra"},
		"openai/gpt-6-astra": {Sampling: models.No},
		"claude-sonnet-5-6":  {Sampling: models.Yes},
		"thinker":            {Thinking: []models.Mode{models.ThinkingEffort}},
	}
	for _, c := range []struct {
		dialect
		model, want string
	}{
		{chat, "mine", `{"temperature":null,"max_completion_tokens":99,"reasoning_effort":"low"}`},
		{chat, "openai/gpt-6-astra", `{"temperature":null,"reasoning_effort":"none"}`},
		{claude, "claude-sonnet-5-6", `{"temperature":0.5}`},
		{chat, "thinker", `{"reasoning_effort":"low"}`},
	} {
		p := c.inMemory(t, llm.Endpoint{BaseURL: nowhere, Models: table}, func() io.Reader { return strings.NewReader("") })
		body, _ := p.fitted(t, fromClient(t, c.dialect, c.model, `"temperature":0.5,"max_tokens":99,"reasoning_effort":"none"`))
		wantFields(t, body, c.want)
		if c.model == "thinker" { // whose levels are unknown
			body, _ = p.fitted(t, on(c.model, with(llm.Options{ReasoningEffort: "max"})))
			wantFields(t, body, `{"reasoning_effort":"max"}`)
		}
	}
}

func TestWhatAModelCannotTakeIsRefusedByName(t *testing.T) {
	stop := func(stops ...string) llm.Request { return with(llm.Options{Stop: stops}) }
	holding := func(b llm.Block) llm.Request { return history(llm.User(b)) }
	for _, c := range []struct {
		dialect
		req         llm.Request
		field, what string
	}{
		{chat, on("gpt-6-astra", with(llm.Options{}, lookup)), "tools", "openai-responses"},
		{chat, on("o3", stop("a")), "options.stop", "no stop"},
		{chat, on("gpt-4o", stop("a", "b", "c", "d", "e")), "options.stop", "at most 4"},
		{claude, on("claude-sonnet-5-6", stop("\n")), "options.stop", "white space"},
		{chat, on("deepseek-flash", holding(llm.Document("application/pdf", []byte("%PDF")))), "messages", "no documents"},
		{chat, on("deepseek-v4-pro", holding(llm.Image("image/png", []byte("png")))), "messages", "no images"},
		{claude, on("claude-sonnet-5-6", holding(llm.Image("image/heic", []byte("x")))), "messages", "image/heic"},
		{claude, on("claude-haiku-4-5", history(hello.Messages[0], llm.Message{Role: llm.RoleSystem, Content: []llm.Block{nativeBlock(claude, `{"type":"tool_addition"}`)}})), "messages", "more than text"},
	} {
		p := c.answering(t, nowhere, "")
		equal(t, "unsupported", p.ask(t, c.req).wantFailure(t, llm.CodeInvalidRequest, c.what).Unsupported, c.field)
		equal(t, "requests", p.count(), 0)
	}
	contains(t, chat.encode(t, on("deepseek-flash", holding(llm.Document("text/csv", []byte("a,b"))))), "a,b")
}

func TestALongToolNameIsShortenedAndRestored(t *testing.T) {
	long := "9mcp." + strings.Repeat("server_", 20) + "read"
	req := history(hello.Messages[0], assistant(call("a", long, "{}")),
		llm.ToolResult("a", nativeBlock(claude, `{"type":"tool_reference","tool_name":"`+long+`"}`)))
	req.Tools = []llm.Tool{{Name: long}, {Name: "other_" + long}}
	req.Options.ToolChoice = &llm.ToolChoice{Mode: llm.ToolRequired, Name: long}
	eachDialect(t, func(t *testing.T, d dialect) {
		body, changes := d.answering(t, nowhere, "").fitted(t, req)
		contains(t, changes, "replaced tools.name")
		short := regexp.MustCompile(`"(_mcp_[\w-]{0,59})"`).FindStringSubmatch(body)[1]
		equal(t, "uses: in the tools, the choice and the call", strings.Count(body, `"`+short+`"`) >= 3, true)
		if d.name != llm.Anthropic {
			contains(t, body, "The tool "+short+" is available.")
		}
		calls := strings.Split(strings.ReplaceAll(fmt.Sprintf(d.call, d.arguments(`{}`)), `"name":"f"`, `"name":"`+short+`"`), "\n")
		got := d.answering(t, nowhere, events(append(calls, d.stop)...)).ask(t, req)
		equal(t, "the reply's call", got.message().ToolCalls()[0].Name, long)
	})
}

// arguments returns a call's arguments as the dialect's events hold them.
func (d dialect) arguments(object string) string {
	if d.name == llm.Gemini {
		return object
	}
	return fmt.Sprintf("%q", object)
}

func TestAnthropicGetsTheLastFourCacheMarks(t *testing.T) {
	req := with(llm.Options{CacheSystem: llm.Cache5m}, llm.Tool{Name: "f", Cache: llm.Cache5m})
	req.System, req.Messages = "S", nil
	for i := range 5 {
		req.Messages = append(req.Messages, llm.User(cached(llm.Text(fmt.Sprint("turn ", i)), llm.Cache5m)))
	}
	marked := func() (texts []string) {
		body, changes := claude.answering(t, nowhere, "").fitted(t, req)
		contains(t, changes, "dropped cache")
		for _, match := range regexp.MustCompile(`"([^"]*)"}?,"cache_control"`).FindAllStringSubmatch(strings.Split(body, `"max_tokens"`)[1], -1) {
			texts = append(texts, match[1])
		}
		return texts
	}
	equal(t, "marked", marked(), []string{"turn 1", "turn 2", "turn 3", "turn 4"})
	equal(t, "marks at OpenRouter", strings.Count(chat.sendTo(t, "https://openrouter.ai/api/v1", req).body, "cache_control"), 4)
	req.Options.Extra = extra(claude, `{"cache_control":{"type":"ephemeral"}}`).Extra
	equal(t, "beside an automatic mark", marked(), []string{"turn 2", "turn 3", "turn 4"})
}

func TestThinkingThatIsBoundToItsPrompt(t *testing.T) {
	p := claude.answering(t, nowhere, events(
		`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"hm","signature":"SIGNED"}}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"content_block_start","index":1,"content_block":{"type":"text","text":"ok"}}`, claude.stop))
	req := on("claude-sonnet-5-6", history(hello.Messages[0], p.ask(t, hello).message(), hello.Messages[0]))
	body, changes := p.fitted(t, req)
	wantFields(t, body, `{"thinking":{"block_binding":{"prefix_mismatch_behavior":"drop_block"}}}`)
	contains(t, body+changes+p.last().Header.Get("Anthropic-Beta"), "SIGNED", "added thinking.block_binding", "thinking-binding-controls")

	body, _ = p.fitted(t, on("claude-opus-4-8", req))
	wantFields(t, body, `{"thinking":null}`)

	req.Options.ReasoningEffort = "none"
	body, _ = p.fitted(t, on("claude-haiku-5-5", req))
	wantFields(t, body, `{"thinking":{"type":"disabled"}}`)
	equal(t, "sends bound thinking with thinking off", strings.Contains(body, "SIGNED"), false)
}

func TestSchemasAreFittedToTheModel(t *testing.T) {
	const (
		bounded  = `{"type":"object","properties":{"minimum":{"type":"integer","description":"Age.","minimum":1},"a":{"items":{"oneOf":[{"const":1},{"pattern":"x"}]}}}}`
		closed   = `{"type":"object","properties":{"a":{"allOf":[{"$ref":"#"}]}},"required":["a"],"additionalProperties":false}`
		optional = `{"type":"object","properties":{"a":{}},"additionalProperties":false}`
	)
	chatFormat := func(schema string) string {
		return `"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":` + schema + `}}`
	}
	claudeFormat := func(schema string) string {
		return `"output_config":{"format":{"type":"json_schema","schema":` + schema + `}}`
	}
	deep := strings.Repeat(`{"items":`, 40) + `{"minimum":1}` + strings.Repeat("}", 40)
	for i, c := range []struct {
		from, to      dialect
		model, fields string
		want          []string
	}{
		{chat, claude, "claude-sonnet-5-6", chatFormat(bounded), []string{
			`"minimum":{"type":"integer","description":"Age. (minimum: 1)"}`, `{"anyOf":[{"const":1},{"description":"(pattern: \"x\")"}]}}},"additionalProperties":false}`,
		}},
		{claude, claude, "claude-sonnet-5-6", claudeFormat(bounded), []string{`(minimum: 1)`, `{"pattern":"x"}]}}}}`}},
		{chat, claude, "claude-sonnet-5-6", chatFormat(deep), []string{deep}},
		{chat, google, "gemini-3.8-flash", chatFormat(bounded), []string{`"minimum":1`, `{"enum":[1]}`}},
		{chat, chat, "gpt-6-luna", chatFormat(closed), []string{closed}},
		{claude, chat, "gpt-6-luna", claudeFormat(closed), []string{`"a":{"$ref":"#"}`, `"strict":true`}},
		{claude, chat, "gpt-6-luna", claudeFormat(optional), []string{optional + "}"}},
		{claude, responses, "gpt-6-luna", `"tools":[{"name":"f","strict":true,"input_schema":` + optional + `}]`, []string{`"strict":false`}},
		{chat, claude, "claude-sonnet-5-6", `"tools":[{"type":"function","function":{"name":"f","parameters":` + bounded + `}}]`, []string{bounded}},
		{chat, claude, "m", `"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","anyOf":[{}]}}}]`, []string{`{"type":"object","description":"(anyOf: [{}])"}`}},
		{chat, chat, "deepseek-flash", chatFormat(optional), []string{`{"type":"json_object"}`, `satisfy this JSON Schema:\n{\"type\"`}},
		{chat, google, "gemini-2.5-flash", chatFormat(optional) + "," + chatTools, []string{`"generationConfig":{}`, "satisfy this JSON Schema"}},
	} {
		t.Run(fmt.Sprint(i, "/", c.model), func(t *testing.T) {
			body, _ := c.to.answering(t, nowhere, "").fitted(t, fromClient(t, c.from, c.model, c.fields))
			contains(t, body, c.want...)
		})
	}
}
