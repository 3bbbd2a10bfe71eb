// Package backoff waits between the tries of something that is not ready yet.
package backoff

import (
	"context"
	"time"
)

// Exponential is a series of delays that begins at First and doubles up to Max.
type Exponential struct {
	First, Max time.Duration
	last       time.Duration
}

// Next returns the next delay.
func (b *Exponential) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Max)
	return b.last
}

// Wait sleeps for the next delay, or returns why ctx ended first.
func (b *Exponential) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset starts the series again.
func (b *Exponential) Reset() { b.last = 0 }

// Sleep waits for d, or returns why ctx ended first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
