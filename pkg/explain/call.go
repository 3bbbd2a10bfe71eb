package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
)

// pickupTime is how soon after a wait an idle caller begins the retry. Up to this much counts as part of the wait.
const pickupTime Ms = 25

// openCall times the call under way. Its state decides which events count, and
// each of those extends the last segment or begins a new one.
type openCall struct {
	Call
	state      events.Call
	clock      *clock
	quoteBytes int
	toolCalls  []string // the names of the tools that the reply called

	attemptAt, lastChunkAt, retryDue int64 // Unix milliseconds
}

func newOpenCall(call Call, request *events.Request, clock *clock, quoteBytes int) *openCall {
	c := &openCall{Call: call, state: events.Call{Request: request, Phase: events.Queued}, clock: clock, quoteBytes: quoteBytes}
	c.enter(Queued, 0)
	return c
}

func (c *openCall) current() *Segment { return &c.Segments[len(c.Segments)-1] }

func (c *openCall) latest() *Attempt { return &c.Attempts[len(c.Attempts)-1] }

func (c *openCall) enter(kind Kind, attempt int) {
	c.Segments = append(c.Segments, Segment{Kind: kind, StartMs: c.clock.since(c.StartedAt), Attempt: attempt})
}

// take times the next event, unless it breaks a rule of the log.
func (c *openCall) take(e events.Event) {
	before := c.state.Phase
	// A run with chunks after its finish is a breach, but still finishes the attempt.
	if err := c.state.Apply(e); err != nil && c.state.Phase == before {
		return
	}
	switch d := e.Data.(type) {
	case *events.Attempt:
		c.clock.pin(e.Time)
		c.beginAttempt(d)
	case *events.Run:
		for i := 0; i < len(d.Chunks) && c.latest().Finish == ""; i++ {
			c.clock.tick(d.ChunkTime(e.Time, i))
			c.chunk(&d.Chunks[i])
		}
	case *events.RequestError:
		c.clock.tick(e.Time)
		c.meterAttempt(d.AttemptEnd)
		if c.latest().Failure == nil { // it finished normally, and the assembler found no answer in it
			c.markFailed(llm.FailedChunk(&d.Failure).Reason)
		}
		c.latest().Failure = &d.Failure
	case *events.Retry:
		if before == events.Queued {
			c.current().Note = "passed over " + d.Provider + ", which was cooling down, for " + d.Fallback
			return
		}
		c.clock.pin(e.Time)
		c.current().Kind, c.retryDue = Wait, d.Due(e.Time).UnixMilli()+c.clock.skew
		c.latest().Retry = &Retry{DelayMs: d.DelayMs, Reason: d.Reason, Fallback: d.Fallback}
	case *events.RetryStarted:
		c.clock.tick(e.Time)
		if c.current().Kind == Wait {
			c.clock.unpin()
			c.enter(Queued, 0)
		}
	case *events.Message:
		c.clock.tick(e.Time)
		c.meterAttempt(d.AttemptEnd)
		attempt, source := c.latest(), d.Message.Source
		attempt.Route, attempt.Model = cmp.Or(attempt.Route, source.Provider), cmp.Or(attempt.Model, source.Model)
		c.State, attempt.Output = Succeeded, quoter{limit: c.quoteBytes}.append(nil, d.Message.Role, d.Message.Content)
		for _, call := range d.Message.ToolCalls() {
			c.toolCalls = append(c.toolCalls, call.Name)
		}
	case *events.Failed:
		c.clock.tick(e.Time)
		c.fail(&d.Failure, d.Reason)
	}
}

var holdNotes = map[events.Hold]string{
	events.HoldRetryAfter: "held back by the provider's Retry-After",
	events.HoldRequests:   "waited for the route's limit of requests a minute",
	events.HoldTokens:     "waited for the route's limit of tokens a minute",
	events.HoldBudget:     "waited for room in a budget that other calls had reserved",
}

func (c *openCall) beginAttempt(a *events.Attempt) {
	queued := c.clock.since(c.StartedAt) - c.current().StartMs
	if a.Attempt > 1 && queued < pickupTime {
		c.Segments = c.Segments[:len(c.Segments)-1]
	} else if note, queue := holdNotes[a.HeldBy], c.current(); note != "" {
		queue.Note = strings.TrimPrefix(queue.Note+"; "+note, "; ")
	}
	request := c.state.Request // which names the route if the attempt does not
	c.Attempts = append(c.Attempts, Attempt{
		Attempt: a.Attempt, Route: cmp.Or(a.Route, request.Route), Model: cmp.Or(a.Model, request.Model), Member: a.Member,
		Replayed: a.Replayed, FirstChunkMs: Unknown, LongestGapMs: Unknown, Changes: listChanges(a.Changes),
	})
	c.attemptAt = c.clock.now
	c.enter(FirstChunk, a.Attempt)
}

// listChanges puts the caller's own changes in the form of an adapter's.
func listChanges(changes events.Changes) (list []llm.Change) {
	add := func(count int, reason string) {
		if count == 1 {
			list = append(list, llm.Change{Field: "messages", Action: llm.Dropped, Reason: reason})
		} else if count > 1 {
			list = append(list, llm.Change{Field: "messages", Action: llm.Dropped, Reason: reason, Count: count})
		}
	}
	add(changes.StrippedReplayState, "a reply's private state was issued by another provider")
	add(changes.DroppedImages, "an image is left out, since the request was too large")
	return append(list, changes.Request...)
}

func (c *openCall) chunk(chunk *llm.Chunk) {
	attempt := c.latest()
	switch {
	case chunk.Reason != nil:
		c.finish(chunk.Reason)
	case chunk.Type == llm.ChunkNativeEvent: // it is no content
	case chunk.Type == llm.ChunkUsage:
		attempt.Usage = chunk.Usage
	default:
		if c.current().Kind == FirstChunk {
			attempt.FirstChunkMs, c.lastChunkAt = c.clock.since(c.attemptAt), c.clock.now
			c.enter(Streaming, attempt.Attempt)
		}
		content := 1
		if chunk.Type == llm.ChunkBlockStart || chunk.Type == llm.ChunkBlockEnd {
			content = 0
		}
		attempt.Chunks += content
		c.pace(attempt, *c.clock, content)
		c.lastChunkAt = c.clock.now
	}
}

// pace extends the attempt's pace and longest gap to the given time, at which that many chunks came.
func (c *openCall) pace(attempt *Attempt, at clock, chunks int) {
	if at.timed && attempt.FirstChunkMs != Unknown {
		attempt.LongestGapMs = max(attempt.LongestGapMs, at.since(c.lastChunkAt))
		attempt.Pace.add(at.since(c.attemptAt), chunks)
	}
}

// measureAttempt fills in what the latest attempt has taken and streamed by the given time.
func (c *openCall) measureAttempt(attempt *Attempt, at clock) {
	c.pace(attempt, at, 0)
	attempt.DurationMs = at.since(c.attemptAt)
	attempt.Output = quoter{limit: c.quoteBytes}.append(nil, llm.RoleAssistant, c.state.Reply().Content)
}

func (c *openCall) finish(finish *llm.Finish) {
	attempt := c.latest()
	c.measureAttempt(attempt, *c.clock)
	attempt.Finish = cmp.Or(finish.Kind, llm.FinishError)
	c.clock.unpin()
	c.enter(Closing, attempt.Attempt)
	if finish.Failure != nil {
		c.markFailed(finish)
	}
}

// markFailed turns the attempt that has just finished into one Failed segment.
// A cancelled attempt keeps its segments, which show what was cut off.
func (c *openCall) markFailed(finish *llm.Finish) {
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

func (c *openCall) meterAttempt(end events.AttemptEnd) {
	attempt := c.latest()
	attempt.Usage, attempt.Replayed = cmp.Or(end.Usage, attempt.Usage), attempt.Replayed || end.Replayed
	if attempt.Cost = end.Cost; attempt.Replayed {
		attempt.Cost = money.Free()
	}
}

func (c *openCall) fail(failure *llm.Failure, reason retry.Reason) {
	c.State, c.Failure, c.Reason = GaveUp, failure, reason
	if llm.FailedChunk(failure).Reason.Kind == llm.FinishAborted {
		c.State = Cancelled
	}
}

// report returns the call as it stands at the given time. It changes nothing.
func (c *openCall) report(at clock) Call {
	call := c.Call
	call.Attempts, call.Segments, call.Input = append([]Attempt{}, c.Attempts...), slices.Clone(c.Segments), slices.Clone(c.Input)
	call.TotalMs, call.Parts = at.since(c.StartedAt), map[Kind]Ms{}
	if c.state.Phase == events.Streaming {
		running := &call.Attempts[len(call.Attempts)-1]
		running.Pace.Chunks = slices.Clone(running.Pace.Chunks)
		c.measureAttempt(running, at)
	}
	if c.State == Running && c.current().Kind == Wait && at.timed {
		call.RetryInMs = new(Ms(max(c.retryDue-at.now, 0)))
	}
	call.measure(at.timed)
	call.label()
	call.summarize([]Call{call})
	return call
}

// measure gives each segment its duration, and sums them by kind.
func (c *Call) measure(timed bool) {
	end := c.TotalMs
	for i := range slices.Backward(c.Segments) {
		s := &c.Segments[i]
		s.DurationMs, end = end-s.StartMs, s.StartMs
		if timed {
			c.Parts[s.Kind] += s.DurationMs
		} else {
			s.DurationMs = Unknown
		}
		if s.Kind == Wait {
			c.Attempts[s.Attempt-1].WaitMs = s.DurationMs
		}
	}
	// A queued or closing segment that took no time gets no row.
	c.Segments = slices.DeleteFunc(c.Segments, func(s Segment) bool {
		return s.DurationMs <= 0 && s.Note == "" && len(c.Attempts) > 0 && (s.Kind == Queued || s.Kind == Closing)
	})
}
