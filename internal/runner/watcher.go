package runner

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// A live event can be lost, and a runner's death is no event, so a watcher also polls.
const (
	firstPoll = 500 * time.Millisecond
	lastPoll  = 4 * time.Second
)

// watcher tells one goroutine when some sessions may have changed. It reads none of their events.
type watcher struct {
	j     *journal.Journal
	subs  map[string]*nats.Subscription
	heard chan struct{}
	polls backoff.Exponential
	known uint64 // events up to this position are no news

	mu     sync.Mutex
	newest uint64
}

func newWatcher(j *journal.Journal) *watcher {
	return &watcher{j: j, subs: map[string]*nats.Subscription{}, heard: make(chan struct{}, 1), polls: backoff.Exponential{First: firstPoll, Max: lastPoll}}
}

// watch adds a session. Call it before reading that session's state.
func (w *watcher) watch(session string) error {
	if w.subs[session] != nil {
		return nil
	}
	sub, err := w.j.Conn().Subscribe(w.j.Names().Live(session), w.hear)
	if err == nil {
		w.subs[session] = sub
	}
	return err
}

func (w *watcher) hear(msg *nats.Msg) {
	if msg.Header.Get(journal.HeaderType) == string(events.TypeChunk) {
		return
	}
	position, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	w.mu.Lock()
	w.newest = max(w.newest, position)
	w.mu.Unlock()
	select {
	case w.heard <- struct{}{}:
	default:
	}
}

// news reports whether there was an event after those known, and makes it known.
func (w *watcher) news() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.newest <= w.known {
		return false
	}
	w.known = w.newest
	w.polls.Reset()
	return true
}

// wait returns when there is news, when it is time to poll, or with ctx's cause.
func (w *watcher) wait(ctx context.Context) error {
	w.waitOr(ctx.Done(), nil, time.Time{})
	return context.Cause(ctx)
}

// waitOr is wait that also ends on either channel, and at a time unless that is zero.
func (w *watcher) waitOr(a, b <-chan struct{}, until time.Time) {
	timer := time.NewTimer(time.Until(earlier(until, time.Now().Add(w.polls.Next()))))
	defer timer.Stop()
	for !w.news() {
		select {
		case <-w.heard:
			continue
		case <-timer.C:
		case <-a:
		case <-b:
		}
		return
	}
}

// close stops watching every session. The watcher can be used again.
func (w *watcher) close() {
	for _, sub := range w.subs {
		_ = sub.Unsubscribe() // it fails only on a closed connection
	}
	clear(w.subs)
}
