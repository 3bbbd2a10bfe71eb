package caller

import (
	"context"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
)

// cutoffPoll is how often running attempts are held against the quotas once storage is nearly full.
const cutoffPoll = 25 * time.Millisecond

// watchQuotas measures storage, and ends running attempts once half of a quota's reserve is gone, until stop is called.
func watchQuotas(ctx context.Context, j *journal.Journal, attempts *stops) (monitor *retention.Monitor, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	if monitor, err = retention.StartMonitor(ctx, j); err != nil {
		cancel()
		return nil, nil, err
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		for pause := cutoffPoll; backoff.Sleep(ctx, pause) == nil; {
			pause = retention.MeasureEvery
			if monitor.Since(ctx, time.Now().Add(-retention.MeasureEvery)).NearlyFull() {
				pause = cutoffPoll
			}
			if !attempts.any() {
				continue
			}
			if cutoff := monitor.Current(ctx).Cutoff(); cutoff != nil {
				attempts.stopAll(cutoff)
			}
		}
	})
	return monitor, func() {
		cancel()
		watching.Wait()
	}, nil
}
