package caller

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/worker"
)

const (
	// routeCapacity applies to a route with no limit of its own, so that a stalled one cannot fill the process.
	routeCapacity = 10_000
	// maxWaiting is how many calls queue here for one route. The rest wait on the server.
	maxWaiting = 1_000
)

// gate bounds one route's attempts, and admits them in order. A nil gate admits all.
type gate struct {
	mu             sync.Mutex
	limit, running int
	waiting        list.List // of channels, each closed when it is given a slot

	paused atomic.Int32 // calls that are in a wait
}

// resize lets attempts that are over a lower limit finish.
func (g *gate) resize(limit int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limit = limit
	g.admitWaiting()
}

func (g *gate) admitWaiting() {
	for g.running < g.limit && g.waiting.Len() > 0 {
		g.running++
		close(g.waiting.Remove(g.waiting.Front()).(chan struct{}))
	}
}

// enter waits for a slot. leave is never nil.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
	if g == nil {
		return func() {}, nil
	}
	admitted := make(chan struct{})
	g.mu.Lock()
	if g.waiting.Len() >= maxWaiting {
		g.mu.Unlock()
		return func() {}, worker.Later(time.Second)
	}
	place := g.waiting.PushBack(admitted)
	g.admitWaiting()
	g.mu.Unlock()
	leave = func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		select {
		case <-admitted:
			g.running--
			g.admitWaiting()
		default:
			g.waiting.Remove(place)
		}
	}
	select {
	case <-admitted:
		return leave, nil
	case <-ctx.Done():
		leave()
		return func() {}, context.Cause(ctx)
	}
}

// bound has a wait left to the server if too many calls of the route are in one here.
func (g *gate) bound(w wait) wait {
	if g == nil {
		return w
	}
	return func(ctx context.Context) error {
		defer g.paused.Add(-1)
		if g.paused.Add(1) > maxWaiting {
			return worker.Later(time.Second)
		}
		return w(ctx)
	}
}
