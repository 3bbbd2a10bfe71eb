package gateway_test

import (
	"context"
	"testing"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway"
)

const apiRun = "llmbus-api.run"

func TestNATSRunWithApprovalAndAnOutsideResult(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.CallTool("ask", "{}"), mock.CallTool("ask", "{}"), mock.Say("done"), mock.Say("afterwards"))
	const ticket = `{"agent":"desk","session":"s","id":"r","prompt":"hi"`
	s.request(apiRun, ticket+"}", "", `"runId":"r"`, `"run":"llmbus.s.run"`)
	s.request(apiRun, `{"agent":"desk","session":"s","prompt":"next"}`, "409")
	s.request(apiRun, `{"prompt":"hi"}`, "400", "agent name")
	s.request(apiCall, ticket+"}", "400", apiRun)
	s.request("llmbus-api.approve", `{"session":"s"}`, "404")
	behind := make(chan string)
	go func() { behind <- s.request(apiCall, `{"session":"s","prompt":"behind the run"}`, "") }()

	ask := bus.NewTool("ask", "", func(context.Context, struct{}) (string, error) { return "", bus.ErrSuspend })
	ask.Approval = true
	ctx, stop := context.WithCancel(s.ctx)
	served := make(chan error)
	go func() { served <- bus.Agent{Name: "desk", Tools: []bus.Tool{ask}}.Serve(ctx, s.Client()) }()
	answers := [][2]string{
		{"deny", `{"session":"s","by":"support","reason":"ask nicely"}`}, {"approve", `{"session":"s"}`}, {"resolve", `{"session":"s","result":"yes"}`},
	}
	for e, err := range s.bus.Tail(s.ctx, "s") {
		s.Must(err)
		if e.Type() == events.TypeRunWaiting {
			s.request("llmbus-api."+answers[0][0], answers[0][1], "")
			answers = answers[1:]
		}
		if len(answers) == 0 {
			break
		}
	}
	s.request(apiRun, ticket+`,"wait":true}`, "", `"done"`, `"step":3`)
	wantIn(t, <-behind, "afterwards")
	wantIn(t, string(s.sent().Body), "ask nicely", `"yes"`)
	stop()
	s.Must(<-served)

	s.request(apiRun, `{"agent":"desk","session":"s","id":"r2","prompt":"again"}`, "")
	s.request("llmbus-api.cancel", `{"session":"s"}`, "", `"runId":"r2"`)
	s.request(apiRun, `{"agent":"desk","session":"s","id":"r2","prompt":"again","wait":true}`, "499", `"ABORTED"`)
}
