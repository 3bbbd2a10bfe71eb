package host

import (
	"testing"
	"time"
)

func TestHeadroomFollowsGarbageAndWhatIsScanned(t *testing.T) {
	const mb = 1 << 20
	for name, c := range map[string]struct {
		live, scanned, perSecond uint64
		want                     int
	}{
		"blocks do not count":           {live: 400 * mb, scanned: 40 * mb, perSecond: 50 * mb, want: 10},
		"a heap of pointers is doubled": {live: 400 * mb, scanned: 400 * mb, perSecond: 50 * mb, want: 100},
		"and under load gets more":      {live: 400 * mb, scanned: 200 * mb, perSecond: 300 * mb, want: 150},
		"garbage gets room":             {live: 100 * mb, scanned: 10 * mb, perSecond: 200 * mb, want: 80},
		"but not without end":           {live: 320 * mb, scanned: 10 * mb, perSecond: 5000 * mb, want: 50},
		"an empty heap":                 {perSecond: 50 * mb, want: maxPercent},
	} {
		start := time.Now()
		if got := gcPercent(heap{at: start}, heap{start.Add(time.Second), c.live, c.scanned, c.perSecond}); got != c.want {
			t.Errorf("%s: %d%%, want %d", name, got, c.want)
		}
	}
}
