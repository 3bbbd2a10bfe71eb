package llm_test

import (
	"io"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

// fuzzStream holds any bytes to the adapter's contract, whole and in pieces,
// and requires that whatever succeeds can be sent back, and to any client.
func fuzzStream(f *testing.F, d dialect, seeds ...string) {
	f.Add(events(d.usage) + d.say("a", "🦊") + d.callWith(`{"x":1}`) + d.finish())
	f.Add(events(d.nothings...) + d.fail(`{"code":429,"message":"try again in 2s"}`))
	for _, seed := range seeds {
		f.Add(seed + d.finish())
	}
	var stream string
	var pieceBytes int
	p := d.inMemory(f, llm.Endpoint{BaseURL: nowhere}, func() io.Reader { return pieces{strings.NewReader(stream), func() int { return pieceBytes }} })
	f.Fuzz(func(t *testing.T, input string) {
		p.CloseIdleConnections() // the last input's reader is done with
		stream, pieceBytes, p.requests = input, len(input)+1, nil
		whole := p.ask(t, hello)
		p.CloseIdleConnections()
		pieceBytes = 5
		equal(t, "in pieces", p.ask(t, hello).comparable(), whole.comparable())
		if whole.Finish.Succeeded() {
			for _, c := range append([]codec.Codec{responsesCodec()}, codecs...) {
				whole.writeFor(t, c, head).wantValid(t)
			}
			p.ask(t, followUp(t, whole))
			equal(t, "requests", p.count(), 3)
			parse[any](t, []byte(p.last().body))
		}
	})
}

func FuzzOpenAIChat(f *testing.F) {
	fuzzStream(f, chat,
		fragments(fragment(0, "a", "f", "{"), fragment(0, "b", "", "}"), fragment(-1, "", "g", "")),
		chatDeltas(`{"reasoning_content":"\ud83e"}`, `{"content":[{"thinking":[{"text":"\udd8a"}]}]}`,
			`{"reasoning_details":[{"type":"reasoning.text","text":"a","signature":"s","index":0}],"extra_content":{"a":1}}`))
}

func FuzzOpenAIResponses(f *testing.F) {
	fuzzStream(f, responses,
		doneItems(`{"type":"reasoning","summary":[{"text":"a"}],"encrypted_content":"e"}`, `{"type":"web_search_call"}`, `{"type":"message","id":"m","content":[{"text":"b"}]}`),
		events(`{"type":"response.output_item.added","item":{"type":"function_call","id":"x","name":"f"}}`, `{"type":"response.function_call_arguments.delta","item_id":"x","delta":"{"}`,
			`{"type":"response.completed","response":{"output":[{"type":"function_call","call_id":"a","arguments":"{}"}]}}`))
}

func FuzzAnthropic(f *testing.F) {
	fuzzStream(f, claude,
		claudeBlock(`{"type":"thinking"}`, `{"type":"thinking_delta","thinking":"a"}`, `{"type":"signature_delta","signature":"s"}`)+
			claudeBlock(`{"type":"server_tool_use"}`, `{"type":"input_json_delta","partial_json":"{}"}`)+
			claudeBlock(`{"type":"text","text":"b"}`, `{"type":"citations_delta","citation":{"a":1}}`))
}

func FuzzGemini(f *testing.F) {
	fuzzStream(f, google,
		events(googleParts(`{"text":"a","thought":true,"thoughtSignature":"s"},{"executableCode":{"code":"1"}},{"functionCall":{"name":"f","willContinue":true}}`),
			googleParts(partialArgs(`{"jsonPath":"$.a[0]['b']","stringValue":"c"},{"jsonPath":"$.d","numberValue":1}`))))
}
