package mock_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

func TestWhenAnswersByWhatARequestSays(t *testing.T) {
	paths := byDialect("/chat/completions", "/responses", "/messages", "/models/m:streamGenerateContent?alt=sse")
	// Each has a system prompt, a user's message, the model's tool call and its result.
	bodies := byDialect(
		`"messages":[{"role":"system","content":%q},{"role":"user","content":%q},{"role":"assistant","content":%q},{"role":"tool","content":%q}]`,
		`"instructions":%q,"input":[{"role":"user","content":[{"type":"input_text","text":%q}]},{"type":"function_call","arguments":%q},{"type":"function_call_output","output":%q}]`,
		`"system":[{"type":"text","text":%q}],"messages":[{"role":"user","content":%q},{"role":"assistant","content":%q},{"role":"user","content":[{"type":"tool_result","content":%q}]}]`,
		`"systemInstruction":{"parts":[{"text":%q}]},"contents":[{"role":"user","parts":[{"text":%q}]},{"role":"model","parts":[{"text":%q}]},{"role":"user","parts":[{"functionResponse":{"response":{"output":%q}}}]}]`,
	)
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		s := mock.Start(t,
			mock.When("Oslo", mock.Say("cold")), mock.Say("plain 1"), mock.When("São", mock.Say("warm")),
			mock.When("Oslo", mock.Say("still cold")), mock.When("user", mock.Say("a role")), mock.Say("plain 2"),
			mock.When("judge", mock.Say("guilty")),
		)
		for i, c := range []struct{ system, user, model, result, want string }{
			{"", "Oslo", "", "São Paulo", "warm"}, // the latest message wins
			{"", "hello", "Oslo", "", "plain 1"},  // the model's own words do not count
			{"a judge", "Oslo", "", "", "cold"},
			{"", "Oslo", "", "São Paulo", "still cold"}, // a spent text is passed over
			{"a judge", "Oslo", "", "", "guilty"},
			{"", "Oslo", "", "", "plain 2"},
		} {
			messages := strings.ReplaceAll(fmt.Sprintf(bodies[d], c.system, c.user, c.model, c.result), "ã", `\u00e3`)
			send(t, http.MethodPost, s.URL+paths[d], `{"model":"m","stream":true,"tools":[{"name":"Oslo"}],`+messages+`}`)
			if r := ended(t, s, i+1); r.Text != c.want {
				t.Errorf("%+v was answered with %q (%s)", c, r.Text, r.Error)
			}
		}
		if a := post(t, s, d, "m"); a.status != http.StatusBadRequest || !strings.Contains(a.body, `still wait for \"user\"`) {
			t.Errorf("a request that says no text: status %d, %s", a.status, a.body)
		}
	})
}

func TestWhenRepeatsTheLastStepOfEachText(t *testing.T) {
	s := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.When("a", mock.Say("shared"))}, RepeatLast: true})
	s.Script("own", mock.When("a", mock.Say("1")), mock.When("a", mock.Say("2")))
	for i, c := range []struct{ model, want string }{{"own", "1"}, {"other", "shared"}, {"own", "2"}, {"own", "2"}, {"other", "shared"}} {
		send(t, http.MethodPost, s.URL+"/responses", `{"model":"`+c.model+`","stream":true,"input":"a"}`)
		if r := ended(t, s, i+1); r.Text != c.want {
			t.Errorf("request %d was answered with %q, want %q", i+1, r.Text, c.want)
		}
	}
}
