package dialect

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const hi = `"messages":[{"role":"user","content":"hi"}]`

var accepted = []struct {
	name       string
	dialect    Dialect
	body, want string // want is the llm.Request
}{
	{
		"openai conversation", OpenAI{}, `{"model":"m","n":1,"logprobs":false,"modalities":["text"],"seed":7,"user":null,"messages":[
			{"role":"system","content":"One."},{"role":"developer","content":[{"type":"text","text":"Two.","cache_control":{"type":"ephemeral"}}]},
			{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA","detail":"auto"}},
				{"type":"image_url","image_url":{"url":"https://pictures.example/a.png","detail":"low"}}]},
			{"role":"assistant","content":""},
			{"role":"assistant","content":null,"reasoning_content":"hm","function_call":null,"tool_calls":[{"id":"c","function":{"name":"f","arguments":"{"}}]},
			{"role":"tool","tool_call_id":"c","content":"ok"},{"role":"system","content":"Later."}]}`,
		`{"model":"m","system":"One.\n\nTwo.","options":{"cacheSystem":"5m","extra":{"openai-chat":{"seed":7}}},"messages":[
			{"role":"user","content":[{"type":"image","mediaType":"image/png","data":"AAAA"},{"type":"image","url":"https://pictures.example/a.png","detail":"low"}]},
			{"role":"assistant","content":[{"type":"reasoning","text":"hm"},{"type":"tool-call","id":"c","name":"f","arguments":"{"}]},
			{"role":"user","content":[{"type":"tool-result","toolCallId":"c","content":[{"type":"text","text":"ok"}]}]},
			{"role":"system","content":[{"type":"text","text":"Later."}]}]}`,
	},
	{
		"openai options", OpenAI{}, `{` + hi + `,"max_tokens":1,"max_completion_tokens":2,"temperature":0,"top_p":0.5,"stop":"END","reasoning_effort":"low",
			"tools":[{"type":"function","function":{"name":"f","description":"d","parameters":null,"strict":true}}],"parallel_tool_calls":false,
			"tool_choice":{"type":"function","function":{"name":"f"}},"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":{},"strict":true}}}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],"tools":[{"name":"f","description":"d","strict":true}],
			"options":{"maxTokens":2,"temperature":0,"topP":0.5,"stop":["END"],"reasoningEffort":"low","parallelToolCalls":false,
			"toolChoice":{"mode":"required","name":"f"},"format":{"name":"n","schema":{},"strict":true}}}`,
	},
	{
		"openai instructions alone", OpenAI{}, `{"messages":[{"role":"system","content":"hi"}],"stop":["a","b"],"tool_choice":"none","response_format":{"type":"json_object"}}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],"options":{"stop":["a","b"],"toolChoice":{"mode":"none"},"format":{}}}`,
	},
	{
		"anthropic conversation", Anthropic{}, `{"model":"m","max_tokens":9,"top_k":3,"thinking":{"type":"enabled","budget_tokens":2000},
			"system":[{"type":"text","text":"S","cache_control":{"type":"ephemeral","ttl":"1h"}}],"messages":[
			{"role":"user","content":[{"type":"image","source":{"type":"url","url":"https://pictures.example/a.png"}}]},
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"s"},{"type":"redacted_thinking","data":"d"},{"type":"tool_use","id":"c","name":"f"}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","is_error":true,"cache_control":{"type":"ephemeral"},
				"content":[{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}]},{"type":"text","text":"go on"}]}]}`,
		`{"model":"m","system":"S","options":{"maxTokens":9,"reasoningBudget":2000,"cacheSystem":"1h","extra":{"anthropic":{"top_k":3}}},"messages":[
			{"role":"user","content":[{"type":"image","url":"https://pictures.example/a.png"}]},
			{"role":"assistant","content":[{"type":"reasoning","text":"hm"},{"type":"tool-call","id":"c","name":"f","arguments":"{}"}]},
			{"role":"user","content":[{"type":"tool-result","toolCallId":"c","isError":true,"cache":"5m","content":[{"type":"image","mediaType":"image/png","data":"AAAA"}]},
				{"type":"text","text":"go on"}]}]}`,
	},
	{
		"anthropic options", Anthropic{}, `{` + hi + `,"stop_sequences":["END"],"thinking":{"type":"adaptive"},
			"output_config":{"effort":"max","format":{"type":"json_schema","schema":{}}},"tool_choice":{"type":"any","disable_parallel_tool_use":true},
			"tools":[{"name":"f","input_schema":{"type":"object"}},{"type":"bash_20250124","name":"bash"}]}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],"tools":[{"name":"f","parameters":{"type":"object"}}],
			"options":{"stop":["END"],"reasoningEffort":"max","format":{"schema":{}},"toolChoice":{"mode":"required"},"parallelToolCalls":false,
			"extra":{"anthropic":{"tools":[{"type":"bash_20250124","name":"bash"}]}}}}`,
	},
	{
		"anthropic effort without thinking", Anthropic{}, `{` + hi + `,"thinking":{"type":"disabled"},"output_config":{"effort":"low"}}`,
		`{"model":"","messages":[{"role":"user","content":[{"type":"text","text":"hi"}]}],
			"options":{"extra":{"anthropic":{"thinking":{"type":"disabled"},"output_config":{"effort":"low"}}}}}`,
	},
}

func tree(t *testing.T, text []byte) (v any) {
	t.Helper()
	if err := json.Unmarshal(text, &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}

func TestParse(t *testing.T) {
	for _, tt := range accepted {
		t.Run(tt.name, func(t *testing.T) {
			body := []byte(tt.body)
			req, err := tt.dialect.Parse(body)
			if err != nil {
				t.Fatal(err)
			}
			clear(body) // the gateway reuses it
			got, _ := json.Marshal(req.Request)
			if diff := cmp.Diff(tree(t, []byte(tt.want)), tree(t, got)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func user(content string) string { return `{"messages":[{"role":"user","content":` + content + `}]}` }
func with(fields string) string  { return `{` + hi + `,` + fields + `}` }

// refused gives, for each body, what its error must say.
var refused = map[Dialect]map[string]string{
	OpenAI{}: {
		``: "not a JSON object", `null`: "not a JSON object", `[]`: "not a JSON object", `{}`: "messages",
		with(`"n":2`): "n: not supported", with(`"logprobs":true`): "logprobs: not supported", with(`"top_logprobs":3`): "top_logprobs:",
		with(`"modalities":["audio"]`): "modalities:", with(`"functions":[]`): "functions:", with(`"api_key":"k"`): "api_key:",
		with(`"stream":"yes"`): "stream:", with(`"max_tokens":-1`): "max_tokens", with(`"stop":1`): "stop:",
		with(`"tools":[{"type":"custom"}]`): `tools[0]: the type "custom"`, with(`"tool_choice":{"type":"allowed_tools"}`): "tool_choice:",
		with(`"response_format":{"type":"xml"}`): "response_format:",
		user(`7`):                                "want a string or an array", user(`null`): "messages[0]: a user message has no content",
		user(`[{"type":"input_audio"}]`):                                                                 `messages[0]: content[0]: a part of type "input_audio"`,
		user(`[{"type":"image_url","image_url":{"url":"data:,x"}}]`):                                     "base64",
		`{"messages":[{"role":"function","content":"x"}]}`:                                               `role "function"`,
		`{"messages":[{"role":"assistant","function_call":{}}]}`:                                         "function_call",
		`{"messages":[{"role":"assistant","tool_calls":[{"type":"custom"}]}]}`:                           `"custom"`,
		`{"messages":[{"role":"system","content":[{"type":"image_url"}]},{"role":"user","content":""}]}`: "instructions cannot hold",
	},
	Anthropic{}: {
		`{`: "not a JSON object", `{"messages":[]}`: "messages", with(`"mcp_servers":[{}]`): "mcp_servers:",
		with(`"system":[{"type":"document"}]`): "system: content[0]", with(`"tools":[7]`): "tools[0]:",
		with(`"tool_choice":{"type":"tool"}`): "tool_choice:", with(`"thinking":{"type":"enabled"}`): "thinking:",
		with(`"output_config":{"format":1}`):                                                  "output_config: format:",
		user(`[{"type":"document"}]`):                                                         `messages[0]: content[0]: a block of type "document"`,
		user(`[{"type":"image","source":{"type":"file"}}]`):                                   `"file"`,
		user(`[{"type":"tool_result","tool_use_id":"c","content":[{"type":"tool_result"}]}]`): `"tool_result" is not supported`,
		user(`[{"type":"tool_use","id":"c","name":"f"}]`):                                     "cannot hold",
	},
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for d, bodies := range refused {
		for body, want := range bodies {
			if _, err := d.Parse([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s %s: error = %v, want %q", d.Name(), body, err, want)
			}
		}
	}
}

// fuzzParse wants whatever is accepted to be storable, and free of private state.
func fuzzParse(f *testing.F, d Dialect) {
	for _, tt := range accepted {
		f.Add(tt.body)
	}
	for body := range refused[d] {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		req, err := d.Parse([]byte(body))
		if err != nil {
			return
		}
		if _, err := json.Marshal(req.Request); err != nil {
			t.Errorf("the request cannot be stored: %v", err)
		}
		for _, m := range req.Messages {
			if err := m.Validate(); err != nil || m.Source.ReplayState != nil {
				t.Errorf("accepted the message %+v: %v", m, err)
			}
		}
	})
}

func FuzzParseOpenAI(f *testing.F)    { fuzzParse(f, OpenAI{}) }
func FuzzParseAnthropic(f *testing.F) { fuzzParse(f, Anthropic{}) }

func BenchmarkParse(b *testing.B) {
	turn := `{"role":"user","content":"` + strings.Repeat("word ", 400) + `"}`
	for _, d := range []Dialect{OpenAI{}, Anthropic{}} {
		for name, turns := range map[string]int{"2kB": 1, "2MB": 1000} {
			body := []byte(`{"model":"m","stream":true,"messages":[` + turn + strings.Repeat(","+turn, turns-1) + `]}`)
			b.Run(string(d.Name())+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := d.Parse(body); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
