package bus

import (
	"context"

	"github.com/llmbus/llmbus/internal/control"
)

type (
	// UsageQuery says what [Client.Usage] counts, and how it groups that: by a label's name,
	// or by "route", "model", "minute", "hour", "day" or "month". The zero value gives one row for everything.
	UsageQuery = control.UsageQuery
	// UsageRow is the calls, failures, tokens and money of one group.
	UsageRow = control.UsageRow
)

// Usage sums up the calls that have ended, those of pruned sessions too. The rows
// are in the order of their keys' values. With no recorder, the error is ErrNotRunning.
func (c *Client) Usage(ctx context.Context, query UsageQuery) ([]UsageRow, error) {
	return control.Usage(ctx, c.j, query)
}
