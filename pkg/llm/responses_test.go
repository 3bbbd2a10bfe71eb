package llm_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
)

// responsesCodec returns a codec that is ready to write a response.
func responsesCodec(tools ...llm.Tool) *openairesponses.Codec {
	c := &openairesponses.Codec{}
	c.Answering(openairesponses.ID{Session: "s_1", Call: "c"}, llm.Request{Tools: tools})
	return c
}

func (a *author) inputPart() string {
	return a.one(
		a.object(a.one(`"type":"input_text"`, `"type":"output_text"`), `"text":`+a.one(a.text(), a.text(), `""`)), a.unknownBlock(),
		a.object(`"type":"input_image"`, a.one(`"image_url":"https://files.test/a"`, `"image_url":"data:image/png;base64,AAAA"`, `"file_id":"f"`), a.maybe(`"detail":"auto"`, `"detail":"low"`)),
		a.object(`"type":"input_file"`, a.one(`"file_id":"f"`, `"file_data":"data:text/plain;base64,AAAA"`, `"file_url":"https://files.test/a"`, `"file_data":"AAAA"`), a.maybe(`"filename":"a.pdf"`)))
}

func (a *author) outputPart() string {
	return a.one(a.unknownBlock(), a.object(`"type":"refusal"`, `"refusal":"no"`),
		a.object(`"type":"output_text"`, `"text":`+a.text(), a.maybe(`"annotations":[]`, `"annotations":[{"url":"encrypted_index"}]`)))
}

func (a *author) outputItem() string {
	id := a.maybe(`"id":"i1"`, `"id":"i2","status":"completed"`)
	return a.one(
		a.object(a.one(`"type":"message"`, ""), `"role":"assistant"`, id, a.content(a.outputPart), a.maybe(`"phase":"commentary"`)),
		a.object(`"type":"reasoning"`, id, `"summary":[`+a.maybe(`{"type":"summary_text","text":"a"},{"type":"summary_text","text":"b"}`)+`]`,
			a.maybe(`"encrypted_content":"S"`), a.maybe(`"content":[{"type":"reasoning_text","text":"hm"}]`)),
		a.object(`"type":"hologram_call"`, id, `"output":null`))
}

func (a *author) responsesTurn() string {
	message := func(role string, part func() string) string {
		return a.object(a.one(`"type":"message"`, ""), `"role":"`+role+`"`, a.content(part), a.maybe(`"id":"m"`))
	}
	switch a.IntN(5) {
	case 0:
		return message("user", a.inputPart)
	case 1:
		return a.list(a.outputItem)
	case 2:
		return message(a.one("system", "developer"), func() string { return a.object(`"type":"input_text"`, `"text":`+a.text()) })
	}
	var results []string
	calls := a.list(func() string {
		id, kind := a.callID(), a.one(`"function_call`, `"custom_tool_call`)
		output := strings.Replace(a.content(a.inputPart), `"content"`, `"output"`, 1)
		results = append(results, a.object(`"type":`+kind+`_output"`, `"call_id":`+id, output, a.maybe(`"status":"completed"`)))
		arguments := map[string]string{`"function_call`: `"arguments":`, `"custom_tool_call`: `"input":`}[kind] + a.one(`""`, `"ls"`, `"{\"input\": \"x\"}"`)
		return a.object(`"type":`+kind+`"`, `"call_id":`+id, a.one(`"name":"f"`, `"name":"sh"`), arguments, a.maybe(`"id":"fc"`, `"namespace":"n"`))
	})
	// Other items may come between a call and its result.
	results = append(results, a.one(a.outputItem(), message("user", a.inputPart), a.object(`"type":"hologram_call_output"`)))
	if a.IntN(3) > 0 {
		results = results[:len(results)-1]
	}
	a.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
	return calls + "," + strings.Join(results, ",")
}

func (a *author) responsesRequest() string {
	function := func(name string) string {
		return a.object(`"type":"function"`, `"name":"`+name+`"`, a.maybe(`"description":""`, `"description":"d"`), a.maybe(`"strict":false`, `"strict":true`), a.maybe(`"parameters":`+a.object()))
	}
	tool := func() string {
		freeform := a.object(`"type":"custom"`, `"name":"sh"`, a.maybe(`"description":"d"`), a.maybe(`"format":{"type":"grammar","syntax":"lark","definition":"start: A"}`))
		namespace := a.object(`"type":"namespace"`, `"name":"n"`, `"description":"d"`, `"tools":[`+function("g")+a.maybe(","+freeform, ","+function("f"))+"]")
		return a.one(function("f"), freeform, namespace, a.object(`"type":"web_search_20990101"`, `"filters":null`))
	}
	schema := `"type":"json_schema","schema":` + a.object(`"type":"object"`) + a.maybe(`,"name":"n"`, `,"name":"n","strict":true`, `,"strict":false`)
	return a.object(`"model":"m"`, `"input":[`+a.list(a.responsesTurn)+"]", a.maybe(`"instructions":`+a.text(), `"instructions":""`), a.maybe(`"tools":[`+a.list(tool)+"]"),
		a.maybe(`"max_output_tokens":9`, `"max_output_tokens":0`), a.maybe(`"temperature":0`), a.maybe(`"top_p":0.5`), a.maybe(`"parallel_tool_calls":false`),
		a.one(`"include":["reasoning.encrypted_content"]`, `"include":["new","reasoning.encrypted_content"]`), `"store":false`,
		a.maybe(`"reasoning":`+a.object(a.one(`"effort":"low"`, `"effort":"new"`, `"summary":"auto"`))),
		a.maybe(`"tool_choice":"none"`, `"tool_choice":{"type":"allowed_tools"}`, `"tool_choice":`+a.object(a.one(`"type":"function"`, `"type":"custom"`), `"name":"sh"`)),
		a.maybe(`"text":`+a.object(`"format":`+a.object(a.one(`"type":"text"`, `"type":"json_object"`, schema)))))
}

func TestPropertyAResponsesRequestArrivesAsItWasSent(t *testing.T) {
	p := responses.answering(t, nowhere, "")
	proptest.Check(t, 1000, prop.ForAllNoShrink(func(seed uint64) string {
		body := (&author{Rand: rand.New(rand.NewPCG(seed, 0))}).responsesRequest()
		prepared, got := relay(t, responsesCodec(), p, body, nil)
		if prepared.Failure != nil || prepared.Changes != nil {
			return fmt.Sprint(prepared.Failure, prepared.Changes, " for ", body)
		}
		return cmp.Diff(exact(t, body), exact(t, got.body))
	}, gen.UInt64()))
}

func TestPropertyNothingOfResponsesReachesAnotherDialect(t *testing.T) {
	for _, to := range []dialect{chat, claude, google} {
		p := to.answering(t, nowhere, "")
		proptest.Check(t, 150, prop.ForAllNoShrink(func(seed uint64) string {
			prepared, got := relay(t, responsesCodec(), p, (&author{Rand: rand.New(rand.NewPCG(seed, 0))}).responsesRequest(), nil)
			if failure := prepared.Failure; failure != nil && failure.Unsupported == "" {
				return failure.Error()
			}
			for _, word := range []string{"hologram", "encrypted_index", "llmbus:", `"S"`, "custom"} {
				if strings.Contains(got.body, word) {
					return word + " is in " + got.body
				}
			}
			return ""
		}, gen.UInt64()))
	}
}

// A provider's items reach the client as they were, and the provider again when the client sends them back.
func TestPropertyOutputItemsGoThereAndBack(t *testing.T) {
	proptest.Check(t, 200, prop.ForAllNoShrink(func(seed uint64) string {
		a := &author{Rand: rand.New(rand.NewPCG(seed, 0))}
		items := []string{
			a.object(`"type":"reasoning"`, `"id":"r"`, `"encrypted_content":"S"`, `"summary":[`+a.list(func() string { return a.object(`"type":"summary_text"`, `"text":`+a.text()) })+"]"),
			a.object(`"type":"hologram_call"`, `"id":"h"`, `"output":null`),
			a.object(`"type":"message"`, `"id":"m"`, `"role":"assistant"`, `"content":[`+a.list(func() string { return a.one(a.outputPart(), `{"type":"new"}`) })+`,{"type":"output_text","text":"."}]`),
			a.object(`"type":"custom_tool_call"`, `"id":"c"`, `"call_id":"a"`, `"name":"sh"`, `"input":"{\"input\":\"x\"}"`),
		}
		for i, item := range items {
			items[i] = strings.ReplaceAll(strings.ReplaceAll(item, "\n", ""), `"text":7`, `"text":null`)
		}
		p := responses.answering(t, nowhere, doneItems(items...)+responses.finish())
		w := p.ask(t, hello).writeFor(t, responsesCodec(), head)
		w.wantValid(t)
		output := string(parse[struct{ Output json.RawMessage }](t, []byte(w.body)).Output)
		want := exact(t, `{"input":[`+strings.Join(items, ",")+"]}")["input"]
		contains(t, w.live, output)
		contains(t, w.whole, output)
		_, back := relay(t, responsesCodec(), p, `{"input":`+output+"}", nil)
		return cmp.Diff([]any{want, want}, []any{exact(t, `{"input":`+output+"}")["input"], exact(t, back.body)["input"]})
	}, gen.UInt64()))
}

func TestResponsesStreamKeepsPartsAndUnknownEvents(t *testing.T) {
	got := responses.read(t, events(
		`{"type":"response.created","response":{"id":"resp_theirs","service_tier":"flex","instructions":"LONG"}}`,
		`{"type":"response.output_item.added","output_index":5,"item":{"type":"reasoning","id":"r","content":[{}]}}`,
		`{"type":"response.reasoning_text.delta","output_index":5,"content_index":0,"delta":"one"}`,
		`{"type":"response.reasoning_text.delta","output_index":5,"content_index":1,"delta":""}`,
		`{"type":"response.reasoning_text.delta","output_index":5,"content_index":1,"delta":"two"}`,
		`{"type":"response.output_item.done","output_index":5,"item":{"type":"reasoning","id":"r2"}}`,
		`{"type":"response.novel","sequence_number":99,"x":1}`, `{"type":"response.bare"}`, `{"type":"bad name\n"}`,
		`{"type":"response.output_item.added","output_index":6,"item":{"type":"hologram_call","id":"h","status":"in_progress"}}`,
		`{"type":"response.hologram_call.shining","output_index":6,"item_id":"h","lux":3}`,
		`{"type":"response.output_item.added","output_index":7,"item":{"type":"function_call","id":"f","call_id":"a","name":"f"}}`,
		`{"type":"response.output_item.done","output_index":7,"item":{"type":"function_call","id":"f","call_id":"a","name":"f","arguments":"{","status":"incomplete"}}`,
		`{"type":"response.incomplete","cost":2,"response":{"service_tier":"flex"}}`))
	c := responsesCodec()
	w := got.writeFor(t, c, head)
	w.wantValid(t)
	contains(t, w.live, `"item_id":"r","output_index":0,"content_index":1,"delta":"two"`, `"content_index":0,"text":"one"`, `,"x":1}`,
		`"item_id":"h","output_index":1,"lux":3}`, `"cost":2`, `"name":"f","arguments":"{"}],`, "event: response.incomplete", "event: response.bare")
	contains(t, w.body, `"id":"resp_c_s_1"`, `"service_tier":"flex"`, `"reason":"max_output_tokens"`)
	if all := w.live + w.body; strings.Contains(all, "LONG") || strings.Contains(all, ":99") || strings.Contains(all, "bad name") || strings.Contains(w.body, "function_call") {
		t.Errorf("too much in %s", all)
	}
	c.NewStream(head).Append(nil, got.chunks)
	equal(t, "ids", c.ProviderIDs(head, codec.Answer{}), map[string]string{"r": "rs_lb0_c_s_1", "r2": "rs_lb0_c_s_1", "h": "item_lb1_c_s_1", "f": "fc_lb2_c_s_1"})
}

func TestResponsesServerItemThatWasCutOffStaysBehind(t *testing.T) {
	_, body := responses.roundTrip(t, responses.say("a")+events(`{"type":"response.output_item.added","item":{"type":"hologram_call"}}`)+responses.finish())
	if strings.Contains(body, "hologram") {
		t.Error(body)
	}
}

func TestResponsesFreeformCallsAreFunctionsElsewhere(t *testing.T) {
	first := responses.read(t, doneItems(
		`{"type":"custom_tool_call","call_id":"a","name":"sh","input":"ls"}`, `{"type":"custom_tool_call","call_id":"b","name":"sh","input":"pwd"}`)+responses.finish())
	next := followUp(t, first)
	contains(t, claude.encode(t, next), `"input":{"input":"ls"}`, `"input":{"input":"pwd"}`)
	equal(t, "the history's own", first.Content[0].Arguments, "ls")
}

func TestResponsesFormat1StateStillGoesBack(t *testing.T) {
	p := responses.answering(t, nowhere, "")
	reply := assistant(llm.Text("found"), thought(""))
	reply.Source.ReplayState = &llm.ReplayState{Issuer: p.Issuer(), Response: json.RawMessage(`{"before":[{"type":"later"}]}`), Blocks: []json.RawMessage{
		json.RawMessage(`{"before":[{"type":"web_search_call","id":"ws"}],"own":{"type":"message","id":"m"}}`),
		json.RawMessage(`{"own":{"type":"reasoning","id":"r","encrypted_content":"E"}}`),
	}}
	p.ask(t, llm.Request{Model: "m", Messages: []llm.Message{reply}})
	contains(t, p.last().body, `{"type":"web_search_call","id":"ws"},{"type":"message","role":"assistant","id":"m"`, `"id":"r"`, `{"type":"later"}]`)
}

// Items of a reply from another dialect must come back as the blocks that are stored, or each turn would rewrite its history.
func TestAnotherDialectsReplyComesBackFromAResponsesClientAsItIsStored(t *testing.T) {
	got := claude.read(t, claudeBlock(`{"type":"thinking"}`, `{"type":"thinking_delta","thinking":"hm"}`, `{"type":"signature_delta","signature":"S"}`)+
		claudeBlock(`{"type":"server_tool_use"}`)+claude.say("ok")+claude.callWith(`{"x":1}`)+claude.finish())
	w := got.writeFor(t, responsesCodec(), head)
	w.wantValid(t)
	req, err := responsesCodec().Parse([]byte(`{"input":`+string(parse[struct{ Output json.RawMessage }](t, []byte(w.body)).Output)+"}"), nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "blocks", req.Messages[0].Content, []llm.Block{thought("hm"), llm.Text("ok"), call("c1", "f", `{"x":1}`)})
	equal(t, "issuer", req.Messages[0].Source.ReplayState.Issuer, got.ReplayState.Issuer)
	equal(t, "signature", string(req.Messages[0].Source.ReplayState.Blocks[0]), string(got.ReplayState.Blocks[0]))
}

// A log may be cut or redacted after a request was read.
func TestResponsesHistoryThatWasEditedIsStillSent(t *testing.T) {
	p := responses.answering(t, nowhere, "")
	parsed, err := responsesCodec().Parse([]byte(`{"input":[{"role":"assistant","content":[{"type":"output_text","text":"long"},{"type":"output_text","text":"er"}]},
		{"type":"function_call","call_id":"a","name":"f"},{"role":"user","content":"wait"},{"type":"function_call_output","call_id":"a","output":"late"}]}`), nil)
	if err != nil {
		t.Fatal(err)
	}
	req := stored(t, parsed, p)
	req.Messages, req.Messages[0].Content[0].Text = req.Messages[:2], "x"
	p.ask(t, req)
	contains(t, p.last().body, `"text":"x"},{"type":"output_text","text":""}`, `"output":"late"}]`)
}

func TestResponsesMessageWithNoPartsGetsOneForItsText(t *testing.T) {
	p := responses.answering(t, nowhere, "")
	parsed, err := responsesCodec().Parse([]byte(`{"input":[{"role":"assistant","content":[]}]}`), nil)
	if err != nil {
		t.Fatal(err)
	}
	req := stored(t, parsed, p)
	req.Messages[0].Content[0].Text = "added"
	p.ask(t, req)
	contains(t, p.last().body, `"content":[{"type":"output_text","text":"added"}]`)
}

type brokenStore struct{}

func (brokenStore) Conversation(string) (llm.Request, error) {
	return llm.Request{}, errors.New("gone")
}
func (brokenStore) Item(string) ([]byte, error) { return nil, errors.New("gone") }

var refusedResponses = map[string]string{
	`{"model":"m"}`: "input: it is missing",
	`{"input":7}`:   "input: want an array",
	`{"input":"hi","previous_response_id":"r"}`:                      "previous_response_id: no responses are stored",
	`{"input":[{"id":"i"}]}`:                                         "input[0]: id: no responses are stored",
	`{"input":"hi","tools":[{"name":"f"}]}`:                          "tools[0]: type: it is missing",
	`{"input":"hi","store":"no"}`:                                    "store: want true or false",
	`{"input":[{"role":"tool","content":"x"}]}`:                      `input[0]: role: "tool" is not supported`,
	`{"input":[{"role":"user"}]}`:                                    "input[0]: content: it is missing",
	`{"input":[{"role":"user","content":[{"text":"x"}]}]}`:           "content[0]: type: it is missing",
	`{"input":[{"role":"user","content":[{"type":"input_text"}]}]}`:  "content[0]: text: it is missing",
	`{"input":[{"role":"assistant","content":7}]}`:                   "input[0]: content: want a string or an array",
	`{"input":[{"type":"function_call","name":"f"}]}`:                "input[0]: a tool call needs an id",
	`{"input":[{"type":"function_call_output","output":""}]}`:        "input[0]: call_id: it is missing",
	`{"input":[{"type":"more","tools":[{"authorization":"sk-1"}]}]}`: "may hold no credential",
}

func TestResponsesRefusalsNameTheField(t *testing.T) {
	for body, want := range refusedResponses {
		_, err := responsesCodec().Parse([]byte(body), nil)
		contains(t, fmt.Sprint(err), want)
	}
	_, err := (&openairesponses.Codec{Store: brokenStore{}}).Parse([]byte(`{"input":[{"type":"item_reference","id":"i"}]}`), nil)
	contains(t, fmt.Sprint(err), "input[0]: id: gone")
}

// FuzzParseResponses requires that whatever is read can be stored, repeated in a response, listed and sent.
func FuzzParseResponses(f *testing.F) {
	for body := range refusedResponses {
		f.Add(body)
	}
	for seed := range uint64(20) {
		f.Add((&author{Rand: rand.New(rand.NewPCG(seed, 0))}).responsesRequest())
	}
	own, other := responses.answering(f, nowhere, ""), claude.answering(f, nowhere, "")
	f.Fuzz(func(t *testing.T, body string) {
		c := responsesCodec()
		req, err := c.Parse([]byte(body), nil)
		if err != nil {
			return
		}
		c.Answering(openairesponses.ID{}, req.Request)
		parse[any](t, c.Reply(head, codec.Answer{}))
		for _, item := range c.InputItems(req.Request) {
			parse[any](t, item)
		}
		for _, p := range []*provider{own, other} {
			p.requests = nil
			if prepared, got := p.prepareAndAsk(t, stored(t, req, p)); prepared.Failure == nil {
				parse[any](t, []byte(got.body))
			}
		}
	})
}
