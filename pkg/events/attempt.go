package events

import (
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
)

// AttemptRef names an attempt, numbered from 1 within its call, and where it went.
type AttemptRef struct {
	CallRef
	Attempt int    `json:"attempt"`
	Route   string `json:"route"`
	Model   string `json:"model"`
	Member  string `json:"member,omitempty"` // of the route's pool
}

// Attempt is stored before the provider is contacted: no request goes out without one.
type Attempt struct {
	AttemptRef
	// Owner is a random token. Only the caller that chose it may make the attempt.
	Owner    string       `json:"owner"`
	Policy   retry.Policy `json:"policy"`
	Fallback []string     `json:"fallback,omitempty"` // the routes still to try, in order
	Changes  Changes      `json:"changes,omitzero"`
	// Replayed says that a recording stands in for the provider.
	Replayed bool `json:"replayed,omitempty"`
	// HeldBy is what the call last had to wait for before this attempt.
	HeldBy      Hold         `json:"heldBy,omitempty"`
	Reservation *Reservation `json:"reservation,omitempty"`
}

// Changes says how an attempt's request differs from the stored one.
type Changes struct {
	// StrippedReplayState counts the messages whose provider-private state was issued elsewhere.
	StrippedReplayState int `json:"strippedReplayState,omitempty"`
	DroppedImages       int `json:"droppedImages,omitempty"`
	// Request lists what the route's adapter changed.
	Request []llm.Change `json:"request,omitempty"`
}

// Run is one or more consecutive chunks of an attempt. Chunk i has seq Event.Seq+i.
type Run struct {
	Turn    int         `json:"turn"`
	Step    int         `json:"step"`
	Attempt int         `json:"attempt,omitempty"` // absent in a log of DeepSeek Harness
	Chunks  []llm.Chunk `json:"chunks"`
	// OffsetsMs gives each chunk's arrival after the event's time. It is left out when all are zero.
	OffsetsMs []int64 `json:"offsetsMs,omitempty"`
}

// ChunkTime returns when chunk i arrived, given the event's time.
func (r *Run) ChunkTime(event time.Time, i int) time.Time {
	if i >= len(r.OffsetsMs) || event.IsZero() {
		return event
	}
	return event.Add(time.Duration(r.OffsetsMs[i]) * time.Millisecond)
}

// Finish returns how the attempt ended if this is its last run, and otherwise nil.
func (r *Run) Finish() *llm.Finish {
	if len(r.Chunks) == 0 {
		return nil
	}
	return r.Chunks[len(r.Chunks)-1].Reason
}

// AttemptEnd is what every event that ends an attempt says, so that a billing
// consumer needs no other event and counts nothing twice.
type AttemptEnd struct {
	AttemptRef
	Labels Labels     `json:"labels,omitempty"`
	Usage  *llm.Usage `json:"usage,omitempty"` // absent means unknown
	money.Cost
	// Replayed marks usage that came from a recording and cost nothing.
	Replayed bool   `json:"replayed,omitempty"`
	Timing   Timing `json:"timing,omitzero"`
}

// Timing says when an attempt ran, in Unix milliseconds.
type Timing struct {
	RequestedAt  int64 `json:"requestedAt"` // its call's llm/request
	StartedAt    int64 `json:"startedAt"`
	FirstChunkAt int64 `json:"firstChunkAt,omitempty"` // absent if no content came
	FinishedAt   int64 `json:"finishedAt"`
}

// Message is the outcome of a call that succeeded.
type Message struct {
	AttemptEnd
	Message  llm.Message   `json:"message"`
	Finish   llm.Finish    `json:"finish"`
	Response *llm.Response `json:"response,omitempty"`
	// CallCost is that of all the call's attempts, this one included.
	CallCost *money.Bill `json:"callCost,omitempty"`
	// SourceEventSeqs are the seqs of the winning attempt's chunks.
	SourceEventSeqs []int64 `json:"sourceEventSeqs,omitempty"`
	// Interrupted marks what DeepSeek Harness keeps of a cancelled reply. llmbus never sets it.
	Interrupted bool `json:"interrupted,omitempty"`
}

// RequestError ends an attempt that failed or was aborted.
type RequestError struct {
	AttemptEnd
	Failure llm.Failure `json:"failure"`
}

// Retry announces another attempt, before the wait for it.
type Retry struct {
	CallRef
	RetryID  string `json:"retryId"`
	Provider string `json:"provider"` // the route that failed
	Mode     string `json:"mode"`
	// Retry counts the call's retries from 1, on all routes.
	Retry int `json:"retry"`
	// MaxRetries is the failed route's budget; absent when it has none.
	MaxRetries *int         `json:"maxRetries,omitempty"`
	DelayMs    int64        `json:"delayMs"`
	Failure    llm.Failure  `json:"failure"`
	Reason     retry.Reason `json:"reason"`
	// Fallback is the route that takes over, if the call switches.
	Fallback string `json:"fallback,omitempty"`
}

// RetryStarted says that a retry's wait is over.
type RetryStarted struct {
	CallRef
	RetryID string `json:"retryId"`
	Retry   int    `json:"retry"`
}

// Failed is the outcome of a call that did not succeed. Attempt is its last, or 0 if it made none.
type Failed struct {
	AttemptRef
	Labels   Labels           `json:"labels,omitempty"`
	Failure  llm.Failure      `json:"failure"`
	Failures []AttemptFailure `json:"failures,omitempty"`
	Reason   retry.Reason     `json:"reason"` // why no retry follows
	// CallCost is that of all its attempts.
	CallCost *money.Bill `json:"callCost,omitempty"`
	// RequestedAt is the time of the call's llm/request, in Unix milliseconds.
	RequestedAt int64 `json:"requestedAt,omitempty"`
}

// AttemptFailure is how one attempt failed.
type AttemptFailure struct {
	Attempt int         `json:"attempt"`
	Route   string      `json:"route"`
	Model   string      `json:"model"`
	Member  string      `json:"member,omitempty"`
	Failure llm.Failure `json:"failure"`
}

// EventType implements Data.
func (*Attempt) EventType() Type { return TypeAttempt }

// EventType implements Data.
func (*Run) EventType() Type { return TypeChunk }

// EventType implements Data.
func (*Message) EventType() Type { return TypeMessage }

// EventType implements Data.
func (*RequestError) EventType() Type { return TypeRequestError }

// EventType implements Data.
func (*Retry) EventType() Type { return TypeRetry }

// EventType implements Data.
func (*RetryStarted) EventType() Type { return TypeRetryStarted }

// EventType implements Data.
func (*Failed) EventType() Type { return TypeFailed }
