package control

import (
	"context"

	"github.com/llmbus/llmbus/internal/journal"
)

// Cancel stores a request to end a call now.
func Cancel(ctx context.Context, j *journal.Journal, session, callID string) error {
	return j.RequestStop(ctx, journal.Stop{Session: session, CallID: callID})
}

// Cancelled reports whether the session's latest stop request cancels the call whose request is at that position.
func Cancelled(ctx context.Context, j *journal.Journal, session, callID string, request uint64) (bool, error) {
	r, err := j.LastOn(ctx, j.Names().Stop(session))
	if err != nil || r.Position <= request {
		return false, err
	}
	s, err := journal.ParseStop(r.Subject, r.Body)
	return err == nil && s.CallID == callID && s.Deadline.IsZero(), nil
}
