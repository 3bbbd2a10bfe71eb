package llm_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
	"github.com/llmbus/llmbus/pkg/llm/gemini"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
)

// dialect is an adapter, and enough of its wire format to write any test for all four.
type dialect struct {
	name llm.Dialect
	new  func(llm.Endpoint) (llm.Adapter, error)

	text     string   // an event, with %s for the JSON of a piece of text
	call     string   // the events of a call, a line each, with %s for the JSON of its arguments' text
	stop     string   // the event with the finish reason
	last     []string // what follows it
	usage    string   // an event that counts 7 input tokens and ends nothing
	failure  string   // an event, with %s for an error object
	nothings []string // events that say nothing

	outline func(t testing.TB, body string) []entry
	validID *regexp.Regexp
}

var (
	chat = dialect{
		name: llm.OpenAIChat, new: openaichat.New, outline: outlineChat, validID: regexp.MustCompile(`^.+$`),
		text:     `{"choices":[{"index":0,"delta":{"content":%s}}]}`,
		call:     `{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c1","function":{"name":"f","arguments":%s}}]}}]}`,
		stop:     `{"choices":[{"delta":{},"finish_reason":"stop"}]}`,
		last:     []string{"[DONE]"},
		usage:    `{"choices":[],"usage":{"prompt_tokens":7}}`,
		failure:  `{"error":%s}`,
		nothings: []string{`{"choices":[]}`, `{"choices":[{"index":0}]}`, `{"choices":null,"error":null}`, `{}`},
	}
	responses = dialect{
		name: llm.OpenAIResponses, new: openairesponses.New, outline: outlineResponses, validID: regexp.MustCompile(`^[\w-]{1,64}$`),
		text:     `{"type":"response.output_text.delta","output_index":0,"delta":%s}`,
		call:     `{"type":"response.output_item.done","output_index":1,"item":{"type":"function_call","call_id":"c1","name":"f","arguments":%s}}`,
		stop:     `{"type":"response.completed","response":{"status":"completed"}}`,
		failure:  `{"type":"response.failed","response":{"status":"failed","error":%s,"usage":{"input_tokens":7}}}`,
		usage:    `{"type":"response.in_progress"}`, // usage comes only with the end
		nothings: []string{`{"type":"keepalive"}`, `{"type":"response.audio.delta","delta":{"new":1}}`, `{}`},
	}
	claude = dialect{
		name: llm.Anthropic, new: anthropic.New, outline: outlineAnthropic, validID: regexp.MustCompile(`^[\w-]{1,64}$`),
		text: `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":%s}}`,
		call: `{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"c1","name":"f","input":{}}}` + "\n" +
			`{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":%s}}`,
		stop:     `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`,
		last:     []string{`{"type":"message_stop"}`},
		usage:    `{"type":"message_start","message":{"content":[],"usage":{"input_tokens":7}}}`,
		failure:  `{"type":"error","error":%s}`,
		nothings: []string{`{"type":"ping"}`, `{"type":"something_new"}`, `{"type":"content_block_stop","index":9}`, `{}`},
	}
	google = dialect{
		name: llm.Gemini, new: gemini.New, outline: outlineGemini, validID: regexp.MustCompile(`^.*$`),
		text:     `{"candidates":[{"content":{"parts":[{"text":%s}]}}]}`,
		call:     `{"candidates":[{"content":{"parts":[{"functionCall":{"id":"c1","name":"f","args":{"raw":%s}}}]}}]}`,
		stop:     `{"candidates":[{"finishReason":"STOP"}]}`,
		usage:    `{"usageMetadata":{"promptTokenCount":7}}`,
		failure:  `{"error":%s}`,
		nothings: []string{`{"candidates":[]}`, `{"candidates":[{"content":{"parts":[{},{"text":""},{"thought":true}]}}]}`, `{}`},
	}
	dialects = []dialect{chat, responses, claude, google}
)

func eachDialect(t *testing.T, test func(t *testing.T, d dialect)) {
	for _, d := range dialects {
		t.Run(string(d.name), func(t *testing.T) { test(t, d) })
	}
}

func quote(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted)
}

// say returns the events that carry the pieces of a text.
func (d dialect) say(pieces ...string) string {
	var stream strings.Builder
	for _, piece := range pieces {
		stream.WriteString(events(fmt.Sprintf(d.text, quote(piece))))
	}
	return stream.String()
}

func (d dialect) callWith(arguments string) string {
	return events(strings.Split(fmt.Sprintf(d.call, quote(arguments)), "\n")...)
}

func (d dialect) fail(errorObject string) string { return events(fmt.Sprintf(d.failure, errorObject)) }

func (d dialect) finish() string { return events(d.stop) + events(d.last...) }

// checkHistory holds a request to what every provider demands: each call is
// answered, in order, before anything else is said, and no id is used twice.
func (d dialect) checkHistory(t testing.TB, body string) {
	t.Helper()
	var waiting, used []string
	answering := false
	for _, e := range d.outline(t, body) {
		switch {
		case e.kind == "call":
			if !d.validID.MatchString(e.id) || (e.id != "" && slices.Contains(used, e.id)) {
				t.Errorf("%s would refuse the call id %q", d.name, e.id)
			}
			waiting, used = append(waiting, e.id), append(used, e.id)
		case e.kind == "result":
			if len(waiting) == 0 || waiting[0] != e.id {
				t.Fatalf("%s: the result for %q comes while %q wait", d.name, e.id, waiting)
			}
			waiting = waiting[1:]
			answering = len(waiting) > 0
		case answering, e.role != "assistant" && len(waiting) > 0:
			t.Fatalf("%s: a %s %s comes while %q wait", d.name, e.role, e.kind, waiting)
		}
	}
	if len(waiting) > 0 {
		t.Errorf("%s: %q are never answered", d.name, waiting)
	}
}
