package caller_test

import (
	"fmt"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/assembler"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/retrier"
)

func TestPlan(t *testing.T) {
	t.Parallel()
	route := func(model string, fallback ...string) caller.Route {
		return caller.Route{Model: model, Policy: retry.Normal(), Fallback: fallback}
	}
	all := caller.Routes{Default: "a", ByName: map[string]caller.Route{"a": route("ma", "b", "c"), "b": route("mb", "a"), "c": route("mc")}}
	otherDefault := caller.Routes{Default: "c", ByName: all.ByName}
	onlyB := caller.Routes{ByName: map[string]caller.Route{"b": route("mb")}}
	for _, c := range []struct {
		name    string
		request events.Request
		failed  llm.Code // how a first attempt, planned with all routes, ended
		routes  caller.Routes
		want    string
	}{
		{"the default route and its model", events.Request{}, "", all, "1 a/ma [b c]"},
		{"a named route and model", events.Request{Route: "b", Model: "x"}, "", all, "1 b/x [a]"},
		{"a retry keeps the model", events.Request{Model: "x"}, llm.CodeServer, all, "2 a/x [b c]"},
		{"a fallback uses its own model and the first route's list", events.Request{Model: "x"}, llm.CodeAuth, all, "2 b/mb [c]"},
		{"a retry on a caller with another default", events.Request{Model: "x"}, llm.CodeServer, otherDefault, "2 a/x [b c]"},
		{"a fallback on a caller without the first route", events.Request{Route: "a"}, llm.CodeAuth, onlyB, "2 b/mb [c]"},
		{"an unknown route", events.Request{Route: "z"}, "", all, "1 z/ [] NO_ROUTE"},
		{"no default", events.Request{}, "", onlyB, "1 / [] NO_ROUTE"},
	} {
		s := rig.Fold(t, c.request)
		if c.failed != "" {
			s = rig.Fold(t, c.request, rig.Attempted(all, llm.FailedChunk(llm.Failf(c.failed, "no"))), assembler.Decide,
				func(s *events.State) []events.Data { return retrier.Decide(s, 0) }, retrier.Resume)
		}
		p := c.routes.Plan(s)
		got := fmt.Sprintf("%d %s/%s %v", p.Attempt.Attempt, p.Attempt.Route, p.Request.Model, p.Attempt.Fallback)
		if p.Route.Unusable != nil {
			got += " " + string(p.Route.Unusable.Code)
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
