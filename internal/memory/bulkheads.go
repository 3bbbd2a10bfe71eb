package memory

import "context"

// Bulkheads is a Limiter for several users, none of whom can starve the others.
// A quarter of the capacity is divided among them, and the rest goes to whoever comes first.
type Bulkheads struct {
	shared *Limiter
	own    map[string]*Limiter
}

// NewBulkheads is NewLimiter for the users with these names.
func NewBulkheads(capacity int64, users []string) *Bulkheads {
	b := &Bulkheads{own: map[string]*Limiter{}}
	if len(users) > 1 {
		for _, user := range users {
			b.own[user] = NewLimiter(capacity / 4 / int64(len(users)))
		}
		capacity -= capacity / 4
	}
	b.shared = NewLimiter(capacity)
	return b
}

// Acquire is [Limiter.Acquire] on the shared part or the user's own, whichever has room first.
func (b *Bulkheads) Acquire(ctx context.Context, user string, size int) (release func(), err error) {
	own := b.own[user]
	if own == nil || size <= Small {
		return b.shared.Acquire(ctx, size)
	}
	if queue, weight := b.shared.queueFor(size); queue.TryAcquire(weight) {
		return b.shared.releaser(size), nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type grant struct {
		release func()
		err     error
	}
	grants := make(chan grant)
	for _, limiter := range []*Limiter{b.shared, own} {
		go func() {
			release, err := limiter.Acquire(ctx, size)
			grants <- grant{release, err}
		}()
	}
	first := <-grants
	cancel()
	(<-grants).release()
	return first.release, first.err
}
