package retrier_test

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

type step = func(*events.State) []events.Data

var routes = caller.Routes{Default: "a", ByName: map[string]caller.Route{
	"a": {Policy: retry.Normal(), Fallback: []string{"b"}}, "b": {Policy: retry.Normal()},
}}

func decide(s *events.State) []events.Data { return retrier.Decide(s, 0) }

func failing(code llm.Code) step {
	return rig.Attempted(routes, llm.FailedChunk(llm.Failf(code, "no")))
}

func describe(data []events.Data) (text string) {
	for _, d := range data {
		switch d := d.(type) {
		case *events.Retry:
			text += fmt.Sprintf("retry %d, fallback %q, waits %t", d.Retry, d.Fallback, d.DelayMs > 0)
		case *events.Failed:
			text += fmt.Sprintf("%s after %d: %s", d.Failure.Code, len(d.Failures), d.Reason)
		}
	}
	return text
}

func TestDecide(t *testing.T) {
	t.Parallel()
	const server, auth = llm.CodeServer, llm.CodeAuth
	for _, c := range []struct {
		failures []llm.Code
		want     string
	}{
		{nil, ""},
		{[]llm.Code{server}, `retry 1, fallback "", waits true`},
		{[]llm.Code{server, server, server}, `retry 3, fallback "b", waits false`},
		{[]llm.Code{server, server, server, server}, `retry 4, fallback "", waits true`},
		{[]llm.Code{auth}, `retry 1, fallback "b", waits false`},
		{[]llm.Code{auth, auth}, "AUTH after 2: " + string(retry.NotRetryable)},
		{[]llm.Code{auth, server, server, server}, "SERVER after 4: " + string(retry.RetriesSpent)},
	} {
		var steps []step
		for _, code := range c.failures {
			steps = append(steps, decide, retrier.Resume, failing(code), assembler.Decide)
		}
		if got := describe(decide(rig.Fold(t, events.Request{}, steps...))); got != c.want {
			t.Errorf("after %v: got %s, want %s", c.failures, got, c.want)
		}
	}
}

func TestAStopEndsACallOnlyWhileNoAttemptIsOpen(t *testing.T) {
	t.Parallel()
	streaming := rig.Attempted(routes, llm.Chunk{Type: llm.ChunkTextDelta, Text: "so far"})
	for phase, c := range map[events.Phase]struct {
		steps []step
		want  string
	}{
		events.Queued:    {nil, "ABORTED after 0: " + string(retry.Stopped)},
		events.Streaming: {[]step{streaming}, ""},
		events.Finished:  {[]step{failing(llm.CodeServer)}, ""},
		events.Errored:   {[]step{failing(llm.CodeServer), assembler.Decide}, "ABORTED after 1: " + string(retry.Stopped)},
		events.Waiting:   {[]step{failing(llm.CodeServer), assembler.Decide, decide}, "ABORTED after 1: " + string(retry.Stopped)},
	} {
		s := rig.Fold(t, events.Request{}, c.steps...)
		if got := describe(retrier.Stop(s, llm.Failure{Code: llm.CodeAborted})); s.Phase() != phase || got != c.want {
			t.Errorf("%s, folded as %s: got %s, want %s", phase, s.Phase(), got, c.want)
		}
	}
}
