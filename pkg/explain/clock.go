package explain

import "time"

// clock makes one timeline, which never runs backwards, from the times that several processes wrote.
type clock struct {
	started, timed bool
	now            int64 // Unix milliseconds
	// lag is how far behind the timeline the process is that is timing the current stretch.
	lag int64
}

// tick moves on to an event's time. The first event decides whether the log has times.
func (c *clock) tick(t time.Time) {
	if !c.started {
		c.started, c.timed = true, t.UnixMilli() > 0
	}
	if at := t.UnixMilli(); c.timed && at > 0 {
		c.now = max(c.now, at+c.lag)
	}
}

// hold begins a stretch that one process times, such as an attempt. Its length
// is then exact, even if that process's clock is behind the others.
func (c *clock) hold(t time.Time) {
	c.release()
	if c.tick(t); c.timed && t.UnixMilli() > 0 {
		c.lag = c.now - t.UnixMilli()
	}
}

func (c *clock) release() { c.lag = 0 }

func (c *clock) since(start int64) Ms {
	if !c.timed {
		return Unknown
	}
	return Ms(c.now - start)
}
