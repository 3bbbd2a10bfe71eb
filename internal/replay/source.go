// Package replay is the contract between the caller and the replayer, which never import each other.
package replay

import (
	"context"
	"iter"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Source takes a provider's place on a route.
type Source interface {
	// Next returns the call's next attempt. Asked again about the same attempt, it gives the same answer.
	Next(ctx context.Context, j *journal.Journal, call Call) (Playback, error)
}

// Cache is a Source that stands before all routes. A call that it does not have may go on to its route.
type Cache interface {
	Source
	// CountTokens answers for a route whose provider is live, which is nil if that cannot count.
	CountTokens(ctx context.Context, route string, req llm.Request, live llm.TokenCounter) (llm.TokenCount, *llm.Failure)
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
	// Offsets, if set, say how long after the attempt's start each chunk is due.
	Offsets []time.Duration
	// Stop, if set, is the cancel or deadline that ended the call after this attempt. It names no call.
	Stop *journal.Stop
	// Missing is a Cache's answer for a call that its route is to make.
	Missing bool
}
