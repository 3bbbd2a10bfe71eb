package caller

import (
	"iter"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// runsPerCore, a second, take about a third of a core from the provider's socket to the client's.
	runsPerCore = 2500
	// maxCores is as many as the server's one writer of the stream keeps up with.
	maxCores = 8
	maxHold  = 160 * time.Millisecond
	// holdTick ends holds together, so that their runs share a commit.
	holdTick = 20 * time.Millisecond
	// minPause between two chunks says that the second had to be waited for, so nothing else is left to read.
	minPause = time.Millisecond
)

// A runLimiter widens runs with load. A run costs far more than a chunk, so once live
// streams would make more runs than the limit, they take turns. A stream is not read while
// it waits for its turn: its chunks gather in the socket, and then make one read and one run.
type runLimiter struct {
	turns *rate.Limiter
	epoch time.Time // of the ticks
}

// processRuns is shared by the callers of a process, as its cores are.
var processRuns = newRunLimiter(runsPerCore * min(runtime.GOMAXPROCS(0), maxCores))

func newRunLimiter(perSecond int) runLimiter {
	return runLimiter{rate.NewLimiter(rate.Limit(perSecond), perSecond/10), time.Now()}
}

// widen holds back only a delta that follows a pause, and never the first.
func (l runLimiter) widen(chunks iter.Seq[llm.Chunk]) iter.Seq[llm.Chunk] {
	return func(yield func(llm.Chunk) bool) {
		var previous time.Duration
		flowing := false
		for chunk := range chunks {
			now := time.Since(l.epoch)
			if isDelta(chunk.Type) {
				if flowing && now-previous >= minPause {
					time.Sleep(l.hold(now))
					now = time.Since(l.epoch)
				}
				flowing = true
			}
			if previous = now; !yield(chunk) {
				return
			}
		}
	}
}

// hold takes a turn, and returns how long it is until the tick that follows it.
func (l runLimiter) hold(now time.Duration) time.Duration {
	at, wait := l.epoch.Add(now), maxHold
	// Beyond maxHold a stream goes without a turn, or the debt would outlast the load.
	if l.turns.TokensAt(at) > -maxHold.Seconds()*float64(l.turns.Limit()) {
		wait = l.turns.ReserveN(at, 1).DelayFrom(at)
	}
	if wait == 0 {
		return 0
	}
	return (now + wait + holdTick - 1).Truncate(holdTick) - now
}

func isDelta(t llm.ChunkType) bool {
	return t == llm.ChunkTextDelta || t == llm.ChunkReasoningDelta || t == llm.ChunkToolCallDelta
}
