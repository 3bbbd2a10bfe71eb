package explain

import "time"

// clock makes one timeline, which never runs backwards, from the times that several processes wrote.
type clock struct {
	started, timed bool
	now            int64 // Unix milliseconds
	// skew is added to each event's time while the clock is pinned to a process that is behind.
	skew int64
}

// tick moves on to an event's time. The first event decides whether the log has times.
func (c *clock) tick(t time.Time) {
	if !c.started {
		c.started, c.timed = true, t.UnixMilli() > 0
	}
	if at := t.UnixMilli(); c.timed && at > 0 {
		c.now = max(c.now, at+c.skew)
	}
}

// pin begins an interval whose events all come from one process, such as an
// attempt. Its length is then exact, even if that process's clock is behind.
func (c *clock) pin(t time.Time) {
	c.unpin()
	c.tick(t)
	if c.timed && t.UnixMilli() > 0 {
		c.skew = c.now - t.UnixMilli()
	}
}

func (c *clock) unpin() { c.skew = 0 }

func (c *clock) since(start int64) Ms {
	if !c.timed {
		return Unknown
	}
	return Ms(c.now - start)
}
