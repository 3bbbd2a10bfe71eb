package caller

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
)

const (
	// nearBytes is more than can be stored between one leisurely measurement and the client that acts on it.
	nearBytes = 128 << 20
	// How old a measurement may be, far from the first watermark and near it.
	farAge  = time.Second
	nearAge = 5 * time.Millisecond
	// cutoffPoll is how often running attempts are held against the second watermark.
	cutoffPoll  = 25 * time.Millisecond
	measureTime = time.Second
)

// gauge watches how much room storage has left.
type gauge struct {
	j         *journal.Journal
	ctx       context.Context
	latest    atomic.Pointer[reading]
	measuring sync.Mutex
	close     func()
}

type reading struct {
	retention.Room
	at time.Time
}

func (r *reading) near() bool { return r.Left() < nearBytes }

// watchRoom ends running attempts at the second watermark, until it is closed.
func watchRoom(ctx context.Context, j *journal.Journal, attempts *stops) *gauge {
	ctx, cancel := context.WithCancel(ctx)
	g := &gauge{j: j, ctx: ctx}
	g.latest.Store(&reading{})
	g.noOlderThan(0)
	var watching sync.WaitGroup
	watching.Go(func() {
		for pause := cutoffPoll; backoff.Sleep(ctx, pause) == nil; {
			if pause = farAge; g.noOlderThan(farAge).near() {
				pause = cutoffPoll
			}
			if !attempts.any() {
				continue
			}
			if cutoff := g.read().Cutoff(); cutoff != nil {
				attempts.stopAll(cutoff)
			}
		}
	})
	g.close = func() {
		cancel()
		watching.Wait()
	}
	return g
}

// read costs nothing unless storage is nearly full.
func (g *gauge) read() *reading {
	if latest := g.latest.Load(); !latest.near() {
		return latest
	}
	return g.noOlderThan(nearAge)
}

func (g *gauge) noOlderThan(age time.Duration) *reading {
	g.measuring.Lock()
	defer g.measuring.Unlock()
	before := g.latest.Load()
	if time.Since(before.at) < age {
		return before
	}
	ctx, cancel := context.WithTimeout(g.ctx, measureTime)
	defer cancel()
	room, err := retention.Measure(ctx, g.j)
	if err != nil {
		room = before.Room // a server that does not answer stores nothing either
	}
	switch was, is := before.Refusal(), room.Refusal(); {
	case was == nil && is != nil:
		g.j.Logger().Warn(is.Message)
	case was != nil && is == nil:
		g.j.Logger().Info("there is room again, and new calls are accepted")
	}
	now := &reading{room, time.Now()}
	g.latest.Store(now)
	return now
}
