package caller

import (
	"cmp"
	"context"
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

// gate bounds one route's attempts. A nil gate admits all.
type gate struct {
	slots   chan struct{}
	waiting atomic.Int32
}

func newGates(routes Routes) map[string]*gate {
	gates := map[string]*gate{}
	for name, route := range routes.ByName {
		gates[name] = &gate{slots: make(chan struct{}, cmp.Or(route.MaxConcurrent, routeCapacity))}
	}
	return gates
}

// enter waits for a slot. leave is never nil.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
	if g == nil {
		return func() {}, nil
	}
	waiting := g.waiting.Add(1)
	defer g.waiting.Add(-1)
	if waiting > maxWaiting && len(g.slots) == cap(g.slots) {
		return func() {}, worker.Later(time.Second)
	}
	select {
	case g.slots <- struct{}{}:
		return func() { <-g.slots }, nil
	case <-ctx.Done():
		return func() {}, context.Cause(ctx)
	}
}
