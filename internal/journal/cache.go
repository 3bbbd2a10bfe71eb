package journal

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"

	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// sessionOverhead is roughly what a cached session costs beyond its content.
	sessionOverhead = 8 << 10
)

// cacheBytes bounds the states of sessions that nobody is using.
var cacheBytes = int(memory.Target() / 40)

// session is the fold of one log, as far as this process has seen it.
type session struct {
	id   string
	lock chan struct{} // guards what follows, and makes this process one writer

	state    events.State
	position uint64 // of the last event folded
	last     uint64 // of the last message seen on the session's subjects, foreign or not: the append condition
	loaded   bool
	size     int
	subjects []string // as a header's value

	appending atomic.Bool

	// Guarded by the cache's mutex.
	users    int
	charged  int
	idle     *list.Element
	finished bool // nobody will come back to it
}

// cache holds sessions in use, and the most recently used of the rest. It only
// saves reads: the append condition catches any state that is behind.
type cache struct {
	mu       sync.Mutex
	sessions map[string]*session
	idle     list.List // most recently used first
	bytes    int       // of the idle ones
}

func (c *cache) pin(id string, create bool) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, ok := c.sessions[id]
	if !ok {
		if !create {
			return nil
		}
		if c.sessions == nil {
			c.sessions = map[string]*session{}
		}
		s = &session{id: id, lock: make(chan struct{}, 1)}
		c.sessions[id] = s
	}
	if s.idle != nil {
		c.idle.Remove(s.idle)
		s.idle, c.bytes = nil, c.bytes-s.charged
	}
	s.users++
	return s
}

func (c *cache) unpin(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.users--
	if s.users > 0 {
		return
	}
	if s.finished {
		delete(c.sessions, s.id)
		return
	}
	// With no users left, nobody holds the session's lock.
	s.charged = s.size + sessionOverhead
	s.idle, c.bytes = c.idle.PushFront(s), c.bytes+s.charged
	for c.bytes > cacheBytes && c.idle.Len() > 1 {
		oldest := c.idle.Remove(c.idle.Back()).(*session)
		delete(c.sessions, oldest.id)
		c.bytes -= oldest.charged
	}
}

// acquire returns the session, locked.
func (c *cache) acquire(ctx context.Context, id string) (*session, error) {
	s := c.pin(id, true)
	select { // a select of one case is far cheaper
	case s.lock <- struct{}{}:
		return s, nil
	default:
	}
	select {
	case s.lock <- struct{}{}:
		return s, nil
	case <-ctx.Done():
		c.unpin(s)
		return nil, context.Cause(ctx)
	}
}

func (c *cache) release(s *session) {
	<-s.lock
	c.unpin(s)
}

// Hold keeps a session's state in memory until release is called. The holder accounts for that memory.
func (j *Journal) Hold(id string) (release func()) {
	s := j.cache.pin(id, true)
	return func() { j.cache.unpin(s) }
}

// Cached reports whether some state of a session is in memory.
func (j *Journal) Cached(id string) bool {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	return j.cache.sessions[id] != nil
}

// Forget drops the state of a session that nobody is going to continue, so that it displaces no other.
func (j *Journal) Forget(id string) {
	if s := j.cache.pin(id, false); s != nil {
		j.cache.mu.Lock()
		s.finished = true
		j.cache.mu.Unlock()
		j.cache.unpin(s)
	}
}

// NewSession returns the id of a session that does not exist yet, so that its first append needs no read.
func (j *Journal) NewSession() string {
	id := events.NewID()
	j.ExpectNew(id)
	return id
}

// ExpectNew spares the first append to a session its read. If the session does exist, that append loses and is decided again.
func (j *Journal) ExpectNew(id string) {
	s, _ := j.cache.acquire(context.Background(), id)
	defer j.cache.release(s)
	s.loaded = true
}
