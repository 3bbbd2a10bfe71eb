package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// load is what some clients saw, each making one call after another.
type load struct {
	wall       time.Duration
	took, lags []time.Duration // sorted
	firstLags  []time.Duration // those of first tokens, sorted
	failed     int
	lastErr    error
}

// oneCall makes a call with a prompt that no other has, and returns the lag of each token if it can tell.
type oneCall func(ctx context.Context, prompt string) ([]time.Duration, error)

var filler = strings.Repeat(" lorem", 333)

// drive runs clients, whose starts are spread over ramp, for as long as more says. n counts the calls begun.
func drive(ctx context.Context, clients int, ramp time.Duration, more func(n int) bool, call oneCall) load {
	var (
		total   load
		mu      sync.Mutex
		begun   atomic.Int64
		running sync.WaitGroup
	)
	began := time.Now()
	for i := range clients {
		running.Go(func() {
			time.Sleep(ramp * time.Duration(i) / time.Duration(clients))
			for n := int(begun.Add(1)); more(n) && ctx.Err() == nil; n = int(begun.Add(1)) {
				start := time.Now()
				lags, err := call(ctx, fmt.Sprint(n, filler))
				took := time.Since(start)
				mu.Lock()
				if err != nil {
					total.failed, total.lastErr = total.failed+1, err
				} else {
					total.took, total.lags = append(total.took, took), append(total.lags, lags...)
					total.firstLags = append(total.firstLags, lags[:min(len(lags), 1)]...)
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	total.wall = time.Since(began)
	slices.Sort(total.took)
	slices.Sort(total.lags)
	slices.Sort(total.firstLags)
	return total
}

// forAWhile is the usual limit of a load.
func forAWhile() func(int) bool {
	end := time.Now().Add(*length)
	return func(int) bool { return time.Now().Before(end) }
}

func upTo(calls int) func(int) bool { return func(n int) bool { return n <= calls } }

// repeat makes calls one after another.
func repeat(ctx context.Context, calls int, call func(prompt string) error) load {
	return drive(ctx, 1, 0, upTo(calls), func(_ context.Context, prompt string) ([]time.Duration, error) { return nil, call(prompt) })
}

func (l load) callsPerSecond() float64 { return float64(len(l.took)) / l.wall.Seconds() }

func (l load) err() error {
	if l.failed == 0 {
		return nil
	}
	return fmt.Errorf("%d calls failed, the last with: %w", l.failed, l.lastErr)
}

func percentileMs(sorted []time.Duration, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)-1)*percent/100].Seconds() * 1000
}
