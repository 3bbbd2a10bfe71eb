// Package replay is the contract between the caller and the replayer, which never import each other.
package replay

import (
	"context"
	"iter"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Source takes a provider's place on a route.
type Source interface {
	// Next returns the call's next attempt. Asked again about the same attempt, it gives the same answer.
	Next(ctx context.Context, j *journal.Journal, call Call) (Playback, error)
}

// Call is a live call that waits for an attempt.
type Call struct {
	Route    string
	Session  *events.Header
	Position uint64 // of its request
	Request  llm.Request
	Failures []events.AttemptFailure // of its attempts so far
}

// Playback is one recorded attempt.
type Playback struct {
	// Attempt gives the route, model, policy, fallback and changes to store. It is nil if only Stop is left.
	Attempt *events.Attempt
	Chunks  iter.Seq[llm.Chunk] // the last is a finish
	// Stop, if set, is the cancel or deadline that ended the call after this attempt. It names no call.
	Stop *journal.Stop
}
