package events_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func nested(depth int) json.RawMessage {
	return json.RawMessage(strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth))
}

func TestInputNestedTooDeepIsRefused(t *testing.T) {
	s := newSession(t)
	sub := s.submission(user("hi"))
	sub.Request.Tools = []llm.Tool{{Name: "f", Parameters: nested(llm.MaxNesting + 1)}}
	_, err := s.Submit(sub)
	wantError(t, err, "tools[0]: the JSON is nested deeper than the limit of 500")
	_, err = events.NewCustom("app/note", nested(llm.MaxNesting+1))
	wantError(t, err, "limit of 500")
}

func TestWhateverIsAcceptedPassesVerify(t *testing.T) {
	s := newSession(t)
	for _, schema := range []json.RawMessage{nested(llm.MaxNesting), json.RawMessage(`{"a":1,"a":2}`)} {
		s.add(must(events.NewCustom("app/note", schema)))
		sub := s.submission(user("hi"))
		sub.Request.Tools = []llm.Tool{{Name: "f", Parameters: schema}}
		s.submit(sub)
		s.attempt(finish(llm.FinishPaused))
	}
	checkBreaches(t, "the file", events.Verify(read(fileOf(s.log))), "")
}

func TestVerifyComparesTheProvidersResponse(t *testing.T) {
	s := newSession(t)
	s.ask(user("hi"))
	last := finish(llm.FinishStop)
	last.Response = &llm.Response{ID: "r1"}
	s.stream(delta("a"), last)
	message := s.ending().(*events.Message)
	message.Response = &llm.Response{ID: "r2"}
	s.add(message)
	checkBreaches(t, "the file", events.Verify(read(fileOf(s.log))), "7: its response is not that of the finish")
}
