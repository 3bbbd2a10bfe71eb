package journal

import (
	"sync"
	"time"
)

const (
	// echoBytes bounds what is held for a reader that falls behind. It then goes back to its consumer.
	echoBytes = 24 << 20
	// maxHold bounds the work on one record. The consumer stays before that, and will have to deliver all that follows it.
	maxHold = time.Second
)

// Echo is every message that the stream takes during a solo, from some position
// on and in order. It stands in for a durable consumer, which rests meanwhile.
type Echo struct {
	after uint64
	wake  chan struct{}
	ended chan struct{}

	mu         sync.Mutex
	queue      [][]Record
	bytes      int
	over, left bool                 // left: the reader gave up before the solo ended
	taken      uint64               // the reader has been given every message up to here
	held       map[uint64]time.Time // but has not finished with these
}

func newEcho(after uint64) *Echo {
	return &Echo{after: after, wake: make(chan struct{}, 1), ended: make(chan struct{}), taken: after, held: map[uint64]time.Time{}}
}

// After returns the position that the echo's first record follows.
func (e *Echo) After() uint64 { return e.after }

// add reports whether the echo goes on. The records are shared with other echoes.
func (e *Echo) add(records []Record) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.bytes > echoBytes {
		e.stop(true)
	}
	if !e.over && len(records) > 0 {
		e.queue, e.bytes = append(e.queue, records), e.bytes+weigh(records)
		rouse(e.wake)
	}
	return !e.over
}

func weigh(records []Record) (weight int) {
	for i := range records {
		weight += records[i].weight()
	}
	return weight
}

// end says that the solo has ended.
func (e *Echo) end() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stop(false)
}

// Quit sends the reader back to its consumer.
func (e *Echo) Quit() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stop(true)
}

func (e *Echo) stop(left bool) {
	if !e.over {
		e.over, e.left = true, left
		close(e.ended)
	}
}

func (e *Echo) isOver() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.over
}

func (e *Echo) leftEarly() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.left
}

// next waits for records, and returns nil once the echo has ended and all have been taken.
func (e *Echo) next() (records []Record) {
	for {
		e.mu.Lock()
		if len(e.queue) > 0 {
			records, e.queue[0], e.queue = e.queue[0], nil, e.queue[1:]
		}
		over := e.over
		e.mu.Unlock()
		if records != nil || over {
			return records
		}
		select {
		case <-e.wake:
		case <-e.ended:
		}
	}
}

func (e *Echo) took(records []Record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.taken, e.bytes = records[len(records)-1].Position, e.bytes-weigh(records)
}

// hold keeps the consumer before a record until it is released.
func (e *Echo) hold(position uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.held[position] = time.Now()
}

// release leaves a record whose work has failed for the consumer to bring again.
func (e *Echo) release(position uint64, result error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if result == nil {
		delete(e.held, position)
	} else {
		e.stop(true)
	}
}

// finished reports whether the reader needs the message at a position no more.
func (e *Echo) finished(position uint64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, held := e.held[position]
	return position <= e.taken && !held
}

// done returns the position up to which the reader has finished with every message.
func (e *Echo) done() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	done := e.taken
	for position := range e.held {
		done = min(done, position-1)
	}
	return done
}

func (e *Echo) holdsLong() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, since := range e.held {
		if time.Since(since) > maxHold {
			return true
		}
	}
	return false
}

func rouse(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
