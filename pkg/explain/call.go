package explain

import (
	"cmp"
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// handOver is how soon after a wait a caller takes a retry up if nothing holds it back. That counts as part of the wait.
const handOver Ms = 25

// openCall is the call under way. Its last segment is the one that time now goes to.
type openCall struct {
	Call
	clock *clock
	reply replyQuoter
	asked []string

	attemptAt, lastChunkAt int64
	retryDue               int64 // Unix milliseconds
}

func newOpenCall(call Call, clock *clock, quoteBytes int) *openCall {
	c := &openCall{Call: call, clock: clock, reply: replyQuoter{limit: quoteBytes}}
	c.enter(Queued, 0)
	return c
}

func (c *openCall) current() *Segment { return &c.Segments[len(c.Segments)-1] }

// latest returns the latest attempt, or nil before the first.
func (c *openCall) latest() *Attempt {
	if len(c.Attempts) == 0 {
		return nil
	}
	return &c.Attempts[len(c.Attempts)-1]
}

func (c *openCall) attempting() bool { return c.latest() != nil && c.latest().Finish == "" }

func (c *openCall) enter(kind Kind, attempt int) {
	c.Segments = append(c.Segments, Segment{Kind: kind, StartMs: c.clock.since(c.StartedAt), Attempt: attempt})
}

// take folds in one of the call's own events, and reports whether it ends the call.
func (c *openCall) take(e events.Event) (ended bool) {
	switch d := e.Data.(type) {
	case *events.Attempt:
		if c.current().Kind == Queued {
			c.clock.hold(e.Time)
			c.beginAttempt(d.Route, d.Model, d.Replayed)
		}
	case *events.Run:
		for i := 0; i < len(d.Chunks) && c.attempting(); i++ {
			c.clock.tick(d.ChunkTime(e.Time, i))
			c.chunk(&d.Chunks[i])
		}
	case *events.RequestError:
		c.clock.tick(e.Time)
		c.settle(d.AttemptEnd, llm.FailedChunk(&d.Failure).Reason)
	case *events.Retry:
		c.schedule(e, d)
	case *events.RetryStarted:
		if c.clock.tick(e.Time); c.current().Kind == Wait {
			c.clock.release()
			c.enter(Queued, 0)
		}
	case *events.Message:
		c.clock.tick(e.Time)
		c.succeed(d)
		return true
	case *events.Failed:
		c.clock.tick(e.Time)
		c.abandon(&d.Failure)
		c.Reason = d.Reason
		return true
	}
	return false
}

func (c *openCall) beginAttempt(route, model string, replayed bool) {
	if n := len(c.Segments); n > 1 && c.Segments[n-2].Kind == Wait && c.current().Kind == Queued && c.clock.since(c.StartedAt)-c.current().StartMs < handOver {
		c.Segments = c.Segments[:n-1]
	}
	number := len(c.Attempts) + 1
	c.Attempts = append(c.Attempts, Attempt{Attempt: number, Route: route, Model: model, Replayed: replayed, FirstChunkMs: Unknown, LongestGapMs: Unknown})
	c.attemptAt, c.reply = c.clock.now, replyQuoter{limit: c.reply.limit}
	c.enter(FirstChunk, number)
}

func (c *openCall) chunk(chunk *llm.Chunk) {
	attempt := c.latest()
	switch {
	case chunk.Reason != nil:
		c.finish(chunk.Reason)
	case chunk.Type == llm.ChunkUsage:
		attempt.Usage = chunk.Usage
	default:
		if c.current().Kind == FirstChunk {
			attempt.FirstChunkMs, c.lastChunkAt = c.clock.since(c.attemptAt), c.clock.now
			c.enter(Streaming, attempt.Attempt)
		}
		c.reply.push(chunk)
		content := 1
		if chunk.Type == llm.ChunkBlockStart || chunk.Type == llm.ChunkBlockEnd {
			content = 0
		}
		attempt.Chunks += content
		c.pace(attempt, *c.clock, content)
		c.lastChunkAt = c.clock.now
	}
}

// pace counts chunks, or with none the silence, up to the given time.
func (c *openCall) pace(attempt *Attempt, at clock, chunks int) {
	if at.timed && attempt.FirstChunkMs != Unknown {
		attempt.LongestGapMs = max(attempt.LongestGapMs, at.since(c.lastChunkAt))
		attempt.Pace.add(at.since(c.attemptAt), chunks)
	}
}

func (c *openCall) finish(finish *llm.Finish) {
	attempt := c.latest()
	c.pace(attempt, *c.clock, 0)
	attempt.Finish, attempt.DurationMs, attempt.Output = cmp.Or(finish.Kind, llm.FinishError), c.clock.since(c.attemptAt), c.reply.excerpts()
	c.clock.release()
	c.enter(Closing, attempt.Attempt)
	if finish.Failure != nil {
		c.blame(finish)
	}
}

// blame marks the latest attempt, which has just finished, as a failure. One
// that was cut off keeps its segments, which show what it was cut off in.
func (c *openCall) blame(finish *llm.Finish) {
	attempt := c.latest()
	attempt.Finish, attempt.Failure = cmp.Or(finish.Kind, llm.FinishError), finish.Failure
	if finish.Kind == llm.FinishAborted {
		return
	}
	if n := len(c.Segments); c.Segments[n-2].Kind == Streaming {
		c.Segments = slices.Delete(c.Segments, n-2, n-1)
	}
	c.Segments[len(c.Segments)-2].Kind = Failed
}

// settle takes the assembler's word on an attempt: it may find fault with one that finished normally.
func (c *openCall) settle(end events.AttemptEnd, finish *llm.Finish) {
	if c.attempting() {
		c.finish(finish)
	}
	if c.current().Kind != Closing {
		return
	}
	attempt := c.latest()
	if attempt.Failure == nil && finish.Failure != nil {
		c.blame(finish)
	}
	attempt.Usage, attempt.Replayed = cmp.Or(end.Usage, attempt.Usage), attempt.Replayed || end.Replayed
}

func (c *openCall) schedule(e events.Event, r *events.Retry) {
	if c.current().Kind == Queued {
		if r.Fallback != "" {
			c.current().Note = "passed over " + r.Provider + ", which was cooling down, for " + r.Fallback
		}
		return
	}
	c.clock.tick(e.Time)
	c.settle(events.AttemptEnd{}, &llm.Finish{Kind: llm.FinishError, Failure: &r.Failure})
	if c.current().Kind == Closing {
		c.clock.hold(e.Time)
		c.current().Kind, c.retryDue = Wait, r.Due(e.Time).UnixMilli()+c.clock.lag
		c.latest().Retry = &Retry{DelayMs: r.DelayMs, Reason: r.Reason, Fallback: r.Fallback}
	}
}

func (c *openCall) succeed(m *events.Message) {
	c.settle(m.AttemptEnd, &llm.Finish{Kind: cmp.Or(m.Finish.Kind, llm.FinishStop)})
	c.State = Succeeded
	if attempt := c.latest(); attempt != nil {
		attempt.Route, attempt.Model = cmp.Or(attempt.Route, m.Message.Source.Provider), cmp.Or(attempt.Model, m.Message.Source.Model)
		attempt.Output = appendExcerpts(nil, m.Message, "", c.reply.limit)
	}
	for _, call := range m.Message.ToolCalls() {
		c.asked = append(c.asked, call.Name)
	}
}

// abandon ends the call without a message. With no failure given, the end of its last attempt stands.
func (c *openCall) abandon(why *llm.Failure) {
	if last := c.latest(); last != nil {
		if why = cmp.Or(why, last.Failure); why == nil && (llm.Finish{Kind: last.Finish}).Succeeded() {
			c.State = Succeeded
			return
		}
	}
	c.Failure = cmp.Or(why, llm.Failf(llm.CodeAborted, "the log gives the call no outcome"))
	finish := llm.FailedChunk(c.Failure).Reason
	if c.attempting() {
		c.finish(finish)
	}
	if c.State = GaveUp; finish.Kind == llm.FinishAborted {
		c.State = Cancelled
	}
}

// report returns the call as it stands at the given time. It changes nothing.
func (c *openCall) report(at clock) Call {
	call := c.Call
	call.Attempts, call.Segments, call.Input = append([]Attempt{}, c.Attempts...), slices.Clone(c.Segments), slices.Clone(c.Input)
	call.TotalMs, call.Parts = at.since(c.StartedAt), map[Kind]Ms{}
	if c.attempting() {
		running := &call.Attempts[len(call.Attempts)-1]
		running.DurationMs, running.Output = at.since(c.attemptAt), c.reply.excerpts()
		running.Pace.Chunks = slices.Clone(running.Pace.Chunks)
		c.pace(running, at, 0)
	}
	if c.State == Running && c.current().Kind == Wait && at.timed {
		call.RetryInMs = new(Ms(max(c.retryDue-at.now, 0)))
	}
	call.measure(at.timed)
	call.meter()
	call.label()
	call.word([]Call{call})
	return call
}

func (c *Call) measure(timed bool) {
	end := c.TotalMs
	for i := range slices.Backward(c.Segments) {
		s := &c.Segments[i]
		if s.DurationMs, end = end-s.StartMs, s.StartMs; timed {
			c.Parts[s.Kind] += s.DurationMs
		} else {
			s.DurationMs = Unknown
		}
		if s.Kind == Wait {
			c.Attempts[s.Attempt-1].WaitMs = s.DurationMs
		}
	}
	// Bookkeeping that took no time is not worth a row.
	c.Segments = slices.DeleteFunc(c.Segments, func(s Segment) bool {
		return s.DurationMs <= 0 && s.Note == "" && len(c.Attempts) > 0 && (s.Kind == Queued || s.Kind == Closing)
	})
}

func (c *Call) meter() {
	for _, a := range c.Attempts {
		if a.Usage == nil {
			if a.Finish != "" {
				c.Unmetered++
			}
			continue
		}
		if c.Usage = c.Usage.Add(*a.Usage); a.Failure != nil {
			c.FailedUsage = c.FailedUsage.Add(*a.Usage)
		}
	}
}
