package events

import (
	"strconv"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
)

// Phase says what a session's log waits for.
type Phase string

// The phases, in the order in which a call passes through them.
const (
	Idle      Phase = "idle"      // no call is under way
	Queued    Phase = "queued"    // for a caller to begin an attempt
	Streaming Phase = "streaming" // for the attempt's finish
	Finished  Phase = "finished"  // for the assembler
	Errored   Phase = "errored"   // for the retrier's decision
	Waiting   Phase = "waiting"   // for a retry's delay to pass
)

// Call is the state of the call under way.
type Call struct {
	Request  *Request
	Position uint64 // of the request
	Trace    string
	Labels   Labels // the session's and the call's own
	Phase    Phase

	// QueuedAt is the position of the event that made the latest attempt due.
	QueuedAt uint64
	// Route is where the next attempt goes. It differs from the request's after a fallback.
	Route      string
	DropImages bool

	Attempt  *Attempt // the latest; nil before the first
	Timing   Timing   // of the latest attempt
	Failures []AttemptFailure
	Spent    money.Total // on the attempts that failed
	Retry    *Retry      // the latest; nil before the first
	// RouteRetries counts the retries charged to the current route's budget.
	RouteRetries int
	FellBack     bool // it has left its first route

	system    systemPrompt
	tools     []llm.Tool
	assembler llm.Assembler
	firstSeq  int64 // of the latest attempt's chunks
	chunks    int64
}

// Reply returns what the latest attempt's chunks amount to.
func (c *Call) Reply() llm.Reply { return c.assembler.Reply() }

// End returns what the event that ends the latest attempt says of it, given its Reply.
func (c *Call) End(reply llm.Reply) AttemptEnd {
	end := AttemptEnd{
		AttemptRef: c.Attempt.AttemptRef, Labels: c.Labels, Usage: reply.Usage, Cost: reply.Cost, Replayed: c.Attempt.Replayed, Timing: c.Timing,
	}
	if end.Replayed { // its finish is the recorded one
		end.Cost = money.Free()
	}
	return end
}

// ChunkSeqs returns the seqs of the latest attempt's chunks.
func (c *Call) ChunkSeqs() []int64 {
	seqs := make([]int64, c.chunks)
	for i := range seqs {
		seqs[i] = c.firstSeq + int64(i)
	}
	return seqs
}

// LastAttempt names the latest attempt, or attempt 0 on the requested route if there is none.
func (c *Call) LastAttempt() AttemptRef {
	if c.Attempt == nil {
		return AttemptRef{CallRef: c.Request.CallRef, Route: c.Route, Model: c.Request.Model}
	}
	return c.Attempt.AttemptRef
}

// NewRun returns a run of the latest attempt.
func (c *Call) NewRun(chunks ...llm.Chunk) *Run {
	return &Run{Turn: c.Request.Turn, Step: c.Request.Step, Attempt: c.Attempt.Attempt, Chunks: chunks}
}

// Apply moves the call to its next phase, or returns an ErrBreach if the event
// cannot come now. An outcome is only checked: its reader then drops the call.
// State.Apply uses it, and so can a reader that needs no history.
func (c *Call) Apply(e Event) error {
	switch d := e.Data.(type) {
	case *Attempt:
		want := c.LastAttempt()
		if c.Phase != Queued || d.CallRef != want.CallRef || d.Attempt != want.Attempt+1 {
			return c.outOfPlace(e)
		}
		c.Phase, c.Attempt, c.Route = Streaming, d, d.Route
		c.assembler, c.firstSeq, c.chunks = llm.Assembler{}, e.Seq+1, 0
		c.Timing = Timing{RequestedAt: c.Timing.RequestedAt, StartedAt: unixMs(e.Time)}
	case *Run:
		if c.Phase != Streaming || d.Attempt != c.Attempt.Attempt || d.Turn != c.Request.Turn || d.Step != c.Request.Step {
			return c.outOfPlace(e)
		}
		c.assembler.Push(d.Chunks...)
		for i := range d.Chunks {
			if c.Phase == Finished {
				return breach("a chunk follows its attempt's finish")
			}
			c.chunks++
			if d.Chunks[i].Reason != nil {
				c.Phase, c.Timing.FinishedAt = Finished, unixMs(d.ChunkTime(e.Time, i))
			} else if c.Timing.FirstChunkAt == 0 && d.Chunks[i].IsContent() {
				c.Timing.FirstChunkAt = unixMs(d.ChunkTime(e.Time, i))
			}
		}
	case *RequestError:
		if c.Phase != Finished || d.AttemptRef != c.Attempt.AttemptRef {
			return c.outOfPlace(e)
		}
		c.Phase, c.assembler = Errored, llm.Assembler{}
		c.Spent = c.Spent.Add(d.Spent())
		c.Failures = append(c.Failures, AttemptFailure{d.Attempt, d.Route, d.Model, d.Member, d.Failure})
	case *Retry:
		skipsRoute := c.Phase == Queued && d.Reason == retry.Cooldown && d.Fallback != ""
		if c.Phase != Errored && !skipsRoute || d.CallRef != c.Request.CallRef || d.Retry != c.Retries()+1 {
			return c.outOfPlace(e)
		}
		c.schedule(d)
	case *RetryStarted:
		if c.Phase != Waiting || d.RetryID != c.Retry.RetryID {
			return c.outOfPlace(e)
		}
		c.Phase, c.QueuedAt = Queued, e.Position
	case *Message:
		if c.Phase != Finished || d.AttemptRef != c.Attempt.AttemptRef {
			return c.outOfPlace(e)
		}
	case *Failed:
		if c.Phase == Streaming || c.Phase == Finished || !c.isOutcome(e) {
			return c.outOfPlace(e)
		}
	default:
		return c.outOfPlace(e)
	}
	return nil
}

// Retries counts the call's retries so far, on all routes.
func (c *Call) Retries() int {
	if c.Retry == nil {
		return 0
	}
	return c.Retry.Retry
}

// maxWaitMs keeps an absurd Retry-After from overflowing a time.Duration.
const maxWaitMs = 100 * 365 * 24 * 3600 * 1000

// Due returns when the wait ends, given the event's time.
func (r *Retry) Due(announced time.Time) time.Time {
	// The event's time is rounded down, and a provider's Retry-After must not be cut short.
	return announced.Add(time.Duration(min(r.DelayMs, maxWaitMs)+min(r.DelayMs, 1)) * time.Millisecond)
}

func (c *Call) schedule(r *Retry) {
	c.Phase, c.Retry = Waiting, r
	switch {
	case r.Fallback != "":
		c.Route, c.RouteRetries, c.DropImages, c.FellBack = r.Fallback, 0, false, true
	case r.Reason == retry.WithoutImages:
		c.DropImages = true
	case r.Reason != retry.OtherKey:
		c.RouteRetries++
	}
}

// isOutcome reports whether e is an outcome that names this call.
func (c *Call) isOutcome(e Event) bool {
	if m, ok := e.Data.(*Message); ok {
		return m.CallRef == c.Request.CallRef
	}
	f, ok := e.Data.(*Failed)
	return ok && f.CallRef == c.Request.CallRef
}

func (c *Call) outOfPlace(e Event) error {
	return breach("this %s does not fit call %s, which is %s at attempt %d", e.Type(), c.Request.CallID, c.Phase, c.LastAttempt().Attempt)
}

// NewRetry returns the call's next retry, with no delay and on the same route.
func (s *State) NewRetry(route string, policy retry.Policy, reason retry.Reason, failure llm.Failure) *Retry {
	r := &Retry{
		CallRef: s.Call.Request.CallRef, RetryID: s.Header.ID + ":" + strconv.FormatInt(s.Next, 10),
		Provider: route, Mode: policy.Mode, Retry: s.Call.Retries() + 1, Failure: failure, Reason: reason,
	}
	if policy.MaxRetries != retry.Unlimited {
		r.MaxRetries = &policy.MaxRetries
	}
	return r
}

// Started returns the event that ends the retry's wait.
func (r *Retry) Started() *RetryStarted {
	return &RetryStarted{CallRef: r.CallRef, RetryID: r.RetryID, Retry: r.Retry}
}

func unixMs(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
