package control

import "github.com/llmbus/llmbus/pkg/events"

// Terms are what a gateway may attach to a call, beyond a client's request.
type Terms struct {
	// Gateway, if set, is the Owner.ID of the only process that can deliver the reply. The call ends with that process.
	Gateway string
	// Admit, if set, sees the header of a session that exists, before anything else does. Its error refuses the call.
	Admit func(*events.Header) error
	// Open, if set, completes the header if the session is new.
	Open func(*events.Header)
	// Complete, if set, says what is new to the session in its present state. It may run more than once. Its error refuses the call.
	Complete func(*events.State, *events.Submission) error
	// Check, if set, runs after the session has been read and before the call is
	// appended on the condition that the session is unchanged. Its error refuses the call.
	Check func() error
	// ChunksOnly leaves Text and SoFar out of the call's updates, which spares two copies of its reply.
	ChunksOnly bool
}
