// Package explain says where a session's time and tokens went, from its log
// alone. It reads the events once, in order, and holds at most one reply at a time.
//
// Time is cut into segments that follow one another with no gap and no overlap,
// so the parts always add up to the whole. Text in an analysis comes from users,
// models and providers: make it safe for wherever you show it.
package explain

import (
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
)

// Analysis is a session explained.
type Analysis struct {
	Session string        `json:"session"`
	Labels  events.Labels `json:"labels,omitempty"`
	// A fork's inherited calls are its parent's cost. They are counted here and nowhere else.
	ParentSession  string `json:"parentSession,omitempty"`
	InheritedCalls int    `json:"inheritedCalls,omitempty"`
	// ParentToolCall is set in a sub-agent's session, which is no fork.
	ParentToolCall string `json:"parentToolCall,omitempty"`
	// Timed is false for a log without times. Every duration is then Unknown.
	Timed bool `json:"timed"`
	// Cost covers the calls, the tool time between them, and all of a run.
	Cost
	// IdleMs is the rest of the time between calls. It is no part of TotalMs.
	IdleMs Ms     `json:"idleMs"`
	Calls  []Call `json:"calls"`
	// After is what a run has done since the last call's outcome.
	After *Gap `json:"after,omitempty"`
	// Tools has the time of the runs' tools, by name.
	Tools []ToolTime `json:"tools,omitempty"`
}

// Cost is what a call or a session took.
type Cost struct {
	Summary string `json:"summary"` // one plain sentence
	TotalMs Ms     `json:"totalMs"`
	// Parts add up to TotalMs. It is empty in a log without times.
	Parts map[Kind]Ms `json:"parts"`
	// Usage is that of all attempts, and FailedUsage the share of those that failed.
	Usage       llm.Usage `json:"usage"`
	FailedUsage llm.Usage `json:"failedUsage"`
	// Unmetered counts the attempts that ended with no report of their usage.
	Unmetered int `json:"unmeteredAttempts"`
	// Tokens gives Usage, FailedUsage and Unmetered as a sentence.
	Tokens string `json:"tokens,omitempty"`
	// Bill is the money of the attempts that have ended. Money gives it in words, unless it is all free or unknown.
	money.Bill
	Money string `json:"money,omitempty"`
}

// Kind says what a stretch of time went on.
type Kind string

// The kinds.
const (
	Queued     Kind = "queued"     // an attempt was due, and no caller had begun it
	FirstChunk Kind = "firstChunk" // the provider had the request, and had sent nothing
	Streaming  Kind = "streaming"
	Failed     Kind = "failed"   // the whole of an attempt that failed
	Wait       Kind = "wait"     // from the end of a failed attempt until the next was due
	Closing    Kind = "closing"  // from the end of the last attempt until the outcome was stored
	Tools      Kind = "tools"    // a run's tool was running; outside a run, between two calls, ending in tool results
	Approval   Kind = "approval" // a run waited for a person
	Outside    Kind = "outside"  // a run waited for a suspended tool's result
	Worker     Kind = "worker"   // a run could go on, and nothing had taken its next step
	Idle       Kind = "idle"     // between two calls otherwise
)

// State says how a call stands.
type State string

// The states.
const (
	Running   State = "running"
	Succeeded State = "succeeded"
	GaveUp    State = "failed"
	Cancelled State = "cancelled" // by a client or by its deadline
)

// Call is one call explained.
type Call struct {
	Turn   int    `json:"turn"`
	Step   int    `json:"step"`
	CallID string `json:"callId,omitempty"`
	Seq    int64  `json:"seq"` // of the event that began it
	State  State  `json:"state"`
	// Labels are the call's own, without the session's.
	Labels events.Labels `json:"labels,omitempty"`
	// StartedAt is in Unix milliseconds.
	StartedAt   int64  `json:"startedAt,omitempty"`
	Traceparent string `json:"traceparent,omitempty"`
	Cost
	// Before is the time since the previous call's outcome. It is no part of this call's TotalMs.
	Before   *Gap         `json:"before,omitempty"`
	Attempts []Attempt    `json:"attempts"`
	Segments []Segment    `json:"segments"`
	Failure  *llm.Failure `json:"failure,omitempty"`
	Reason   retry.Reason `json:"reason,omitempty"` // why no retry followed
	// RetryInMs is what is left of the wait under way, if there is one.
	RetryInMs *Ms `json:"retryInMs,omitempty"`
	// Input is what the call added to the conversation. See Analyzer.Quote.
	Input []Excerpt `json:"input,omitempty"`
}

// Attempt is one request to a provider.
type Attempt struct {
	Attempt    int    `json:"attempt"`
	Route      string `json:"route"`
	Model      string `json:"model"`
	Member     string `json:"member,omitempty"` // of the route's pool
	DurationMs Ms     `json:"durationMs"`
	// FirstChunkMs counts from the attempt's start. It is Unknown if no content came.
	FirstChunkMs Ms           `json:"firstChunkMs"`
	Failure      *llm.Failure `json:"failure,omitempty"`
	// WaitMs is the wait that followed the attempt, as it passed.
	WaitMs Ms         `json:"waitMs"`
	Usage  *llm.Usage `json:"usage,omitempty"` // absent means unknown
	money.Cost

	// Changes says how what the provider got differs from what was asked.
	Changes []llm.Change `json:"changes,omitempty"`

	Finish   llm.FinishKind `json:"finish,omitempty"` // absent while the attempt runs
	Retry    *Retry         `json:"retry,omitempty"`
	Replayed bool           `json:"replayed,omitempty"`
	Chunks   int            `json:"chunks"` // those with content
	// LongestGapMs is the longest silence after the first chunk.
	LongestGapMs Ms   `json:"longestGapMs"`
	Pace         Pace `json:"pace,omitzero"`
	// Output is what the attempt streamed: abandoned, if it has a Failure. See Analyzer.Quote.
	Output []Excerpt `json:"output,omitempty"`
}

// Retry is what the retrier decided after an attempt.
type Retry struct {
	DelayMs  int64        `json:"delayMs"` // as planned
	Reason   retry.Reason `json:"reason,omitempty"`
	Fallback string       `json:"fallback,omitempty"` // the route that took over
}

// Segment is one row of a call's waterfall. Each begins where the one before ends.
type Segment struct {
	Kind       Kind `json:"kind"`
	StartMs    Ms   `json:"startMs"` // from the call's start
	DurationMs Ms   `json:"durationMs"`
	// Attempt is the number of the attempt that the segment is part of, or that a wait follows.
	Attempt int    `json:"attempt,omitempty"`
	Label   string `json:"label"`
	Note    string `json:"note,omitempty"`
}

// maxBuckets bounds a Pace, however long the attempt.
const maxBuckets = 64

// Pace counts an attempt's content chunks in equal stretches of time from its start.
type Pace struct {
	BucketMs Ms    `json:"bucketMs"`
	Chunks   []int `json:"chunks"`
}

// add counts n chunks at a time since the attempt's start.
func (p *Pace) add(at Ms, n int) {
	p.BucketMs = max(p.BucketMs, 1)
	for at/p.BucketMs >= maxBuckets {
		merged := make([]int, (len(p.Chunks)+1)/2, maxBuckets)
		for i, count := range p.Chunks {
			merged[i/2] += count
		}
		p.BucketMs, p.Chunks = 2*p.BucketMs, merged
	}
	bucket := int(at / p.BucketMs)
	for len(p.Chunks) <= bucket {
		p.Chunks = append(p.Chunks, 0)
	}
	p.Chunks[bucket] += n
}
