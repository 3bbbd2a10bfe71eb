package journal

import "testing"

func TestWritersThatMoveInStepAreDivided(t *testing.T) {
	for _, writers := range []int{1, minShare, 64, 1500} {
		// All write at once, and each again as soon as the group after its own has been taken.
		var c crowd
		for waiting, away, round := writers, 0, 0; round < 50; round++ {
			n := c.share(waiting)
			if c.took(n); n == 0 && waiting > 0 || n > waiting {
				t.Fatalf("%d writers: a group of %d from %d", writers, n, waiting)
			}
			if whole := n == writers; whole != (writers <= minShare) && waiting > 0 {
				t.Errorf("%d writers: a group of %d in round %d", writers, n, round)
			}
			waiting, away = waiting-n+away, n
		}
	}
}
