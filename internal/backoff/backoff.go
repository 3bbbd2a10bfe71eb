// Package backoff waits between the tries of something that is not ready yet, and between the rounds of a periodic job.
package backoff

import (
	"context"
	"sync"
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

// Every calls do in the background, each time after a pause, until ctx ends or stop is called. stop waits for a call under way.
func Every(ctx context.Context, pause time.Duration, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for Sleep(ctx, pause) == nil {
			do(ctx)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
