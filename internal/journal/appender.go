package journal

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
)

// The headers of an atomic batch.
const (
	headerBatchID       = "Nats-Batch-Id"
	headerBatchSequence = "Nats-Batch-Sequence"
	headerBatchCommit   = "Nats-Batch-Commit"
)

// JetStream's error codes for a failed condition: against what is stored, and against what is being replicated.
const codeWrongLast, codeWrongLastInFlight = 10071, 10164

const (
	maxBatchMessages = 1000 // the server's default limit
	maxBatchBytes    = 4 << 20
	// What a batch costs the server, in fsyncs, when it is staged on disk and in memory.
	syncsPerBatch, syncsPerCheapBatch = 6, 3
	// maxStall is how long one commit's missing acknowledgement holds up the next commit.
	maxStall = 250 * time.Millisecond
)

// write is one writer's messages. They are stored next to each other.
type write struct {
	msgs []*nats.Msg
	done chan result
}

type result struct {
	first uint64 // the position of the first message
	err   error
}

// commit is a group of writes that has been published, and that one acknowledgement answers.
type commit struct {
	writes []*write
	ack    jetstream.PubAckFuture
}

// appender does group commit: a group is whatever arrived while the previous
// one was in flight. The server checks all of a batch's conditions before it
// stores any message, so a group must hold at most one write for a session.
// The session's lock ensures that, because a writer holds it until it has its result.
type appender struct {
	js jetstream.JetStream
	// cheapBatches says that the server stages batches in memory.
	cheapBatches atomic.Bool
	refusal      atomic.Pointer[refusal]
	running      sync.WaitGroup
	// overtaken is closed when a commit succeeds. It is nil unless an earlier one is overdue.
	overtaken chan struct{}

	mu     sync.Mutex
	queue  []*write
	closed bool
	wake   chan struct{}
	quit   chan struct{}
}

func startAppender(nc *nats.Conn) (*appender, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	a := &appender{js: js, wake: make(chan struct{}, 1), quit: make(chan struct{})}
	a.running.Go(a.run)
	return a, nil
}

func (a *appender) close() {
	a.mu.Lock()
	if !a.closed {
		a.closed = true
		close(a.quit)
	}
	a.mu.Unlock()
	a.running.Wait()
	a.js.CleanupPublisher()
}

// append returns the position of the first message. It waits for the result even if ctx ends meanwhile.
func (a *appender) append(ctx context.Context, msgs []*nats.Msg) (uint64, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	w := &write{msgs: msgs, done: make(chan result, 1)}
	a.mu.Lock()
	if a.closed {
		a.mu.Unlock()
		return 0, natsconn.ErrClosed
	}
	a.queue = append(a.queue, w)
	a.mu.Unlock()
	signal(a.wake)
	r := <-w.done
	if errors.Is(r.err, ErrFull) {
		a.refusal.Store(&refusal{r.err, time.Now()})
	} else if r.err == nil && a.refusal.Load() != nil {
		a.refusal.Store(nil)
	}
	return r.first, r.err
}

// refusal is the server's answer to a write that it could not store.
type refusal struct {
	err error
	at  time.Time
}

// refusalAge is how long a refusal counts. It must expire, since a process that reports one may get no more to write.
const refusalAge = 10 * time.Second

// WriteError returns why the server refused this process's latest write for lack of space, if that was just now.
// Nothing else tells a client that an outside server's disk is full.
func (j *Journal) WriteError() error {
	if r := j.appender.refusal.Load(); r != nil && time.Since(r.at) < refusalAge {
		return r.err
	}
	return nil
}

func (a *appender) run() {
	for {
		select {
		case <-a.wake:
			for group := a.take(); len(group) > 0; group = a.take() {
				a.commit(group)
			}
		case <-a.quit:
			for group := a.take(); len(group) > 0; group = a.take() {
				finish(group, 0, natsconn.ErrClosed)
			}
			return
		}
	}
}

func (a *appender) take() []*write {
	a.mu.Lock()
	defer a.mu.Unlock()
	n, messages, size := 0, 0, 0
	for _, w := range a.queue {
		messages += len(w.msgs)
		for _, m := range w.msgs {
			size += len(m.Data)
		}
		if n > 0 && (messages > maxBatchMessages || size > maxBatchBytes) {
			break
		}
		n++
	}
	group := a.queue[:n:n]
	a.queue = a.queue[n:]
	if len(a.queue) == 0 {
		a.queue = nil
	}
	return group
}

// commit publishes a group, and waits for its acknowledgements for up to maxStall.
func (a *appender) commit(group []*write) {
	sent := a.publish(group)
	stall := time.NewTimer(maxStall)
	defer stall.Stop()
	for i, c := range sent {
		select {
		case ack := <-c.ack.Ok():
			finish(c.writes, ack.Sequence, nil)
			if a.overtaken != nil {
				close(a.overtaken)
				a.overtaken = nil
			}
		case err := <-c.ack.Err():
			a.refused(c.writes, appendError(err))
		case <-stall.C:
			a.awaitInBackground(sent[i:])
			return
		}
	}
}

// refused bisects a group that the server refused for one write's sake, since it does not say which.
func (a *appender) refused(group []*write, err error) {
	if len(group) == 1 || !isOneWritesFault(err) {
		finish(group, 0, err)
		return
	}
	a.commit(group[:len(group)/2])
	a.commit(group[len(group)/2:])
}

func isOneWritesFault(err error) bool { return errors.Is(err, ErrConflict) || errors.Is(err, ErrFull) }

// awaitInBackground lets other sessions go on while these commits are overdue.
func (a *appender) awaitInBackground(overdue []commit) {
	if a.overtaken == nil {
		a.overtaken = make(chan struct{})
	}
	overtaken := a.overtaken
	for _, c := range overdue {
		a.running.Go(func() {
			last, err := a.awaitOverdue(c.ack, overtaken)
			if len(c.writes) > 1 && isOneWritesFault(err) {
				err = natsconn.ErrUnavailable // each writer sends again, and learns its own result
			}
			finish(c.writes, last, err)
		})
	}
}

// awaitOverdue gives up once a later commit has succeeded: the server answers in order, so this answer is lost.
func (a *appender) awaitOverdue(ack jetstream.PubAckFuture, overtaken <-chan struct{}) (last uint64, err error) {
	timeout := time.NewTimer(natsconn.ReplyTimeout - maxStall)
	defer timeout.Stop()
	for {
		select {
		case stored := <-ack.Ok():
			return stored.Sequence, nil
		case err := <-ack.Err():
			return 0, appendError(err)
		case <-overtaken:
			overtaken = nil
			timeout.Reset(maxStall) // an answer that has arrived too must win the select
		case <-timeout.C:
			return 0, natsconn.ErrUnavailable
		case <-a.quit:
			return 0, natsconn.ErrClosed
		}
	}
}

// publish sends a group as one atomic batch or, where that costs fewer fsyncs, as single messages.
func (a *appender) publish(group []*write) (sent []commit) {
	step := len(group)
	if countMessages(group) == len(group) && len(group) < a.batchCost() {
		step = 1
	}
	for ; len(group) > 0; group = group[step:] {
		if ack, err := a.publishAtomically(group[:step]); err != nil {
			finish(group[:step], 0, err)
		} else {
			sent = append(sent, commit{group[:step], ack})
		}
	}
	return sent
}

func (a *appender) batchCost() int {
	if a.cheapBatches.Load() {
		return syncsPerCheapBatch
	}
	return syncsPerBatch
}

func (a *appender) publishAtomically(writes []*write) (ack jetstream.PubAckFuture, err error) {
	if !a.js.Conn().IsConnected() {
		return nil, nats.ErrDisconnected
	}
	total, n := countMessages(writes), 0
	batchID := []string{events.NewID()[10:]}
	for _, w := range writes {
		for _, m := range w.msgs {
			n++
			markBatch(m.Header, batchID, n, total)
			if n == total {
				ack, err = a.js.PublishMsgAsync(m, jetstream.WithRetryAttempts(0))
			} else if err := a.js.Conn().PublishMsg(m); err != nil {
				return nil, err
			}
		}
	}
	return ack, err
}

// markBatch makes a message the n-th of a batch of total. It may have been sent in another batch before.
func markBatch(h nats.Header, id []string, n, total int) {
	delete(h, headerBatchID)
	delete(h, headerBatchSequence)
	delete(h, headerBatchCommit)
	if total == 1 {
		return
	}
	h[headerBatchID], h[headerBatchSequence] = id, []string{strconv.Itoa(n)}
	if n == total {
		h[headerBatchCommit] = []string{"1"}
	}
}

func countMessages(writes []*write) (n int) {
	for _, w := range writes {
		n += len(w.msgs)
	}
	return n
}

func appendError(err error) error {
	switch {
	case natsconn.HasCode(err, codeWrongLast, codeWrongLastInFlight):
		return ErrConflict
	case natsconn.IsFull(err):
		return fmt.Errorf("%w: %w", ErrFull, err)
	default:
		return err
	}
}

// finish tells each writer its result. last is the position of the last write's last message.
func finish(writes []*write, last uint64, err error) {
	position := last + 1 - uint64(countMessages(writes))
	for _, w := range writes {
		w.done <- result{position, err}
		position += uint64(len(w.msgs))
	}
}

// signal wakes a goroutine that waits on a channel with a buffer of one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
