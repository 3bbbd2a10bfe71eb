package journal

// minShare is a group too small to be worth dividing.
const minShare = 8

// crowd keeps the writers of a process from moving in step. If all were in one
// group, they would all wait for its commit, and the commit then for them.
type crowd struct {
	size   int // about how many write by turns
	latest int // how many the last group had
}

// share returns how many of the waiting writes the next group takes. The others are committed while those go on.
func (c *crowd) share(waiting int) int {
	if waiting > 0 {
		c.size = max(c.size*7/8, waiting+c.latest)
	}
	return min(waiting, max(minShare, c.size*5/8))
}

func (c *crowd) took(writes int) {
	if writes > 0 {
		c.latest = writes
	}
}
