package bus

import (
	"context"
	"iter"

	"github.com/llmbus/llmbus/internal/control"
)

type (
	// Summary is a session at a glance. Its State is "idle", "running", "waiting", "succeeded" or "failed",
	// or between the calls of an agent's run also "queued", "awaiting-approval", "awaiting-result" or "interrupted".
	Summary = control.Summary
	// Match is where a search found its text.
	Match = control.Match
	// SessionFilter picks sessions. The zero value picks all.
	SessionFilter = control.SessionFilter
)

// Sessions yields the sessions that pass the filter, pruned ones too, the most
// recently created first. It takes in every event stored before it began, unless
// the recorder is seconds behind. A search with Grep stops when ctx ends.
// With no recorder, the error is ErrNotRunning.
func (c *Client) Sessions(ctx context.Context, filter SessionFilter) iter.Seq2[Summary, error] {
	return control.Sessions(ctx, c.j, filter)
}
