package recorder

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// timeBetweenCalls counts what explain counts of the time outside calls, so that a list and a session agree.
// It sees an event before the rest of the entry does.
func (e *entry) timeBetweenCalls(event events.Event, at int64) {
	e.BetweenMs += e.inRunMs(at)
	switch d := event.Data.(type) {
	case *events.Message, *events.Failed:
		e.EndedAt, e.ToolResults, e.ToolErrors = at, false, false
	case *events.RunStarted, *events.RunEnded:
		e.EndedAt = 0
	case *events.ToolResult:
		failed := slices.ContainsFunc(d.Message.Content, func(b llm.Block) bool { return b.IsError })
		e.ToolResults, e.ToolErrors = e.ToolResults || !failed, e.ToolErrors || failed
	case *events.Request:
		// An error before a new turn is only llmbus's note that the tool never ran.
		if e.Run == nil && e.EndedAt != 0 && (e.ToolResults || e.ToolErrors && d.Step > 1) {
			e.BetweenMs += max(at-e.EndedAt, 0)
		}
	}
}

// inRunMs is the time since the last event, if a run is under way and between two calls.
func (e *entry) inRunMs(now int64) int64 {
	if e.Run == nil || e.busy() {
		return 0
	}
	return max(now-e.UpdatedAt, 0)
}
