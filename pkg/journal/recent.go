package journal

import (
	"bytes"
	"context"
	"hash/maphash"
	"sync"

	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// recentBytes covers the time that an event takes to come back from the server.
	recentBytes = 6 << 20
	// recentOverhead is roughly what a remembered event costs beyond its body.
	recentOverhead = 1 << 10
)

// recent remembers what this process has just encoded. When services share a
// process, the bytes that the server sends back need not be decoded again by each.
type recent struct {
	mu     sync.Mutex
	byHash map[uint64]*encoded
	order  []*encoded // oldest first
	bytes  int
}

type encoded struct {
	hash  uint64
	body  []byte
	event events.Event
	size  int // of the event's data
}

var bodySeed = maphash.MakeSeed()

// hashOf reads only a body's start, which holds its id.
func hashOf(body []byte) uint64 { return maphash.Bytes(bodySeed, body[:min(len(body), 256)]) }

// newEncoded returns nil unless the body decodes to just that event.
func newEncoded(body []byte, event events.Event, sealed events.Envelope) *encoded {
	// Invalid UTF-8 is stored as this escape.
	if sealed.DataRef != "" || bytes.Contains(body, []byte(`\ufffd`)) {
		return nil
	}
	return &encoded{body: body, event: event, size: len(sealed.Raw)}
}

func (r *recent) add(e *encoded) {
	e.hash = hashOf(e.body)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byHash == nil {
		r.byHash = map[uint64]*encoded{}
	}
	r.byHash[e.hash], r.order, r.bytes = e, append(r.order, e), r.bytes+len(e.body)+recentOverhead
	for r.bytes > recentBytes {
		oldest := r.order[0]
		r.order[0], r.order, r.bytes = nil, r.order[1:], r.bytes-len(oldest.body)-recentOverhead
		delete(r.byHash, oldest.hash)
	}
}

func (r *recent) find(body []byte) *encoded {
	hash := hashOf(body)
	r.mu.Lock()
	e := r.byHash[hash]
	r.mu.Unlock()
	if e == nil || !bytes.Equal(e.body, body) {
		return nil
	}
	return e
}

// Peek is Decode for a reader that changes nothing: the event's data may be shared within the process.
func (j *Journal) Peek(ctx context.Context, r Record) (events.Event, error) {
	e, _, err := j.peek(ctx, r)
	return e, err
}

// PeekAndObserve is Peek, then Observe, for one decoding.
func (j *Journal) PeekAndObserve(ctx context.Context, r Record) (events.Event, error) {
	e, size, err := j.peek(ctx, r)
	if err == nil {
		r.own = &encoded{body: r.Body, event: e, size: size}
		j.Observe(r)
	}
	return e, err
}

func (j *Journal) peek(ctx context.Context, r Record) (events.Event, int, error) {
	known := r.own
	if known == nil {
		known = j.recent.find(r.Body)
	}
	if known == nil {
		return j.decode(ctx, r)
	}
	e := known.event
	e.Position = r.Position
	return e, known.size, nil
}
