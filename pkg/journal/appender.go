package journal

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// The headers of an atomic batch.
const (
	headerBatchID       = "Nats-Batch-Id"
	headerBatchSequence = "Nats-Batch-Sequence"
	headerBatchCommit   = "Nats-Batch-Commit"
)

// JetStream error codes.
const (
	codeAccountFull        = 10002
	codeClusterUnavailable = 10008
	codeNotLeader          = 10009
	codeServerFull         = 10023
	codeWrongLast          = 10071
	codeStoreFailed        = 10077
	codeStreamOffline      = 10118
	codeWrongLastInFlight  = 10164
	codeBatchIncomplete    = 10176
	codeBatchesInFlight    = 10210
)

const (
	maxBatchMessages = 1000 // the server's default limit
	maxBatchBytes    = 4 << 20
	// What a batch costs the server, in syncs.
	syncsPerBatch, syncsPerCheapBatch = 6, 3
)

var errConflict = errors.New("the session has moved on")

// write is one writer's messages: all are stored, next to each other, or none.
type write struct {
	msgs   []*nats.Msg
	events []*encoded // what the first messages hold, where that is known
	done   chan verdict
}

func (w *write) record(i int, position uint64) Record {
	r := Record{Subject: w.msgs[i].Subject, Position: position, Header: w.msgs[i].Header, Body: w.msgs[i].Data}
	if i < len(w.events) {
		r.own = w.events[i]
	}
	return r
}

type verdict struct {
	first uint64 // the position of the first message
	err   error
}

// appender commits writes in groups: a group is whatever arrived while the
// previous one was in flight. The server checks all of a batch's conditions
// before it stores any message, so a group must hold at most one write for a
// session. The session's lock sees to that, even when a writer gives up early.
type appender struct {
	nc      *nats.Conn
	inbox   string
	sub     *nats.Subscription
	replies chan *nats.Msg
	serial  uint64 // of the last reply asked for
	timer   *time.Timer
	solo    solo
	crowd   crowd
	// cheapBatches says that the server stages batches in memory.
	cheapBatches atomic.Bool

	mu      sync.Mutex
	queue   []*write
	closed  bool
	wake    chan struct{}
	quit    chan struct{}
	stopped chan struct{}
}

func startAppender(nc *nats.Conn, solo bool) (*appender, error) {
	a := &appender{
		nc: nc, inbox: nc.NewInbox() + ".", replies: make(chan *nats.Msg, 256), timer: time.NewTimer(time.Hour),
		wake: make(chan struct{}, 1), quit: make(chan struct{}), stopped: make(chan struct{}),
	}
	a.solo.allowed = solo
	var err error
	if a.sub, err = nc.ChanSubscribe(a.inbox+"*", a.replies); err != nil {
		return nil, err
	}
	go a.run()
	return a, nil
}

func (a *appender) close() {
	a.mu.Lock()
	if !a.closed {
		a.closed = true
		close(a.quit)
	}
	a.mu.Unlock()
	<-a.stopped
}

// append waits for a verdict, which takes at most a few reply timeouts, even if ctx ends meanwhile.
func (a *appender) append(ctx context.Context, msgs []*nats.Msg, events ...*encoded) (uint64, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	w := &write{msgs: msgs, events: events, done: make(chan verdict, 1)}
	a.mu.Lock()
	if a.closed {
		a.mu.Unlock()
		return 0, errClosed
	}
	a.queue = append(a.queue, w)
	a.mu.Unlock()
	rouse(a.wake)
	v := <-w.done
	return v.first, v.err
}

func (a *appender) run() {
	defer close(a.stopped)
	defer a.solo.interrupt()
	pause := time.NewTimer(soloPause)
	defer pause.Stop()
	for {
		select {
		case <-pause.C:
			a.solo.interrupt()
		case <-a.wake:
			for group := a.take(); len(group) > 0; group = a.take() {
				a.commit(group)
			}
			pause.Reset(soloPause)
		case <-a.quit:
			for group := a.take(); len(group) > 0; group = a.take() {
				a.settle(group, 0, errClosed)
			}
			_ = a.sub.Unsubscribe() // fails only on a closed connection
			return
		}
	}
}

func (a *appender) take() []*write {
	a.mu.Lock()
	defer a.mu.Unlock()
	n, messages, size := 0, 0, 0
	for _, w := range a.queue[:a.crowd.share(len(a.queue))] {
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
	a.crowd.took(n)
	if a.queue = a.queue[n:]; len(a.queue) == 0 {
		a.queue = nil
	}
	return group
}

func (a *appender) commit(group []*write) {
	if !a.nc.IsConnected() {
		a.settle(group, 0, nats.ErrDisconnected)
		return
	}
	messages := 0
	for _, w := range group {
		messages += len(w.msgs)
	}
	if messages == len(group) && messages <= a.maxPlain() {
		a.commitSingly(group)
		return
	}
	err := a.publishBatch(group, messages)
	v := a.await(a.serial, []error{err})[0]
	if len(group) > 1 && (errors.Is(v.err, errConflict) || errors.Is(v.err, ErrFull)) {
		// The server does not say which write it refused.
		a.commit(group[:len(group)/2])
		a.commit(group[len(group)/2:])
		return
	}
	a.settle(group, v.first+1-uint64(messages), v.err)
}

// maxPlain is how many messages cost less singly than as a batch.
func (a *appender) maxPlain() int {
	if a.cheapBatches.Load() {
		return syncsPerCheapBatch - 1
	}
	return syncsPerBatch - 1
}

func (a *appender) commitSingly(group []*write) {
	first := a.serial + 1
	sent := make([]error, len(group))
	for i, w := range group {
		m := w.msgs[0]
		delete(m.Header, headerBatchID)
		delete(m.Header, headerBatchSequence)
		delete(m.Header, headerBatchCommit)
		m.Reply = a.nextReply()
		sent[i] = a.nc.PublishMsg(m)
	}
	for i, v := range a.await(first, sent) {
		a.settle(group[i:i+1], v.first, v.err)
	}
}

func (a *appender) publishBatch(group []*write, messages int) error {
	id, reply, n := []string{events.NewID()[10:]}, a.nextReply(), 0
	for _, w := range group {
		for _, m := range w.msgs {
			n++
			m.Header[headerBatchID], m.Header[headerBatchSequence], m.Reply = id, []string{strconv.Itoa(n)}, ""
			delete(m.Header, headerBatchCommit)
			if n == messages {
				m.Header[headerBatchCommit], m.Reply = []string{"1"}, reply
			}
			if err := a.nc.PublishMsg(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *appender) nextReply() string {
	a.serial++
	return a.inbox + strconv.FormatUint(a.serial, 10)
}

// await collects the replies numbered from first. sent has the error, if any, of publishing each request.
func (a *appender) await(first uint64, sent []error) []verdict {
	verdicts := make([]verdict, len(sent))
	missing := 0
	for i, err := range sent {
		if verdicts[i].err = err; err == nil {
			verdicts[i].err = errUnavailable
			missing++
		}
	}
	a.timer.Reset(replyTimeout)
	defer a.timer.Stop()
	for missing > 0 {
		select {
		case reply := <-a.replies:
			serial, _ := strconv.ParseUint(strings.TrimPrefix(reply.Subject, a.inbox), 10, 64)
			if serial >= first && serial-first < uint64(len(verdicts)) {
				verdicts[serial-first] = readAck(reply.Data)
				missing--
			}
		case <-a.timer.C:
			return verdicts
		case <-a.quit:
			return verdicts
		}
	}
	return verdicts
}

// readAck takes anything but a stream's answer, such as "no responders", for no verdict.
func readAck(data []byte) verdict {
	var ack struct {
		Sequence uint64              `json:"seq"`
		Error    *jetstream.APIError `json:"error"`
	}
	if json.Unmarshal(data, &ack) != nil || ack.Error == nil && ack.Sequence == 0 {
		return verdict{err: errUnavailable}
	}
	switch api := ack.Error; {
	case api == nil:
		return verdict{first: ack.Sequence}
	case api.ErrorCode == codeWrongLast, api.ErrorCode == codeWrongLastInFlight:
		return verdict{err: errConflict}
	case isFull(api):
		return verdict{err: fmt.Errorf("%w: %s", ErrFull, api.Description)}
	case api.ErrorCode == codeBatchIncomplete, api.ErrorCode == codeBatchesInFlight, api.Code == 429:
		return verdict{err: fmt.Errorf("%w: %s", errUnavailable, api.Description)}
	default:
		return verdict{err: api}
	}
}

func isFull(api *jetstream.APIError) bool {
	return api.ErrorCode == codeStoreFailed && !isClosing(api) || api.ErrorCode == codeAccountFull || api.ErrorCode == codeServerFull
}

// isClosing picks the refusal of a server that is shutting down, which only its wording tells from a full one's.
func isClosing(api *jetstream.APIError) bool {
	return api.ErrorCode == codeStoreFailed && api.Description == "store is closed"
}

func (a *appender) settle(group []*write, position uint64, err error) {
	if err != nil {
		a.solo.interrupt()
	} else {
		a.solo.stored(position, group)
	}
	for _, w := range group {
		w.done <- verdict{position, err}
		position += uint64(len(w.msgs))
	}
}
