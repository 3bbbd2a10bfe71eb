package llm_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

func native(d dialect, object string) llm.Native {
	return llm.Native{Dialect: d.name, JSON: llm.RawJSON(object)}
}

func nativeBlock(d dialect, object string) llm.Block {
	return llm.Block{Type: llm.BlockNative, Native: native(d, object)}
}

func changesOf(prepared llm.Prepared) (list []string) {
	for _, c := range prepared.Changes {
		list = append(list, string(c.Action)+" "+c.Field)
	}
	slices.Sort(list)
	return slices.Compact(list)
}

func TestDocumentsOnEveryDialect(t *testing.T) {
	pdf, notes := llm.Document("application/pdf", []byte("pdf")), llm.Document("text/markdown", []byte("notes"))
	notes.Name = "n.md"
	linked := llm.Block{Type: llm.BlockDocument, URL: "https://files.test/a"}
	for d, want := range map[*dialect][3]string{
		&claude: {`"source":{"type":"base64","media_type":"application/pdf","data":"cGRm"}`, `"source":{"type":"text","media_type":"text/plain","data":"notes"},"title":"n.md"`,
			`{"type":"document","source":{"type":"url","url":"https://files.test/a"}}`},
		&chat:      {`"file":{"filename":"document.pdf","file_data":"data:application/pdf;base64,cGRm"}`, `"n.md\n\nnotes"`, `"file_data":"https://files.test/a"`},
		&responses: {`"type":"input_file","filename":"document.pdf","file_data":"data:application/pdf;base64,cGRm"`, `"n.md\n\nnotes"`, `"file_url":"https://files.test/a"`},
		&google:    {`"inlineData":{"mimeType":"application/pdf","data":"cGRm"}`, `"n.md\n\nnotes"`, `"fileData":{"mimeType":"application/pdf","fileUri":"https://files.test/a"}`},
	} {
		for i, document := range []llm.Block{pdf, notes, linked} {
			for _, req := range []llm.Request{history(llm.User(document)), history(hello.Messages[0], assistant(call("a", "f", "")), llm.ToolResult("a", document))} {
				contains(t, d.sendTo(t, "https://openrouter.ai/api", req).body, want[i])
			}
		}
	}
	equal(t, "unsupported", chat.answering(t, nowhere, "").Prepare(history(llm.User(linked))).Failure.Unsupported, "messages")
}

func TestSystemBlocks(t *testing.T) {
	req := hello
	req.System, req.SystemBlocks = "A", []llm.Block{cached(llm.Text("B"), llm.Cache1h)}
	wantFields(t, claude.encode(t, req), `{"system":[{"type":"text","text":"A"},{"type":"text","text":"B","cache_control":{"type":"ephemeral","ttl":"1h"}}]}`)
	contains(t, chat.encode(t, req), `{"role":"system","content":"A\n\nB"}`)
	contains(t, chat.sendTo(t, "https://openrouter.ai", req).body, `{"type":"text","text":"B","cache_control"`)
	contains(t, responses.encode(t, req), `[{"type":"input_text","text":"A"},{"type":"input_text","text":"B"}]`)
	contains(t, google.encode(t, req), `"parts":[{"text":"A"},{"text":"B"}]`)
}

func TestWhatIsNativeGoesOnlyToItsDialect(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		text := llm.Text("hi")
		text.Native = native(d, `{"inText":1}`)
		replied := history(llm.User(text), assistant(nativeBlock(d, `{"type":"inReply"}`), llm.Text("ok")), hello.Messages[0])
		replied.Tools = []llm.Tool{{Name: "f", Native: native(d, `{"inTool":1}`)}}
		for _, to := range dialects {
			p := to.answering(t, nowhere, "")
			prepared, got := p.prepareAndAsk(t, replied)
			for _, word := range []string{"inText", "inReply", "inTool"} {
				equal(t, word+" reaches "+string(to.name), strings.Contains(got.body, word), to.name == d.name)
			}
			equal(t, "recorded", slices.Contains(changesOf(prepared), "dropped tools.inTool"), to.name != d.name)

			system := hello
			system.SystemBlocks = []llm.Block{nativeBlock(d, `{"type":"whole"}`)}
			for field, req := range map[string]llm.Request{
				"messages": history(hello.Messages[0], assistant(call("a", "f", "")), llm.ToolResult("a", nativeBlock(d, `{"type":"whole"}`))),
				"tools[0]": with(llm.Options{}, llm.Tool{Type: "whole", Native: native(d, `{"type":"whole"}`)}),
				"system":   system,
			} {
				if prepared, got := p.prepareAndAsk(t, req); to.name == d.name {
					contains(t, got.body, `{"type":"whole"}`)
				} else {
					contains(t, prepared.Failure.Message, `"whole"`, string(d.name))
					equal(t, "unsupported", prepared.Failure.Unsupported, field)
				}
			}
		}
	})
}

func TestEveryChangeIsRecorded(t *testing.T) {
	for d, want := range map[*dialect]string{
		&chat:      "added messages, dropped cache, dropped messages, replaced messages",
		&responses: "added messages, dropped cache, dropped messages, replaced messages",
		&claude:    "dropped messages, dropped options.reasoningBudget, replaced cache, replaced messages",
		&google:    "added messages, dropped cache, dropped messages, replaced messages",
	} {
		equal(t, string(d.name), strings.Join(changesOf(d.answering(t, nowhere, "").Prepare(everything)), ", "), want)
		equal(t, "a plain request's", d.answering(t, nowhere, "").Prepare(with(llm.Options{MaxTokens: 9})).Changes, nil)
	}
	equal(t, "changes", changesOf(google.answering(t, nowhere, "").Prepare(with(llm.Options{ReasoningEffort: "max"}))), []string{"replaced options.reasoningEffort"})

	var crowd strings.Builder
	for i := range 100 {
		fmt.Fprintf(&crowd, `"f%d":1,`, i)
	}
	prepared, _ := relay(t, chatCodec, google.answering(t, nowhere, ""), `{"model":"m",`+crowd.String()+hi+"}", http.Header{"Openai-Beta": {"b"}})
	equal(t, "the last change", prepared.Changes[len(prepared.Changes)-1], llm.Change{Field: "request", Action: llm.Replaced, Reason: "further changes", Count: 37})
}

func TestClientsRequestChangesOnlyWhereItWouldBeRefused(t *testing.T) {
	for _, c := range []struct{ host, fields, want, change string }{
		{"api.openai.com", `"model":"gpt-4o","max_tokens":9`, `{"max_tokens":9}`, ""},
		{"api.openai.com", `"model":"gpt-5","max_tokens":9`, `{"max_tokens":null,"max_completion_tokens":9}`, "replaced max_tokens"},
		{"api.deepseek.com", `"reasoning_effort":"high"`, `{"reasoning_effort":"high","thinking":null}`, ""},
		{"api.mistral.ai", `"reasoning_effort":"low"`, `{"reasoning_effort":"high"}`, "replaced options.reasoningEffort"},
		{"openrouter.ai", `"reasoning_effort":"low"`, `{"reasoning_effort":"low","reasoning":null}`, ""},
	} {
		prepared, got := relay(t, chatCodec, chat.answering(t, "https://"+c.host, ""), plus(c.fields), nil)
		wantFields(t, got.body, c.want)
		equal(t, c.fields, strings.Join(changesOf(prepared), ""), c.change)
	}
}

func TestClientsSpellingYieldsToAChangedOption(t *testing.T) {
	for _, c := range []struct {
		dialect
		codec        codec.Codec
		fields, want string
	}{
		{claude, claudeCodec, `"thinking":{"type":"enabled","budget_tokens":9000,"x":1},"tool_choice":{"type":"any","x":1},"output_format":{"schema":{"a":1}}`,
			`{"thinking":{"type":"disabled"},"tool_choice":{"type":"auto"},"output_format":null,"output_config":{"format":{"type":"json_schema","schema":{"b":1}}}}`},
		{chat, chatCodec, `"max_completion_tokens":9000,"stop":"a","tool_choice":"any","response_format":{"type":"text"}`,
			`{"max_completion_tokens":5,"stop":["b"],"tool_choice":"auto","response_format":{"type":"json_schema","json_schema":{"name":"response","schema":{"b":1}}}}`},
	} {
		req, err := c.codec.Parse([]byte(plus(c.fields)), nil)
		if err != nil {
			t.Fatal(err)
		}
		req.Options = llm.Options{
			Native: req.Options.Native, MaxTokens: 5, Stop: []string{"b"}, ReasoningEffort: "none",
			ToolChoice: &llm.ToolChoice{Mode: llm.ToolAuto}, Format: &llm.Format{Schema: json.RawMessage(`{"b":1}`)},
		}
		wantFields(t, c.encode(t, req.Request), c.want)
	}
}

func TestBetasJoinTheRoutesOwn(t *testing.T) {
	asking := func(d dialect) llm.Request {
		return with(llm.Options{MaxTokens: 9, Betas: map[llm.Dialect][]string{d.name: {"b", "c"}}})
	}
	for own, want := range map[string]string{"a, b": "a,b,c", "": ""} {
		p := serve(t, claude, streamOf(""), func(e *llm.Endpoint) { e.Headers = map[string]string{"anthropic-beta": own} })
		prepared, got := p.prepareAndAsk(t, asking(claude))
		equal(t, "header", got.Header.Get("Anthropic-Beta"), want)
		equal(t, "dropped", prepared.Changes != nil, want == "")
		_, got = p.prepareAndAsk(t, hello)
		equal(t, "the next request's header", got.Header.Get("Anthropic-Beta"), own)
	}
	equal(t, "changes", changesOf(google.answering(t, nowhere, "").Prepare(asking(google))), []string{"dropped options.betas"})
}

func TestBadNativeInputIsNamed(t *testing.T) {
	broken, system := native(chat, "{"), hello
	system.SystemBlocks = []llm.Block{llm.Image("image/png", []byte("x"))}
	for want, req := range map[string]llm.Request{
		"messages[0]: native needs": history(llm.Message{Role: llm.RoleUser, Content: hello.Messages[0].Content, Native: broken}),
		"500 levels":                history(llm.User(nativeBlock(chat, nested(llm.MaxNesting+1)))),
		"needs its native JSON":     history(llm.User(llm.Block{Type: llm.BlockNative})),
		"a document needs":          history(llm.User(llm.Block{Type: llm.BlockDocument})),
		"tools[0]: native needs":    with(llm.Options{}, llm.Tool{Name: "f", Native: broken}),
		"tools[0] has a type":       with(llm.Options{}, llm.Tool{Type: "search"}),
		"options: native needs":     with(llm.Options{Native: broken}),
		"options.betas":             with(llm.Options{Betas: map[llm.Dialect][]string{llm.Anthropic: {"a\r\nX-Api-Key: b"}}}),
		"systemBlocks":              system,
	} {
		chat.answering(t, nowhere, "").ask(t, req).wantFailure(t, llm.CodeInvalidRequest, want)
	}
	for _, c := range []llm.Chunk{{Type: llm.ChunkBlockEnd, Block: &llm.Block{Type: llm.BlockText, Native: broken}}, {Type: llm.ChunkNativeDelta, Native: &broken}} {
		if text, err := c.AppendJSON(nil); err == nil {
			t.Errorf("stored %s", text)
		}
	}
	contains(t, fmt.Sprint(system.CheckStorable()), "systemBlocks")
}

func TestWordsInASchemaAreNoCredentials(t *testing.T) {
	const schema = `{"properties":{"headers":{"type":"object"},"api_key":"x"}}`
	req := with(extra(chat, `{"guided_json":`+schema+`,"headers":{},"a":[[[[[[[{"api_key":"far from any that a vendor reads"}]]]]]]]}`),
		llm.Tool{Type: "custom", Native: native(chat, `{"input_schema":`+schema+"}")})
	if err := req.CheckStorable(); err != nil {
		t.Error(err)
	}
}

func TestRequestOfAClientThatALogHasAddedTo(t *testing.T) {
	mixed := history(hello.Messages[0], assistant(call("a", "f", "")), llm.User(llm.ToolResult("a").Content[0], llm.Text("and")))
	mixed.Options.Native = native(chat, "{}")
	contains(t, chat.encode(t, mixed), `"tool_call_id":"a"},{"role":"user","content":"and"}`)

	// The loop's first step came from a fallback, so Anthropic would refuse a budget.
	mixed.Messages[1].Source.Model = "another"
	mixed.Options = llm.Options{MaxTokens: 9000, ReasoningBudget: 2000, Native: native(claude, `{"thinking":{"type":"enabled","budget_tokens":2000}}`)}
	prepared, got := claude.answering(t, nowhere, "").prepareAndAsk(t, mixed)
	wantFields(t, got.body, `{"thinking":null}`)
	equal(t, "changes", changesOf(prepared), []string{"dropped options.reasoningBudget"})
}
