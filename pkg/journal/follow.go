package journal

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// followBytes bounds what is held for a follower that is not reading. It reads the rest back later.
	followBytes = 2 << 20
	// A lost last event leaves no gap to notice, so a quiet follower asks, less and less often.
	firstPoll = 500 * time.Millisecond
	lastPoll  = 4 * time.Second
)

// ErrQuiet is what Follower.Next returns now and then while nothing happens. Call it again.
var ErrQuiet = errors.New("no new events")

// Follower reads one session live: every record, once, in order, and only after
// it is stored. It costs the server at most a subscription. One goroutine may use it at a time.
type Follower struct {
	j        *Journal
	session  string
	position uint64   // of the last record returned
	ready    []Record // the records that follow it
	poll     time.Duration
	timer    *time.Timer

	mu     sync.Mutex
	inbox  []Record
	bytes  int
	behind bool // there may be records that the inbox will never hold
	wake   chan struct{}
	// A follower that a solo feeds has no subscription.
	inSolo, closed bool
	sub            *nats.Subscription
}

// Follow starts to listen to a session, which need not exist yet. Without a Seek, Next begins at its header.
func (j *Journal) Follow(session string) (*Follower, error) {
	f := &Follower{j: j, session: session, poll: firstPoll, behind: true, wake: make(chan struct{}, 1)}
	j.appender.solo.join(f)
	f.mu.Lock()
	err := f.tune()
	f.mu.Unlock()
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// tune subscribes or unsubscribes, as the follower now needs. It needs the lock.
func (f *Follower) tune() (err error) {
	switch needed := !f.inSolo && !f.closed; {
	case needed && f.sub == nil:
		f.sub, err = f.j.nc.Subscribe(f.j.names.Live(f.session), f.receive)
		f.behind = true
	case !needed && f.sub != nil:
		_ = f.sub.Unsubscribe() // fails only on a closed connection
		f.sub = nil
	}
	return err
}

// Seek makes Next begin after a position. Set recent if the position was stored after Follow was called, to save a read.
func (f *Follower) Seek(after uint64, recent bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.position, f.ready, f.behind = after, nil, !recent || f.bytes >= followBytes
}

// Close stops listening. It may be called more than once, from any goroutine.
func (f *Follower) Close() {
	f.j.appender.solo.leave(f)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	_ = f.tune() // only subscribing can fail
}

func (f *Follower) receive(msg *nats.Msg) {
	position, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	f.add(Record{Subject: msg.Header.Get(jetstream.SubjectHeader), Position: position, Header: msg.Header, Body: msg.Data}, false)
}

func (f *Follower) add(r Record, inSolo bool) {
	if r.Foreign() {
		return
	}
	f.mu.Lock()
	f.inSolo = f.inSolo || inSolo
	if f.bytes < followBytes {
		f.inbox, f.bytes = append(f.inbox, r), f.bytes+r.weight()
	} else {
		f.behind = true
	}
	f.mu.Unlock()
	rouse(f.wake)
}

// endSolo says that a solo has ended, perhaps with an event of this session from elsewhere.
func (f *Follower) endSolo() {
	f.mu.Lock()
	f.inSolo = false
	f.mu.Unlock()
	rouse(f.wake)
}

// Buffered reports whether Next has a record to return without waiting for a new one.
func (f *Follower) Buffered() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.ready) > 0 || len(f.inbox) > 0 && f.inbox[len(f.inbox)-1].Position > f.position
}

// Next returns the next record, or ErrQuiet after a while without one.
func (f *Follower) Next(ctx context.Context) (Record, error) {
	for len(f.ready) == 0 {
		r, behind, err := f.take()
		switch {
		case err != nil:
		case r.Position > f.position && r.Previous() == f.position:
			f.position, f.poll = r.Position, firstPoll
			return r, nil
		case r.Position != 0:
			f.ready, err = f.j.trail(ctx, r, f.position, false)
		case behind:
			err = f.catchUp(ctx)
		default:
			err = f.wait(ctx)
		}
		if err != nil {
			return Record{}, err
		}
	}
	r, err := f.j.pop(ctx, &f.ready)
	if err == nil {
		f.position, f.poll = r.Position, firstPoll
	}
	return r, err
}

// take returns the oldest record in the inbox or, if it is empty, whether to read back.
func (f *Follower) take() (r Record, behind bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.tune(); err != nil {
		return r, false, err
	}
	if len(f.inbox) == 0 {
		behind, f.behind = f.behind, false
		return r, behind, nil
	}
	r, f.inbox[0], f.inbox = f.inbox[0], Record{}, f.inbox[1:]
	f.bytes -= r.weight()
	return r, false, nil
}

func (f *Follower) catchUp(ctx context.Context) error {
	tip, last, err := f.j.tip(ctx, f.session, f.position)
	if err != nil {
		return err
	}
	if last < f.position {
		return fmt.Errorf("session %s was deleted: %w", f.session, ErrNoSession)
	}
	f.ready, err = f.j.trail(ctx, tip, f.position, false)
	return err
}

func (f *Follower) wait(ctx context.Context) error {
	if f.timer == nil {
		f.timer = time.NewTimer(f.poll)
	}
	f.timer.Reset(f.poll)
	defer f.timer.Stop()
	select {
	case <-f.wake:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-f.timer.C:
	}
	f.poll = min(2*f.poll, lastPoll)
	if err := f.catchUp(ctx); err != nil || len(f.ready) > 0 {
		return err
	}
	return ErrQuiet
}
