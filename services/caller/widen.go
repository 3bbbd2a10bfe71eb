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
	// maxHold is long enough that an overload widens runs before it queues them, which would delay them more.
	maxHold = 240 * time.Millisecond
	// holdTick ends holds together, so that their runs share a commit.
	holdTick = 10 * time.Millisecond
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

// widen yields each chunk with the time at which it was read. It holds back only a delta that follows a pause, and never the first.
func (l runLimiter) widen(chunks iter.Seq[llm.Chunk]) iter.Seq2[llm.Chunk, time.Time] {
	return func(yield func(llm.Chunk, time.Time) bool) {
		start := time.Now()
		var idleSince time.Duration // after start, since that reads one clock where time.Now reads two
		flowing := false
		for chunk := range chunks {
			elapsed := time.Since(start)
			read, pause := start.Add(elapsed), elapsed-idleSince
			if isDelta(chunk.Type) {
				if flowing && pause >= minPause {
					time.Sleep(l.hold(read, pause))
				}
				flowing = true
			}
			if !yield(chunk, read) {
				return
			}
			idleSince = time.Since(start)
		}
	}
}

// hold takes a turn, and returns how long it is until the tick that follows it. The pause
// counts toward maxHold: a busy process reads late, so the chunk may have waited through all of it.
func (l runLimiter) hold(now time.Time, pause time.Duration) time.Duration {
	wait := maxHold - pause
	// Beyond maxHold a stream goes without a turn, or the debt would outlast the load.
	if l.turns.TokensAt(now) > -maxHold.Seconds()*float64(l.turns.Limit()) {
		wait = min(wait, l.turns.ReserveN(now, 1).DelayFrom(now))
	}
	if wait <= 0 {
		return 0
	}
	sinceEpoch := now.Sub(l.epoch)
	return (sinceEpoch + wait + holdTick - 1).Truncate(holdTick) - sinceEpoch
}

func isDelta(t llm.ChunkType) bool {
	return t == llm.ChunkTextDelta || t == llm.ChunkReasoningDelta || t == llm.ChunkToolCallDelta
}
