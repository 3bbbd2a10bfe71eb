package runner

import (
	"context"
	"slices"
	"sync"
)

// batchBytes bounds the results that share a write. A larger one has a write of its own.
const batchBytes = 1 << 20

// toolGroup is the tools of one runner: their context, and their reports until the runner takes them.
type toolGroup struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	reported chan struct{} // signalled while there are reports

	mu      sync.Mutex
	reports []report
}

func newToolGroup(ctx context.Context) *toolGroup {
	g := &toolGroup{reported: make(chan struct{}, 1)}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	return g
}

func (g *toolGroup) put(r report) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reports = append(g.reports, r)
	g.signal()
}

// take returns the oldest reports, as many as fit one write.
func (g *toolGroup) take() []report {
	g.mu.Lock()
	defer g.mu.Unlock()
	n, size := 0, 0
	for n < len(g.reports) && (n == 0 || size+g.reports[n].size <= batchBytes) {
		size += g.reports[n].size
		n++
	}
	taken := slices.Clone(g.reports[:n])
	g.reports = slices.Delete(g.reports, 0, n)
	g.signal()
	return taken
}

func (g *toolGroup) signal() {
	select {
	case <-g.reported:
	default:
	}
	if len(g.reports) > 0 {
		g.reported <- struct{}{}
	}
}
