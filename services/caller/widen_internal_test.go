package caller

import (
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
