package control

import (
	"context"

	"github.com/llmbus/llmbus/internal/journal"
)

// Cancel stores a request to end a call now.
func Cancel(ctx context.Context, j *journal.Journal, session, callID string) error {
	return j.RequestStop(ctx, journal.Stop{Session: session, CallID: callID})
}

// LastStop returns the session's latest stop request, if that is for the call whose request is at that position.
func LastStop(ctx context.Context, j *journal.Journal, session, callID string, request uint64) (*journal.Stop, error) {
	r, err := j.LastOn(ctx, j.Names().Stop(session))
	if err != nil || r.Position <= request {
		return nil, err
	}
	if stop, err := journal.ParseStop(r.Subject, r.Body); err == nil && stop.CallID == callID {
		return &stop, nil
	}
	return nil, nil
}
