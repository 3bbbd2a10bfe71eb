// Package memory admits work by its size in bytes, so that a process's memory has a bound.
package memory

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// Small is the most that is admitted without being counted. It is about what a connection costs anyway.
	Small = 64 << 10
	// large work has a queue of its own, so that nothing smaller waits behind it.
	large = 2 << 20
	// Work larger than Huge leaves many times its size in garbage, so its bytes are free only after a GC cycle.
	Huge = 16 << 20

	defaultTarget = 2 << 30
)

// Target returns the memory that the process's limits are shares of: GOMEMLIMIT, or else 2 GiB.
func Target() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	return defaultTarget
}

// Limiter bounds the bytes in flight. It has a queue for large work and one for the rest, each served in order of arrival.
type Limiter struct {
	capacity      int64
	medium, large *semaphore.Weighted
}

// NewLimiter returns a limiter of that many bytes of large work, and of three times as many for the
// rest. The buffers that large work passes through stay large, and the collector doubles them.
func NewLimiter(capacity int64) *Limiter {
	return &Limiter{capacity, semaphore.NewWeighted(3 * capacity), semaphore.NewWeighted(capacity)}
}

// Acquire waits until size bytes are free. Work larger than the capacity runs alone.
// A holder must release before it acquires again, or it may wait for itself.
// release is never nil, and may be called more than once.
func (l *Limiter) Acquire(ctx context.Context, size int) (release func(), err error) {
	if size <= Small {
		return func() {}, nil
	}
	if queue, weight := l.queueFor(size); queue.Acquire(ctx, weight) != nil {
		return func() {}, context.Cause(ctx)
	}
	return l.releaser(size), nil
}

func (l *Limiter) queueFor(size int) (queue *semaphore.Weighted, weight int64) {
	if size > large {
		return l.large, min(int64(size), l.capacity)
	}
	return l.medium, min(int64(size), l.capacity)
}

func (l *Limiter) releaser(size int) func() {
	queue, weight := l.queueFor(size)
	return sync.OnceFunc(func() {
		if size <= Huge {
			queue.Release(weight)
			return
		}
		go func() {
			runtime.GC()
			queue.Release(weight)
		}()
	})
}

// Reservation holds one admission at a time. One goroutine may use it at a time.
type Reservation struct {
	Limiter *Limiter
	release func()
}

// Reserve releases what is held, and then waits for size bytes.
func (r *Reservation) Reserve(ctx context.Context, size int) (err error) {
	r.Release()
	r.release, err = r.Limiter.Acquire(ctx, size)
	return err
}

// Held reports whether Reserve has been called since the last Release.
func (r *Reservation) Held() bool { return r.release != nil }

// Release gives back what is held, if anything.
func (r *Reservation) Release() {
	if r.Held() {
		r.release()
		r.release = nil
	}
}
