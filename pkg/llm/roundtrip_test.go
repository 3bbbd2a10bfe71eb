package llm_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
)

// author writes requests as clients might, with fields and blocks that no vendor has yet.
type author struct {
	*rand.Rand
	calls int
}

func (a *author) one(texts ...string) string { return texts[a.IntN(len(texts))] }

func (a *author) text() string {
	return quote(a.one("hi", " ", "<a & b>\n", "🦊 \"quoted\" \\", `{"type":"text"}`, "\u2028"))
}

// object joins the members that are not empty, and now and then adds unknown ones.
func (a *author) object(members ...string) string {
	members = append(members, a.maybe(`"novel":`+a.one(`12345678901234567890`, `{"a":[1,{"b":null}],"é":"<"}`, `false`, `[]`, `"x"`)), a.maybe(`"\u006eew":0`))
	var kept []string
	for _, m := range members {
		if m != "" {
			kept = append(kept, m)
		}
	}
	a.Shuffle(len(kept), func(i, j int) { kept[i], kept[j] = kept[j], kept[i] })
	return "{" + strings.Join(kept, a.one(",", " ,\n ")) + "}"
}

func (a *author) maybe(members ...string) string {
	if a.IntN(3) > 0 {
		return ""
	}
	return a.one(members...)
}

func (a *author) list(item func() string) string {
	items := make([]string, 1+a.IntN(3))
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, ",")
}

func (a *author) mark() string {
	return a.maybe(`"cache_control":{"type":"ephemeral"}`, `"cache_control":{"type":"ephemeral","ttl":"5m"}`,
		`"cache_control":{"ttl":"1h","type":"ephemeral"}`, `"cache_control":{"type":"ephemeral","ttl":"1d","scope":"global"}`)
}

func (a *author) textBlock() string { return a.object(`"type":"text"`, `"text":`+a.text(), a.mark()) }

func (a *author) unknownBlock() string {
	return a.object(`"type":"hologram"`, `"content":null`, `"text":7`, a.mark())
}

func (a *author) content(block func() string) string {
	if a.IntN(3) == 0 {
		return `"content":` + a.one(a.text(), a.text(), `""`, `[]`)
	}
	return `"content":[` + a.list(block) + `]`
}

func (a *author) callID() string {
	a.calls++
	return fmt.Sprintf(`"call_%d_%s"`, a.calls, a.one("", strings.Repeat("x", 70)))
}

func (a *author) claudeInput() string {
	source := a.one(
		a.object(`"type":"base64"`, `"media_type":"application/pdf"`, `"data":"AAAA"`), a.object(`"type":"url"`, `"url":"https://files.test/a"`),
		a.object(`"type":"text"`, `"media_type":"text/plain"`, `"data":`+a.text()), a.object(`"type":"file"`, `"file_id":"f"`))
	media := a.object(a.one(`"type":"image"`, `"type":"document"`), `"source":`+source, a.maybe(`"title":"T"`), a.maybe(`"citations":{"enabled":true}`), a.mark())
	return a.one(a.textBlock(), media, a.unknownBlock())
}

func (a *author) claudeOutput() string {
	return a.one(
		a.textBlock(), a.unknownBlock(), a.object(`"type":"text"`, `"text":"cited"`, `"citations":[{"encrypted_index":"E"}]`),
		a.object(`"type":"thinking"`, `"thinking":`+a.one(a.text(), `""`), a.one(`"signature":"S"`, `"signature":""`, "")),
		a.object(`"type":"redacted_thinking"`, `"data":"R"`))
}

func (a *author) claudeTurn() string {
	switch a.IntN(4) {
	case 0:
		return a.object(`"role":"user"`, a.content(a.claudeInput))
	case 1:
		return a.object(`"role":"assistant"`, a.content(a.claudeOutput))
	case 2:
		return a.object(`"role":"system"`, a.content(func() string { return a.one(a.textBlock(), a.unknownBlock()) }))
	}
	var messages, results []string
	for range 1 + a.IntN(2) {
		calls := a.list(func() string {
			id := a.callID()
			results = append(results, a.object(`"type":"tool_result"`, `"tool_use_id":`+id, a.maybe(a.content(a.claudeInput)), a.maybe(`"is_error":true`, `"is_error":false`), a.mark()))
			return a.object(`"type":"tool_use"`, `"id":`+id, `"name":"f"`, `"input":`+a.object(), a.mark())
		})
		messages = append(messages, a.object(`"role":"assistant"`, `"content":[`+a.claudeOutput()+","+calls+"]"))
	}
	a.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
	for len(results) > 0 {
		n := 1 + a.IntN(len(results))
		blocks := strings.Join(results[:n], ",")
		results = results[n:]
		if len(results) == 0 {
			blocks += a.maybe("," + a.claudeInput())
		}
		messages = append(messages, a.object(`"role":"user"`, `"content":[`+blocks+"]"))
	}
	return strings.Join(messages, ",")
}

func (a *author) claudeRequest() string {
	tool := func() string {
		return a.one(
			a.object(`"name":"f"`, a.maybe(`"type":"custom"`), a.maybe(`"description":""`, `"description":"d"`), a.maybe(`"strict":false`, `"strict":true`), `"input_schema":`+a.object(), a.mark()),
			a.object(`"type":"web_search_20990101"`, a.maybe(`"name":"search"`), a.mark()))
	}
	format := a.object(`"type":"json_schema"`, `"schema":`+a.object(`"type":"object"`))
	return a.object(`"model":`+a.one(`"m"`, `"other"`), `"max_tokens":`+a.one("0", "9", "4096"), `"messages":[`+a.list(a.claudeTurn)+"]",
		a.maybe(`"system":`+a.text(), `"system":[`+a.list(a.textBlock)+"]"), a.maybe(`"tools":[`+a.list(tool)+"]"),
		a.maybe(`"temperature":0`), a.maybe(`"top_p":0.5`), a.maybe(`"stop_sequences":["."]`, `"stop_sequences":[]`),
		a.maybe(`"tool_choice":`+a.object(a.one(`"type":"auto"`, `"type":"any"`, `"type":"none"`, `"type":"tool","name":"g"`, `"type":"new"`),
			a.maybe(`"disable_parallel_tool_use":true`, `"disable_parallel_tool_use":false`))),
		a.maybe(`"thinking":`+a.object(a.one(`"type":"enabled","budget_tokens":10000`, `"type":"adaptive"`, `"type":"disabled"`, `"type":"between_tools"`), a.maybe(`"display":"omitted"`))),
		a.maybe(`"output_format":`+format),
		a.maybe(`"output_config":`+a.object(`"task_budget":{}`, a.maybe(`"effort":"low"`, `"effort":"new"`), a.maybe(`"format":`+format))))
}

func (a *author) chatInput() string {
	image := a.object(`"url":`+a.one(`"https://files.test/a"`, `"data:image/png;base64,AAAA"`, `"data:,x"`), a.maybe(`"detail":"auto"`, `"detail":"low"`))
	file := a.object(a.one(`"file_id":"f"`, `"file_data":"data:application/pdf;base64,AAAA"`, `"file_data":"https://files.test/a"`, `"file_data":"AAAA"`), a.maybe(`"filename":"a.pdf"`))
	return a.one(a.textBlock(), a.unknownBlock(), a.object(`"type":"image_url"`, `"image_url":`+a.one(image, `"u"`), a.mark()), a.object(`"type":"file"`, `"file":`+file))
}

func (a *author) chatTurn() string {
	output := func() string {
		return a.one(a.textBlock(), a.unknownBlock(), a.object(`"type":"refusal"`, `"refusal":"no"`))
	}
	reply := func(calls string) string {
		return a.object(`"role":"assistant"`, a.one(a.content(output), `"content":null`, ""), calls, a.maybe(`"refusal":"no"`), a.maybe(`"name":"n"`),
			a.maybe(`"reasoning_content":"hm"`, `"reasoning_content":""`), a.maybe(`"reasoning":"hm"`), a.maybe(`"reasoning_text":"hm"`), a.maybe(`"reasoning_opaque":"O"`),
			a.maybe(`"reasoning_details":[{"data":"D","id":null}]`, `"reasoning_details":[]`), a.maybe(`"extra_content":{"google":{}}`))
	}
	switch a.IntN(4) {
	case 0:
		return a.object(`"role":"user"`, a.content(a.chatInput), a.maybe(`"name":"n"`))
	case 1:
		return reply(a.maybe(`"tool_calls":[]`))
	case 2:
		return a.object(a.one(`"role":"system"`, `"role":"developer"`), a.content(func() string { return a.one(a.textBlock(), a.unknownBlock()) }))
	}
	var results []string
	calls := a.list(func() string {
		id := a.callID()
		results = append(results, a.object(`"role":"tool"`, `"tool_call_id":`+id, a.one(a.content(a.chatInput), `"content":"ok"`, "")))
		function := `"type":"function","function":` + a.object(`"name":"f"`, `"arguments":`+a.one(`""`, `"{\"a\": 1}"`, `"{"`, `{"a":1}`))
		return a.object(`"id":`+id, a.one(function, `"type":"custom","custom":`+a.object(`"name":"f"`, `"input":"ls"`)), a.maybe(`"extra_content":{"s":"S"}`))
	})
	a.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
	return reply(`"tool_calls":[`+calls+"]") + "," + strings.Join(results, ",")
}

func (a *author) chatRequest() string {
	tool := func() string {
		function := a.object(`"name":"f"`, a.maybe(`"description":""`, `"description":"d"`), a.maybe(`"strict":false`, `"strict":true`), a.maybe(`"parameters":`+a.object()))
		return a.one(a.object(a.one(`"type":"function"`, ""), `"function":`+function, a.mark()), a.object(`"type":"custom"`, `"custom":{"name":"sh"}`))
	}
	schema := `"json_schema":` + a.object(a.maybe(`"name":"n"`), a.maybe(`"description":"d"`), a.maybe(`"strict":false`), `"schema":`+a.object(`"type":"object"`))
	return a.object(`"model":`+a.one(`"m"`, `"mistral-small"`), `"messages":[`+a.list(a.chatTurn)+"]", a.maybe(`"tools":[`+a.list(tool)+"]"),
		a.maybe(`"max_tokens":9`), a.maybe(`"max_completion_tokens":10`), a.maybe(`"temperature":0`), a.maybe(`"top_p":0.5`), a.maybe(`"n":1`),
		a.maybe(`"stop":"."`, `"stop":["."]`, `"stop":[]`), a.maybe(`"parallel_tool_calls":false`), a.maybe(`"logprobs":true`),
		a.maybe(`"reasoning_effort":"low"`, `"reasoning_effort":"default"`),
		a.maybe(`"tool_choice":"none"`, `"tool_choice":"any"`, `"tool_choice":{"type":"allowed_tools"}`, `"tool_choice":`+a.object(`"type":"function"`, `"function":{"name":"g"}`)),
		a.maybe(`"response_format":`+a.object(a.one(`"type":"text"`, `"type":"json_object"`, `"type":"grammar"`, `"type":"json_schema",`+schema))))
}

// exact decodes a request with its numbers whole, and with a string in the place of content that is one plain text block.
func exact(t testing.TB, body string) map[string]any {
	decoder := json.NewDecoder(strings.NewReader(body))
	decoder.UseNumber()
	var request map[string]any
	if err := decoder.Decode(&request); err != nil {
		t.Fatalf("%v in %s", err, body)
	}
	delete(request, "stream")
	delete(request, "stream_options")
	flatten(request)
	return request
}

func flatten(value any) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			flatten(item)
		}
	case map[string]any:
		for name, member := range v {
			flatten(member)
			if blocks, ok := member.([]any); ok && len(blocks) == 1 && (name == "content" || name == "system") {
				if block, _ := blocks[0].(map[string]any); len(block) == 2 && block["type"] == "text" {
					v[name] = block["text"]
				}
			}
		}
	}
}

// relay takes a client's request through the codec and the log's JSON to a provider.
func relay(t testing.TB, from codec.Codec, to *provider, body string, header http.Header) (llm.Prepared, received) {
	t.Helper()
	req, err := from.Parse([]byte(body), header)
	if err != nil {
		t.Fatalf("%v in %s", err, body)
	}
	return to.prepareAndAsk(t, stored(t, req, to))
}

func (p *provider) prepareAndAsk(t testing.TB, req llm.Request) (llm.Prepared, received) {
	t.Helper()
	prepared := p.Prepare(req)
	if prepared.Failure != nil {
		return prepared, received{}
	}
	p.ask(t, req)
	return prepared, p.last()
}

func TestPropertyARequestArrivesAsItWasSent(t *testing.T) {
	for _, c := range []struct {
		dialect
		codec codec.Codec
		write func(*author) string
	}{{claude, claudeCodec, (*author).claudeRequest}, {chat, chatCodec, (*author).chatRequest}} {
		t.Run(string(c.name), func(t *testing.T) {
			p := c.answering(t, nowhere, "")
			proptest.Check(t, 500, prop.ForAllNoShrink(func(seed uint64) string {
				body := c.write(&author{Rand: rand.New(rand.NewPCG(seed, 0))})
				prepared, got := relay(t, c.codec, p, body, nil)
				if prepared.Failure != nil || prepared.Changes != nil {
					return fmt.Sprint(prepared.Failure, prepared.Changes, " for ", body)
				}
				return cmp.Diff(exact(t, body), exact(t, got.body))
			}, gen.UInt64()))
		})
	}
}

// A route of another dialect is given nothing native, or else refuses by name.
func TestPropertyNothingNativeReachesAnotherDialect(t *testing.T) {
	eachDialect(t, func(t *testing.T, to dialect) {
		p := to.answering(t, nowhere, "")
		proptest.Check(t, 150, prop.ForAllNoShrink(func(seed uint64) string {
			a := &author{Rand: rand.New(rand.NewPCG(seed, 0))}
			from, body := claudeCodec, a.claudeRequest()
			if to.name == llm.Anthropic || to.name != llm.OpenAIChat && seed%2 == 0 {
				from, body = chatCodec, a.chatRequest()
			}
			prepared, got := relay(t, from, p, body, nil)
			if failure := prepared.Failure; failure != nil && failure.Unsupported == "" {
				return failure.Error()
			}
			for _, word := range []string{"hologram", "encrypted_index", "task_budget", "llmbus:", `"S"`, `"R"`, `"D"`} {
				if strings.Contains(got.body, word) {
					return word + " is in " + got.body
				}
			}
			return ""
		}, gen.UInt64()))
	})
}
