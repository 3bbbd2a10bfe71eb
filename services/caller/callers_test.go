package caller_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

func TestACallGoesToACallerThatHasItsRoute(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	w.Start("retrier", "assembler")
	always := func(step mock.Step) *mock.Server {
		return mock.StartConfig(t, mock.Config{Script: []mock.Step{step}, RepeatLast: true})
	}
	good, bad := always(mock.Say("done")), always(mock.ServerError)
	run := func(yaml string) (stop func()) {
		return w.Run(host.Pipeline{Caller: caller.Config{Routes: rig.Routes(t, yaml)}}, "caller")
	}
	const once = "retry: {maxRetries: 1, initialDelay: 1ms}"
	run("routes:\n" + rig.MockRoute("old", good, "") + rig.MockRoute("second", bad, once)) // it has no default
	stop := run("defaultRoute: new\nroutes:\n" + rig.MockRoute("new", good, "") + rig.MockRoute("second", bad, once) +
		rig.MockRoute("first", bad, once+", fallback: [second, new]"))
	call := func(route string) *bus.Call {
		req := bus.Prompt("hi")
		req.Route = route
		return rig.Send(t, w.Bus.NewSession(nil), req)
	}
	for range 8 {
		for route, attempts := range map[string]int{"old": 1, "new": 1, "": 1, "first": 5} {
			rig.WantText(t, call(route), "done", attempts)
		}
	}
	rig.WantFailure(t, call("nobody-has-it"), llm.CodeNoRoute, 1)
	stop()
	rig.WantFailure(t, call("new"), llm.CodeNoRoute, 1)
}
