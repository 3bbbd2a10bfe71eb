// Package harness converts a DeepSeek Harness log to llmbus's own events, so
// that readers which follow calls need to know only one kind of log.
//
// The Harness writes no llm/request, llm/attempt, agent/request-error or
// llm/failed. Its step is a call, and the chunks up to a finish are an attempt.
package harness

import (
	"cmp"
	"encoding/json"
	"iter"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// Convert yields a Harness log as llmbus would have logged its calls, and any other log unchanged.
//
// Each converted call passes events.Call.Apply, but the log is not one for
// events.State. Its header keeps version 0, and all events of a call have the
// seq at which the step began. A request has only its route and model. An
// attempt has no route or policy, which the Harness logs only after the chunks.
func Convert(log iter.Seq2[events.Event, error]) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		c, isHarness := converter{yield: yield}, false
		for e, err := range log {
			header, isHeader := e.Data.(*events.Header)
			if isHeader {
				isHarness = header.IsHarness()
			}
			if isHarness && !isHeader && err == nil {
				c.take(e)
			} else {
				c.stopped = !yield(e, err)
			}
			if c.stopped {
				return
			}
		}
		if c.ended {
			c.conclude(nil)
		} else if c.call != nil && c.call.Phase == events.Queued {
			c.stream(c.first.Time)
		}
	}
}

type converter struct {
	yield   func(events.Event, error) bool
	stopped bool // yield has returned false

	route, model string // of the latest request/context

	// call is the open step, or nil. It is Queued until its request is sent, which
	// waits because the Harness logs a step's input and route after its start.
	call  *events.Call
	first events.Event // that began it
	// A step that ends without a message stays open for turn/end, which may say why.
	ended   bool
	endedAt time.Time
}

func (c *converter) take(e events.Event) {
	switch d := e.Data.(type) {
	case *events.UserMessage, *events.ToolResult:
		if c.ended {
			c.conclude(nil)
		}
		if c.call == nil || c.call.Phase == events.Queued { // llmbus has no input inside a call
			c.stopped = c.stopped || !c.yield(e, nil)
		}
	case *events.Run:
		if !c.inStep(d.Turn, d.Step) || c.answered() {
			c.begin(e, d.Turn, d.Step)
		}
		c.stream(e.Time)
		run := c.call.NewRun(d.Chunks...)
		run.OffsetsMs = d.OffsetsMs
		c.send(e.Time, run)
	case *events.Retry:
		if !c.inStep(d.Turn, d.Step) {
			c.begin(e, d.Turn, d.Step)
		}
		c.retry(e.Time, *d)
	case *events.RetryStarted:
		if c.inStep(d.Turn, d.Step) && c.call.Phase == events.Waiting {
			c.stream(e.Time)
		}
	case *events.Message:
		if c.inStep(d.Turn, d.Step) {
			c.endedAt = e.Time
			c.conclude(d)
		}
	case *events.Custom:
		c.takeCustom(e, d)
	}
}

// takeCustom reads the Harness's own event types that bound or describe a step.
func (c *converter) takeCustom(e events.Event, custom *events.Custom) {
	var d struct {
		Turn, Step      int
		Provider, Model string
		Reason          struct {
			Kind  llm.FinishKind
			Error *llm.Failure
		}
	}
	if json.Unmarshal(custom.Data, &d) != nil {
		return
	}
	switch {
	case custom.Type == "step/start":
		c.begin(e, d.Turn, d.Step)
	case custom.Type == "request/context":
		c.route, c.model = d.Provider, d.Model
	case custom.Type == "step/end" && c.call != nil:
		c.ended, c.endedAt = true, e.Time
	case custom.Type == "turn/end" && c.call != nil && d.Turn == c.call.Request.Turn:
		if !c.ended {
			c.endedAt = e.Time
		}
		switch {
		case d.Reason.Kind == llm.FinishAborted && c.call.Phase == events.Waiting:
			c.close(&events.Failed{AttemptRef: c.call.LastAttempt(), Failure: *cancelled(), Reason: retry.Stopped})
			return
		case d.Reason.Kind == llm.FinishAborted:
			c.finish(c.endedAt, llm.FailedChunk(cancelled()))
		case d.Reason.Error != nil:
			c.finish(c.endedAt, llm.FailedChunk(d.Reason.Error))
		}
		c.conclude(nil)
	}
}

// cancelled is the failure that a caller stores for a cancel.
func cancelled() *llm.Failure { return llm.Failf(llm.CodeAborted, "the call was cancelled") }

func (c *converter) inStep(turn, step int) bool {
	return c.call != nil && !c.ended && c.call.Request.CallRef == events.CallRef{Turn: turn, Step: step}
}

func (c *converter) answered() bool {
	return c.call.Phase == events.Finished && c.call.Reply().Finish.Succeeded()
}

func (c *converter) send(at time.Time, d events.Data) {
	e := events.Event{Session: c.first.Session, Seq: c.first.Seq, Time: at, Data: d}
	_ = c.call.Apply(e) // only the request is refused, which the call already has
	c.stopped = c.stopped || !c.yield(e, nil)
}

func (c *converter) begin(e events.Event, turn, step int) {
	if c.call != nil {
		c.conclude(nil)
	}
	c.first = e
	c.call = &events.Call{Request: &events.Request{CallRef: events.CallRef{Turn: turn, Step: step}}, Phase: events.Queued}
}

// stream sends whatever has to come before a chunk. The first attempt begins with its step.
func (c *converter) stream(at time.Time) {
	switch c.call.Phase {
	case events.Streaming:
		return
	case events.Queued:
		c.call.Request.Route, c.call.Request.Model, at = c.route, c.model, c.first.Time
		c.send(at, c.call.Request)
	case events.Finished: // a plugin may retry without an llm/retry
		c.retry(at, events.Retry{Failure: c.failure()})
		fallthrough
	default:
		c.send(at, c.call.Retry.Started())
	}
	c.send(at, &events.Attempt{AttemptRef: events.AttemptRef{CallRef: c.call.Request.CallRef, Attempt: c.call.Retries() + 1}})
}

// finish gives the attempt this finish chunk, unless it has just had its own.
func (c *converter) finish(at time.Time, chunk llm.Chunk) {
	if c.call.Phase != events.Finished {
		c.stream(at)
		c.send(at, c.call.NewRun(chunk))
	}
}

// failure says why the finished attempt gave no answer.
func (c *converter) failure() llm.Failure {
	return *cmp.Or(c.call.Reply().Finish.Failure, llm.Failf(llm.CodeEmptyResponse, "the attempt gave no answer"))
}

func (c *converter) attemptEnd() events.AttemptEnd {
	return events.AttemptEnd{AttemptRef: c.call.LastAttempt()}
}

func (c *converter) retry(at time.Time, r events.Retry) {
	c.finish(at, llm.FailedChunk(&r.Failure))
	c.send(at, &events.RequestError{AttemptEnd: c.attemptEnd(), Failure: *cmp.Or(c.call.Reply().Finish.Failure, &r.Failure)})
	r.CallRef, r.Retry = c.call.Request.CallRef, c.call.Retries()+1
	c.send(at, &r)
}

// conclude ends the step with its message, or with what its chunks show if m is nil.
func (c *converter) conclude(m *events.Message) {
	switch {
	case m != nil && m.Interrupted:
		c.finish(c.endedAt, llm.FailedChunk(cancelled()))
		c.fail(*llm.Failf(llm.CodeAborted, "the reply was interrupted"), m.Message.Source)
	case m != nil || c.answered(): // the Harness's test logs have steps of chunks alone
		c.finish(c.endedAt, llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}})
		message := *cmp.Or(m, &events.Message{})
		message.AttemptRef, message.Finish = c.call.LastAttempt(), *c.call.Reply().Finish
		c.close(&message)
	case c.call.Phase == events.Waiting:
		c.close(&events.Failed{AttemptRef: c.call.LastAttempt(), Failure: c.call.Retry.Failure})
	default:
		c.finish(c.endedAt, llm.FailedChunk(llm.Failf(llm.CodeAborted, "the log gives the call no outcome")))
		c.fail(c.failure(), llm.Source{})
	}
}

func (c *converter) fail(failure llm.Failure, source llm.Source) {
	c.send(c.endedAt, &events.RequestError{AttemptEnd: c.attemptEnd(), Failure: failure})
	last := c.call.LastAttempt()
	last.Route, last.Model = source.Provider, source.Model
	c.close(&events.Failed{AttemptRef: last, Failure: failure})
}

func (c *converter) close(outcome events.Data) {
	c.send(c.endedAt, outcome)
	c.call, c.ended, c.endedAt = nil, false, time.Time{}
}
