package bus

import (
	"context"
	"time"

	"github.com/llmbus/llmbus/internal/retention"
)

type (
	// PruneReport says what a prune did.
	PruneReport = retention.PruneReport
	// DeleteReport says what a delete did, and where a copy of the session may remain.
	DeleteReport = retention.DeleteReport
	// Selection picks sessions to delete.
	Selection = retention.Selection
	// DeleteManyReport says what a delete of many sessions did, or in a dry run would do.
	DeleteManyReport = retention.DeleteManyReport
)

// Prune drops from the stream every session that has had no event for olderThan,
// has no call or run under way, and is whole in a running recorder's archive. It can
// still be listed, read and forked, but takes no more events, and its id stays taken.
func (c *Client) Prune(ctx context.Context, olderThan time.Duration) (PruneReport, error) {
	return retention.Prune(ctx, c.j, olderThan, func(int, int) {})
}

// Delete erases the session from the stream, the object store, every running archive and the
// replays on this server, and frees its id. A call or run under way is cancelled first. The server overwrites
// each message on its disk, which takes some milliseconds for each: only ctx limits the time.
// If it fails midway, calling it again finishes the job. Its errors include ErrNoSession.
func (s *Session) Delete(ctx context.Context) (DeleteReport, error) {
	return retention.Delete(ctx, s.client.j, s.id, func(int, int) {})
}

// Delete erases the selected sessions, each as [Session.Delete] does. It needs a running recorder.
// If it fails midway, calling it again finishes the job.
func (c *Client) Delete(ctx context.Context, s Selection) (DeleteManyReport, error) {
	return retention.DeleteMany(ctx, c.j, s, func(int, int) {})
}
