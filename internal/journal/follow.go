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

	"github.com/llmbus/llmbus/internal/backoff"
)

const (
	// followBytes bounds what is buffered for a follower that is not reading. It reads the rest from the stream later.
	followBytes = 2 << 20
	// A lost last event leaves no gap to notice, so a quiet follower polls, less and less often.
	firstPoll = 500 * time.Millisecond
	lastPoll  = 4 * time.Second
	// maxEarlyPolls, a second, is for all of a journal's followers that have yet to reach lastPoll.
	maxEarlyPolls = 100
)

// ErrQuiet is what Follower.Next returns now and then while nothing happens. Call it again.
var ErrQuiet = errors.New("no new events")

// Follower reads one session live: every record, once, in order, and only after
// it is stored. It costs the server one subscription. One goroutine may use it at a time.
type Follower struct {
	j        *Journal
	session  string
	sub      *nats.Subscription
	writes   WholeWrites // used by the subscription's goroutine alone
	position uint64      // of the last record returned
	ready    []Record    // the records that follow it, read from the stream
	polls    backoff.Exponential
	timer    *time.Timer

	mu     sync.Mutex
	inbox  []Record
	bytes  int
	behind bool // there may be records that the inbox will never hold
	wake   chan struct{}
}

// Follow starts to listen to a session, which need not exist yet. Without a Seek, Next begins at its header.
func (j *Journal) Follow(session string) (f *Follower, err error) {
	f = &Follower{j: j, session: session, polls: backoff.Exponential{First: firstPoll, Max: lastPoll}, behind: true, wake: make(chan struct{}, 1)}
	if f.sub, err = j.conn.Subscribe(j.names.Live(session), f.receive); err != nil {
		return nil, err
	}
	return f, nil
}

// Seek makes Next begin after a position. Set recent if the position was stored after Follow was called, to save a read.
func (f *Follower) Seek(after uint64, recent bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.position, f.ready, f.behind = after, nil, !recent || f.bytes >= followBytes
}

// Close stops listening. It may be called more than once, from any goroutine.
func (f *Follower) Close() {
	_ = f.sub.Unsubscribe() // fails only if that or the connection is closed already
}

func (f *Follower) receive(msg *nats.Msg) {
	position, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	r := Record{Subject: msg.Header.Get(jetstream.SubjectHeader), Position: position, Header: msg.Header, Body: msg.Data}
	if r.Foreign() {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.writes.Add(r) {
		if f.bytes < followBytes {
			f.inbox, f.bytes = append(f.inbox, r), f.bytes+r.weight()
		} else {
			f.behind = true
		}
		signal(f.wake)
	}
}

// Buffered reports whether Next has a record to return without waiting for a new one.
func (f *Follower) Buffered() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.ready) > 0 || len(f.inbox) > 0 && f.inbox[len(f.inbox)-1].Position > f.position
}

// Next returns the next record, or ErrQuiet after a while without one. It has not
// been decoded, so skip it if that gives ErrForeign: no later record links to it.
func (f *Follower) Next(ctx context.Context) (Record, error) {
	for len(f.ready) == 0 {
		r, behind := f.take()
		var err error
		switch {
		case r.Position > f.position && r.Previous() == f.position:
			return f.advance(r), nil
		case r.Position != 0:
			if r.Unfinished() || f.j.endsWrite(&r) { // a foreign message's links lead nowhere
				f.ready, err = f.j.trail(ctx, r, f.position, false)
			}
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
	if err != nil {
		return Record{}, err
	}
	return f.advance(r), nil
}

func (f *Follower) advance(r Record) Record {
	f.position = r.Position
	f.polls.Reset()
	return r
}

// take returns the oldest record in the inbox or, if that is empty, whether to read from the stream.
func (f *Follower) take() (r Record, behind bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.inbox) == 0 {
		behind, f.behind = f.behind, false
		return r, behind
	}
	r, f.inbox[0], f.inbox = f.inbox[0], Record{}, f.inbox[1:]
	f.bytes -= r.weight()
	return r, false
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
		f.timer = time.NewTimer(lastPoll)
	}
	quiet := f.polls.Next()
	f.timer.Reset(quiet)
	defer f.timer.Stop()
	select {
	case <-f.wake:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-f.timer.C:
	}
	// When many are quiet at once, events are more likely late than lost, and polls would make them later.
	if quiet < lastPoll && !f.j.earlyPolls.Allow() {
		return nil
	}
	if err := f.catchUp(ctx); err != nil || len(f.ready) > 0 {
		return err
	}
	return ErrQuiet
}
