package journal

import (
	"context"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// StandIn takes a provider's place on a route. It is where the caller and the replayer meet.
type StandIn interface {
	// Cue says what the call's next attempt is. Asked again about the same attempt, it gives the same answer.
	Cue(ctx context.Context, j *Journal, call LiveCall) (Cue, error)
}

// LiveCall is a call that waits for an attempt.
type LiveCall struct {
	Route    string
	Session  *events.Header
	Position uint64 // of its request
	Request  llm.Request
	Failures []events.AttemptFailure // of its attempts so far
}

// Cue is one attempt as a stand-in plays it.
type Cue struct {
	// Attempt gives the route, model, policy, fallback and changes to store. It is nil if only Stop is left.
	Attempt *events.Attempt
	Chunks  iter.Seq[llm.Chunk] // the last is a finish
	// Stop, if set, is the cancel or deadline that ended the call after this attempt. It names no call.
	Stop *Stop
}
