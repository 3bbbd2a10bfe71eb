package caller

import (
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// seen is what became of some streams that ran at once.
type seen struct {
	runs               int // the moments at which a stream gave chunks
	firstLag, worstLag time.Duration
}

// streamTogether runs streams of 100 deltas, which a provider sends a gap apart whether or not they are read.
func streamTogether(l runLimiter, streams int, gap time.Duration) (s seen) {
	var mu sync.Mutex
	var running sync.WaitGroup
	for range streams {
		time.Sleep(time.Millisecond)
		running.Go(func() {
			due, previous := time.Now(), time.Time{}
			for c := range l.widen(func(yield func(llm.Chunk) bool) {
				for i := range 100 {
					due = due.Add(gap)
					time.Sleep(time.Until(due))
					yield(llm.Chunk{Type: llm.ChunkTextDelta, Index: i})
				}
			}) {
				mu.Lock()
				s.worstLag = max(s.worstLag, time.Since(due))
				if c.Index == 0 {
					s.firstLag = max(s.firstLag, time.Since(due))
				}
				if !time.Now().Equal(previous) {
					s.runs, previous = s.runs+1, time.Now()
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	return s
}

func TestRunsWidenWithLoad(t *testing.T) {
	const gap = 20 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		l := newRunLimiter(500)
		if s := streamTogether(l, 40, gap); s.runs > 1300 || s.firstLag != 0 || s.worstLag > 5*gap {
			t.Errorf("at four times the limit: %+v, want about 1,000 runs, a lag of four gaps, and none for the first delta", s)
		}
		if s := streamTogether(l, 200, gap); s.firstLag != 0 || s.worstLag > maxHold+holdTick {
			t.Errorf("at twenty times the limit: %+v, want the lag bounded", s)
		}
		time.Sleep(2 * maxHold)
		if s := streamTogether(l, 9, gap); s.runs != 900 || s.worstLag != 0 {
			t.Errorf("under the limit again: %+v, want nothing held back", s)
		}
		if s := streamTogether(l, 200, 0); s.worstLag != 0 {
			t.Errorf("replies that come at once: %+v, want nothing held back", s)
		}
	})
}

// saturated returns a limiter that would hold a stream for as long as it may.
func saturated() runLimiter {
	l := newRunLimiter(500)
	for range 500 {
		l.hold(time.Now(), 0)
	}
	return l
}

func deltasAfter(pauses ...time.Duration) iter.Seq[llm.Chunk] {
	return func(yield func(llm.Chunk) bool) {
		for _, pause := range pauses {
			time.Sleep(pause)
			yield(llm.Chunk{Type: llm.ChunkTextDelta})
		}
	}
}

func TestSlowStoringIsNotTakenForAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		for range saturated().widen(deltasAfter(0, 0, 0, 0)) {
			time.Sleep(2 * minPause)
		}
		if took := time.Since(start); took != 8*minPause {
			t.Errorf("four deltas that were ready took %v, want only the time to store them", took)
		}
	})
}

func TestAHeldDeltaKeepsItsTimeAndASlowStreamIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for pause, wantHeld := range map[time.Duration]bool{5 * time.Millisecond: true, maxHold: false} {
			due, held := time.Now(), false
			for _, read := range saturated().widen(deltasAfter(0, pause)) {
				if !read.Equal(due) {
					t.Errorf("after a pause of %v, a delta's time is off by %v", pause, read.Sub(due))
				}
				due, held = due.Add(pause), time.Now().After(read)
			}
			if held != wantHeld {
				t.Errorf("after a pause of %v: held %t", pause, held)
			}
		}
	})
}
