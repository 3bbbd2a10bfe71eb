package mock

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrClosed is returned by a wait or a Reopen once the server is closed.
var ErrClosed = errors.New("the mock is closed")

// journal keeps the latest requests and wakes those who wait for one.
type journal struct {
	mu      sync.Mutex
	keep    int
	count   int
	kept    []Request
	changed sync.Cond // on mu
	closed  bool
}

// put stores a new request, or the new state of one that is still kept.
func (j *journal) put(r Request) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if r.Number > j.count {
		j.count, j.kept = r.Number, append(j.kept, r)
		if j.keep > 0 && len(j.kept) > j.keep {
			j.kept[0] = Request{} // frees the body now
			j.kept = j.kept[1:]
		}
	} else if i := j.index(r.Number); i >= 0 {
		j.kept[i] = r
	}
	j.changed.Broadcast()
}

func (j *journal) index(number int) int { return len(j.kept) - 1 - (j.count - number) }

func (j *journal) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.closed = true
	j.changed.Broadcast()
}

func (j *journal) wait(ctx context.Context, n int, ready func(Request) bool) (_ Request, err error) {
	defer context.AfterFunc(ctx, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.changed.Broadcast()
	})()
	j.mu.Lock()
	defer j.mu.Unlock()
	for err == nil {
		switch i := j.index(n); {
		case n < 1:
			err = errors.New("requests are numbered from 1")
		case i < 0:
			err = fmt.Errorf("only the latest %d are kept", j.keep)
		case i < len(j.kept) && ready(j.kept[i]):
			return j.kept[i], nil
		case j.closed:
			err = ErrClosed
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		default:
			j.changed.Wait()
		}
	}
	return Request{}, fmt.Errorf("wait for request %d: %w", n, err)
}

// Requests returns the requests so far, oldest first, running ones included.
// A client can have its whole reply a moment before the request has ended here: see WaitEnded.
func (s *Server) Requests() []Request {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	return append([]Request(nil), s.journal.kept...)
}

// WaitArrived waits until request n (from 1) has been read.
func (s *Server) WaitArrived(ctx context.Context, n int) (Request, error) {
	return s.journal.wait(ctx, n, func(Request) bool { return true })
}

// WaitFirstChunk waits until request n has been sent its first delta, or has ended without one.
func (s *Server) WaitFirstChunk(ctx context.Context, n int) (Request, error) {
	return s.journal.wait(ctx, n, func(r Request) bool { return r.Deltas > 0 || r.Ending != "" })
}

// WaitEnded waits until request n has ended.
func (s *Server) WaitEnded(ctx context.Context, n int) (Request, error) {
	return s.journal.wait(ctx, n, func(r Request) bool { return r.Ending != "" })
}
