package harness_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/harness"
	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/events"
)

var lines = map[string]string{
	"start":       `"step/start","data":{"turn":1,"step":1}`,
	"end":         `"step/end","data":{"turn":1,"step":1}`,
	"context":     `"request/context","data":{"provider":"asked","model":"m"}`,
	"user":        `"user/message","data":{"content":[]}`,
	"text":        `"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"text-delta","index":0,"text":"a"}}`,
	"stop":        `"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"finish","reason":{"kind":"stop"}}}`,
	"error":       `"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"finish","reason":{"kind":"error","failure":{"code":"SERVER"}}}}`,
	"retry":       `"llm/retry","data":{"turn":1,"step":1,"provider":"tried","retry":1,"maxRetries":2,"delayMs":5,"failure":{"code":"SERVER"}}`,
	"started":     `"llm/retry-started","data":{"turn":1,"step":1,"retry":1}`,
	"message":     `"assistant/message","data":{"turn":1,"step":1,"message":{"content":[],"source":{"provider":"answered"}}}`,
	"interrupted": `"assistant/message","data":{"turn":1,"step":1,"interrupted":true,"message":{"content":[]}}`,
	"damaged":     `oops`,
	"cancel":      `"turn/end","data":{"turn":1,"reason":{"kind":"aborted"}}`,
	"failure":     `"turn/end","data":{"turn":1,"reason":{"kind":"error","error":{"code":"AUTH"}}}`,
}

// converted describes the converted log, and fails if one of its calls breaks a rule of llmbus.
func converted(names []string) (string, error) {
	file := `{"type":"session","version":0,"id":"s"}` + "\n"
	for _, name := range names {
		file += `{"type":` + lines[name] + "}\n"
	}
	var said []string
	var call *events.Call
	for e, err := range harness.Convert(events.ReadFile(strings.NewReader(file))) {
		if err == nil && call != nil {
			err = call.Apply(e)
		}
		if err != nil {
			return "", err
		}
		switch d := e.Data.(type) {
		case *events.UserMessage:
			said = append(said, "user")
		case *events.Request:
			said, call = append(said, "request("+d.Route+")"), &events.Call{Request: d, Phase: events.Queued}
		case *events.Attempt:
			said = append(said, "attempt")
		case *events.RequestError:
			said = append(said, string(d.Failure.Code))
		case *events.Retry:
			said = append(said, fmt.Sprintf("wait(%d)", d.DelayMs))
		case *events.Message:
			said, call = append(said, "message"), nil
		case *events.Failed:
			said, call = append(said, "failed("+string(d.Reason)+")"), nil
		}
	}
	return strings.Join(said, " "), nil
}

func TestAStepBecomesACall(t *testing.T) {
	for log, want := range map[string]string{
		"start user context text stop message end":       "user request(asked) attempt message",
		"start text message":                             "request() attempt message",
		"start text interrupted end cancel":              "request() attempt ABORTED failed()",
		"start error retry started text stop message":    "request() attempt SERVER wait(5) attempt message",
		"start retry retry retry":                        "request() attempt SERVER wait(5) attempt SERVER wait(5) attempt SERVER wait(5)",
		"start error text stop message":                  "request() attempt SERVER wait(0) attempt message",
		"start error retry end cancel":                   "request() attempt SERVER wait(5) failed(stopped)",
		"start error retry end failure":                  "request() attempt SERVER wait(5) attempt AUTH failed()",
		"start end failure":                              "request() attempt AUTH failed()",
		"start text":                                     "request() attempt",
		"text stop text stop":                            "request() attempt message request() attempt",
		"context start error end start text end started": "request(asked) attempt SERVER failed() request(asked) attempt ABORTED failed()",
	} {
		if got, err := converted(strings.Fields(log)); got != want || err != nil {
			t.Errorf("%s:\ngot  %s, %v\nwant %s", log, got, err, want)
		}
	}
}

func TestEveryConvertedCallKeepsTheRules(t *testing.T) {
	names := strings.Fields("start end context user text stop error retry started message interrupted cancel failure")
	proptest.Check(t, 500, prop.ForAll(func(seed uint64) (bool, error) {
		r := rand.New(rand.NewPCG(seed, 0))
		log := make([]string, r.IntN(16))
		for i := range log {
			log[i] = names[r.IntN(len(names))]
		}
		if _, err := converted(log); err != nil {
			return false, fmt.Errorf("%v: %w", log, err)
		}
		return true, nil
	}, gen.UInt64()))
}

func TestDamageIsPassedOn(t *testing.T) {
	if _, err := converted([]string{"start", "damaged", "text"}); !errors.As(err, new(*events.LineError)) {
		t.Errorf("err = %v, want a LineError", err)
	}
}
