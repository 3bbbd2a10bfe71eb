package host

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// With up to smallHeap to scan, the headroom should last for collectEvery, and be at most maxHeadroom.
	smallHeap    = 40 << 20
	collectEvery = 400 * time.Millisecond
	maxHeadroom  = 160 << 20
	// The percentage outlives the heap that it was chosen for by a moment, so it is kept within reason.
	minPercent, maxPercent = 10, 800
)

// TuneRuntime suits Go's runtime to a process with an embedded server, where GOGC and GOMAXPROCS do not say otherwise.
var TuneRuntime = sync.OnceFunc(func() {
	// Much of the heap is the server's cache of blocks, which costs nothing to scan, and which the default would double.
	if os.Getenv("GOGC") == "" {
		pace(readHeap())
	}
	// A goroutine that waits for a sync keeps its processor for much of that time. Under a CPU quota, another would be throttled.
	if cores := runtime.NumCPU(); os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) == cores {
		runtime.GOMAXPROCS(cores + 1)
	}
})

// heap is the runtime's account after a collection, in bytes.
type heap struct {
	at                       time.Time
	live, scanned, allocated uint64
}

func readHeap() heap {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	return heap{time.Now(), samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()}
}

// pace has itself called again after the next collection, which frees the object that it leaves.
func pace(before heap) {
	runtime.AddCleanup(new([32]byte), func(before heap) {
		now := readHeap()
		debug.SetGCPercent(gcPercent(before, now))
		pace(now)
	}, before)
}

// gcPercent leaves room for the garbage of collectEvery, and at least for as much as there is to scan.
// The more that is, the longer a collection takes, and so the longer the room has to last.
func gcPercent(before, now heap) int {
	perPeriod := float64(now.allocated-before.allocated) * float64(collectEvery) / float64(max(now.at.Sub(before.at), 1))
	headroom := max(min(perPeriod, maxHeadroom)*max(1, float64(now.scanned)/smallHeap), float64(now.scanned))
	return int(min(max(100*headroom/float64(max(now.live, 1)), minPercent), maxPercent))
}
