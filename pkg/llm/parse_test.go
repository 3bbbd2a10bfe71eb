package llm_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/codec"
	log "github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const hi = `"messages":[{"role":"user","content":"hi"}]`

var accepted = []struct {
	name       string
	dialect    codec.Codec
	body, want string // want is the llm.Request, as other dialects see it
}{
	{
		"openai conversation", chatCodec, `{"model":"m","n":1,"logprobs":false,"modalities":["text"],"seed":7,"user":null,"messages":[
			{"role":"system","content":"One."},{"role":"developer","content":[{"type":"text","text":"Two.","cache_control":{"type":"ephemeral"}}]},
			{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA","detail":"auto"}},
				{"type":"image_url","image_url":{"url":"https://pictures.example/a.png","detail":"low"}}]},
			{"role":"assistant","content":""},
			{"role":"assistant","content":null,"reasoning_content":"hm","function_call":null,"tool_calls":[{"id":"c","function":{"name":"f","arguments":"{"}}]},
			{"role":"tool","tool_call_id":"c","content":"ok"},{"role":"system","content":"Later."}]}`,
		`{"model":"m","systemBlocks":[{"type":"text","text":"One."},{"type":"text","text":"Two.","cache":"5m"}],
			"options":{"extra":{"openai-chat":{"n":1,"logprobs":false,"modalities":["text"],"seed":7}}},"messages":[
			{"role":"user","content":[{"type":"image","mediaType":"image/png","data":"AAAA"},{"type":"image","url":"https://pictures.example/a.png","detail":"low"}]},
			{"role":"assistant","content":[{"type":"text","text":""}]},
			{"role":"assistant","content":[{"type":"reasoning","text":"hm"},{"type":"tool-call","id":"c","name":"f","arguments":"{"}]},
			{"role":"user","content":[{"type":"tool-result","toolCallId":"c","content":[{"type":"text","text":"ok"}]}]},
			{"role":"system","content":[{"type":"text","text":"Later."}]}]}`,
	},
	{
		"openai options", chatCodec, `{` + hi + `,"max_tokens":1,"max_completion_tokens":2,"temperature":0,"top_p":0.5,"stop":"END","reasoning_effort":"low",
			"tools":[{"type":"function","function":{"name":"f","description":"d","parameters":null,"strict":true}}],"parallel_tool_calls":false,
			"tool_choice":{"type":"function","function":{"name":"f"}},"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":{},"strict":true}}}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],"tools":[{"name":"f","description":"d","strict":true}],
			"options":{"maxTokens":2,"temperature":0,"topP":0.5,"stop":["END"],"reasoningEffort":"low","parallelToolCalls":false,
			"toolChoice":{"mode":"required","name":"f"},"format":{"name":"n","schema":{},"strict":true}}}`,
	},
	{
		"openai instructions alone", chatCodec, `{"messages":[{"role":"system","content":"hi"}],"stop":["a","b"],"tool_choice":"none","response_format":{"type":"json_schema","json_schema":{"schema":null}}}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],"options":{"stop":["a","b"],"toolChoice":{"mode":"none"},"format":{}}}`,
	},
	{
		"anthropic conversation", claudeCodec, `{"model":"m","max_tokens":9,"top_k":3,"thinking":{"type":"enabled","budget_tokens":2000},
			"system":[{"type":"text","text":"S","cache_control":{"type":"ephemeral","ttl":"1h"}}],"messages":[
			{"role":"user","content":[{"type":"image","source":{"type":"url","url":"https://pictures.example/a.png"}}]},
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"s"},{"type":"redacted_thinking","data":"d"},{"type":"tool_use","id":"c","name":"f"}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","is_error":true,"cache_control":{"type":"ephemeral"},
				"content":[{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}]},{"type":"text","text":"go on"}]}]}`,
		`{"model":"m","system":"S","options":{"maxTokens":9,"reasoningBudget":2000,"cacheSystem":"1h","extra":{"anthropic":{"top_k":3}}},"messages":[
			{"role":"user","content":[{"type":"image","url":"https://pictures.example/a.png"}]},
			{"role":"assistant","content":[{"type":"reasoning","text":"hm"},{"type":"reasoning","text":""},{"type":"tool-call","id":"c","name":"f","arguments":"{}"}]},
			{"role":"user","content":[{"type":"tool-result","toolCallId":"c","isError":true,"cache":"5m","content":[{"type":"image","mediaType":"image/png","data":"AAAA"}]},
				{"type":"text","text":"go on"}]}]}`,
	},
	{
		"anthropic options", claudeCodec, `{` + hi + `,"stop_sequences":["END"],"thinking":{"type":"adaptive"},
			"output_config":{"effort":"max","format":{"type":"json_schema","schema":{}}},"tool_choice":{"type":"any","disable_parallel_tool_use":true},
			"tools":[{"name":"f","input_schema":{"type":"object"}},{"type":"bash_20250124","name":"bash"}]}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],"tools":[{"name":"f","parameters":{"type":"object"}},{"name":"bash","type":"bash_20250124"}],
			"options":{"stop":["END"],"reasoningEffort":"max","format":{"schema":{}},"toolChoice":{"mode":"required"},"parallelToolCalls":false}}`,
	},
	{
		"anthropic effort without thinking", claudeCodec, `{` + hi + `,"thinking":{"type":"disabled"},"output_config":{"effort":"low"}}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],
			"options":{"extra":{"anthropic":{"thinking":{"type":"disabled"},"output_config":{"effort":"low"}}}}}`,
	},
}

// neutral removes what is native or private from a request's JSON.
func neutral(value any) any {
	switch v := value.(type) {
	case map[string]any:
		delete(v, "native")
		delete(v, "source")
		for _, member := range v {
			neutral(member)
		}
	case []any:
		for _, item := range v {
			neutral(item)
		}
	}
	return value
}

func TestParse(t *testing.T) {
	for _, tt := range accepted {
		t.Run(tt.name, func(t *testing.T) {
			body := []byte(tt.body)
			req, err := tt.dialect.Parse(body, nil)
			if err != nil {
				t.Fatal(err)
			}
			clear(body) // the gateway reuses it
			got, _ := json.Marshal(req.Request)
			if diff := cmp.Diff(parse[any](t, []byte(tt.want)), neutral(parse[any](t, got))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func user(content string) string { return `{"messages":[{"role":"user","content":` + content + `}]}` }
func plus(fields string) string  { return `{` + hi + `,` + fields + `}` }

// refused gives, for each body, what its error must say.
var refused = map[codec.Codec]map[string]string{
	chatCodec: {
		``: "not a JSON object", `null`: "not a JSON object", `[]`: "not a JSON object", `{}`: "messages", nested(llm.MaxNesting + 1): "500 levels",
		plus(`"audio":{"voice":"v"}`): "audio:", plus(`"functions":[{}]`): "functions:",
		plus(`"api_key":"k"`): "api_key: not supported", plus(`"base_url":"u"`): "base_url: not supported",
		plus(`"extra_headers":{"X-Key":"k"}`):                                  "extra_headers: not supported",
		plus(`"tools":[{"type":"mcp","headers":{"X-Key":"k"}}]`):               "tools[0].headers: not supported",
		plus(`"data_sources":[{"parameters":{"authentication":{"key":"k"}}}]`): "data_sources.parameters.authentication: not supported",
		plus(`"stream":"yes"`):                                                 "stream:", plus(`"max_tokens":-2`): "max_tokens", plus(`"stop":1`): "stop:", plus(`"tools":{}`): "tools: want an array",
		user(`7`): "want a string or an array", user(`null`): "messages[0]: a user message has no content",
		user(`[{"type":"text","text":7}]`):                                           "messages[0]: content[0]: text: want a string",
		`{"messages":[{"role":"function","content":"x"}]}`:                           `role: "function"`,
		`{"messages":[{"role":"assistant","function_call":{"name":"f"}}]}`:           "function_call",
		`{"messages":[{"role":"assistant","tool_calls":[{"type":"new"}]}]}`:          "tool_calls[0]: type: not supported",
		`{"messages":[{"role":"assistant","tool_calls":[{"id":"c","function":7}]}]}`: "function: want an object",
	},
	claudeCodec: {
		`{`: "not a JSON object", `{"messages":[]}`: "messages", plus(`"tools":[7]`): "tools[0]: want an object",
		plus(`"mcp_servers":[{"url":"https://mcp.test","authorization_token":"t"}]`): "mcp_servers.authorization_token: not supported",
		plus(`"thread":{"type":"create"}`):                                           "thread: not supported", plus(`"tool_choice":{"type":"tool"}`): "tool_choice:",
		plus(`"output_config":{"format":1}`): "output_config: format:", `{"messages":[{"role":"tool","content":"x"}]}`: `messages[0]: unknown role "tool"`,
	},
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for d, bodies := range refused {
		for body, want := range bodies {
			if _, err := d.Parse([]byte(body), nil); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s %s: error = %v, want %q", d.Name(), body, err, want)
			}
		}
	}
}

// fuzzParse wants whatever is accepted to be storable, and to give a provider valid JSON.
func fuzzParse(f *testing.F, d codec.Codec) {
	for _, tt := range accepted {
		f.Add(tt.body)
	}
	for body := range refused[d] {
		f.Add(body)
	}
	var providers []*provider
	for _, to := range dialects {
		providers = append(providers, to.answering(f, nowhere, ""))
	}
	f.Fuzz(func(t *testing.T, body string) {
		req, err := d.Parse([]byte(body), nil)
		if err != nil {
			return
		}
		for _, p := range providers {
			p.requests = nil
			p.ask(t, stored(t, req, p))
			if p.count() > 0 && !json.Valid([]byte(p.last().body)) {
				t.Errorf("a provider got %s", p.last().body)
			}
		}
	})
}

func FuzzParseOpenAI(f *testing.F)    { fuzzParse(f, chatCodec) }
func FuzzParseAnthropic(f *testing.F) { fuzzParse(f, claudeCodec) }

func BenchmarkParse(b *testing.B) {
	turn := `{"role":"user","content":"` + strings.Repeat("word ", 400) + `"}`
	for _, d := range codecs {
		for name, turns := range map[string]int{"2kB": 1, "2MB": 1000} {
			body := []byte(`{"model":"m","stream":true,"messages":[` + turn + strings.Repeat(","+turn, turns-1) + `]}`)
			b.Run(string(d.Name())+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := d.Parse(body, nil); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// stored returns a client's request as the caller reads it from the log, for the route that the client named.
func stored(t testing.TB, req codec.Request, route *provider) llm.Request {
	t.Helper()
	req.Messages = log.SplitResults(req.Messages)
	text, err := json.Marshal(req.Request)
	if err != nil {
		t.Fatalf("the request cannot be stored: %v", err)
	}
	read := parse[llm.Request](t, text)
	if from := read.Options.Native.Dialect; codec.IssuedIn(route.Issuer(), from) {
		read.Messages = codec.Reissue(read.Messages, codec.Untagged(from, ""), route.Issuer())
	}
	return read
}
