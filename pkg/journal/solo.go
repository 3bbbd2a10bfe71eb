package journal

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A solo begins once this process has stored this many messages in a row.
	soloStreak = 1000
	// A pause this long ends it, since only the next append would show another process's.
	soloPause = 50 * time.Millisecond
	// After another process has cut in, none begins for this long: each change costs every reader a request.
	soloRest = 10 * time.Second
)

// solo notices while this process is the stream's only writer, which the
// positions of its own appends prove by having no gap. It then hands each record
// to the process's readers once it is stored, and the server need not send it back.
type solo struct {
	allowed bool
	on      atomic.Bool // changes only under mu

	mu        sync.Mutex
	last      uint64 // the position of this process's latest message
	streak    int
	restUntil time.Time
	begun     chan struct{} // closed when a solo begins, if anybody waits for one
	followers map[string][]*Follower
	echoes    []*Echo
}

// stored takes writes that are next to each other, in the order of the stream.
func (s *solo) stored(position uint64, group []*write) {
	if !s.allowed {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if position != s.last+1 {
		if s.on.Load() {
			s.restUntil = time.Now().Add(soloRest)
		}
		s.end()
	}
	var records []Record
	for _, w := range group {
		for i := range w.msgs {
			if s.streak++; s.on.Load() {
				records = append(records, w.record(i, position))
			}
			s.last, position = position, position+1
		}
	}
	s.hand(records)
	if !s.on.Load() && s.streak >= soloStreak && time.Now().After(s.restUntil) {
		s.begin()
	}
}

func (s *solo) hand(records []Record) {
	for _, r := range records {
		for _, f := range s.followers[r.Session()] {
			f.add(r, true)
		}
	}
	s.echoes = slices.DeleteFunc(s.echoes, func(e *Echo) bool { return !e.add(records) })
}

func (s *solo) begin() {
	if s.on.Store(true); s.begun != nil {
		close(s.begun)
		s.begun = nil
	}
}

// interrupt is for a pause, and for a write that failed.
func (s *solo) interrupt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
}

func (s *solo) end() {
	if s.streak = 0; !s.on.Swap(false) {
		return
	}
	for _, followers := range s.followers {
		for _, f := range followers {
			f.endSolo()
		}
	}
	for _, e := range s.echoes {
		e.end()
	}
	s.echoes = nil
}

// listen returns an echo of the solo under way or, if there is none, a channel that closes when one begins.
func (s *solo) listen() (*Echo, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.on.Load() {
		e := newEcho(s.last)
		s.echoes = append(s.echoes, e)
		return e, nil
	}
	if s.begun == nil {
		s.begun = make(chan struct{})
	}
	return nil, s.begun
}

// join has a new follower handed its session's records during any solo.
func (s *solo) join(f *Follower) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.followers == nil {
		s.followers = map[string][]*Follower{}
	}
	s.followers[f.session], f.inSolo = append(s.followers[f.session], f), s.on.Load()
}

func (s *solo) leave(f *Follower) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := slices.DeleteFunc(s.followers[f.session], func(other *Follower) bool { return other == f })
	if s.followers[f.session] = others; len(others) == 0 {
		delete(s.followers, f.session)
	}
}
