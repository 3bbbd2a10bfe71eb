package explain

import (
	"encoding/json"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// harness is what reading a DeepSeek Harness log needs. Such a log has no
// llm/request, llm/attempt or llm/failed: a call is a step, and an attempt
// begins with the step or with the end of a retry's wait.
type harness struct {
	writer       bool // the log is one
	route, model string
}

func (h *harness) noteRoute(e events.Event) {
	var context struct{ Provider, Model string }
	if d, ok := e.Data.(*events.Custom); ok && d.Type == "request/context" && json.Unmarshal(d.Data, &context) == nil {
		h.route, h.model = context.Provider, context.Model
	}
}

// supply does, ahead of an event, what the events that the Harness leaves out would have done.
func (a *Analyzer) supply(e events.Event) {
	switch d := e.Data.(type) {
	case *events.Custom:
		a.harnessMark(e, d)
	case *events.Run:
		if a.open == nil || a.open.Turn != d.Turn || a.open.Step != d.Step {
			a.begin(e, events.CallRef{Turn: d.Turn, Step: d.Step})
		}
		a.harnessAttempt() // after a finish, these chunks are a retry that left no record
	case *events.RetryStarted:
		if a.open != nil {
			a.open.take(e)
			a.harnessAttempt()
		}
	case *events.Message:
		if d.Interrupted {
			a.harnessEnd(e, llm.Failf(llm.CodeAborted, "the reply was interrupted"))
		}
	}
}

func (a *Analyzer) harnessMark(e events.Event, d *events.Custom) {
	switch d.Type {
	case "step/start":
		var ref events.CallRef
		if json.Unmarshal(d.Data, &ref) == nil {
			a.begin(e, ref)
			a.harnessAttempt()
		}
	case "request/context":
		if a.harness.noteRoute(e); a.open != nil && a.open.attempting() {
			a.open.latest().Route, a.open.latest().Model = a.harness.route, a.harness.model
		}
	case "step/end":
		a.harnessEnd(e, nil)
	}
}

func (a *Analyzer) harnessAttempt() {
	if !a.open.attempting() {
		a.open.beginAttempt(a.harness.route, a.harness.model, false)
	}
}

// harnessEnd ends a step that is still without an answer.
func (a *Analyzer) harnessEnd(e events.Event, why *llm.Failure) {
	if a.open != nil {
		a.clock.tick(e.Time)
		a.open.abandon(why)
		a.end()
	}
}
