package gateway

import (
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
)

// FuzzNATSCall wants every request that is read and accepted to be storable.
func FuzzNATSCall(f *testing.F) {
	f.Add(`{"session":"s","id":"c","prompt":"hi","wait":false,"labels":{"a":"b"},"deadline":"2030-01-02T03:04:05Z"}`)
	f.Add(`{"messages":[{"role":"assistant","content":[{"type":"tool-call","id":"c","name":"f"}],"source":{"replayState":{"blocks":[{}]}}},
		{"role":"user","content":[{"type":"tool-result","toolCallId":"c","content":[{"type":"text","text":"ok"}]}]},{"role":"user","content":"x"}],
		"tools":[{"name":"f","parameters":{}}],"options":{"maxTokens":1,"extra":{"gemini":{"a":[1]}}}}`)
	f.Fuzz(func(t *testing.T, body string) {
		var call callRequest
		if decodeStrictly([]byte(body), &call) != nil {
			return
		}
		req := call.busRequest("")
		input, _ := new(events.State).Submit(events.Submission{Messages: req.Messages, Request: events.Request{Tools: req.Tools, Options: req.Options}})
		for _, data := range input {
			if _, err := events.Seal(events.Event{Data: data}); err != nil {
				t.Errorf("%s cannot be stored: %v", data.EventType(), err)
			}
		}
	})
}
