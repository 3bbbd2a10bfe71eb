package journal

import (
	"bytes"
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

// recent is a cache of the events that this process has just encoded, by their bytes. When
// services share a process, each need not decode the same message when the server delivers it.
type recent struct {
	mu     sync.Mutex
	byHash map[uint64]*recentEvent
	order  []*recentEvent // oldest first
	bytes  int
}

type recentEvent struct {
	decoded
	hash uint64
	body []byte
}

var bodySeed = maphash.MakeSeed()

// hashOf reads only a body's start, which holds its id.
func hashOf(body []byte) uint64 { return maphash.Bytes(bodySeed, body[:min(len(body), 256)]) }

func (r *recent) add(body []byte, event events.Event, sealed events.Envelope) {
	// Invalid UTF-8 is stored as this escape, so the body would not decode to the same event.
	if sealed.DataRef != "" || bytes.Contains(body, []byte(`\ufffd`)) {
		return
	}
	e := &recentEvent{decoded{event, len(sealed.Raw)}, hashOf(body), body}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byHash == nil {
		r.byHash = map[uint64]*recentEvent{}
	}
	r.byHash[e.hash], r.order, r.bytes = e, append(r.order, e), r.bytes+len(e.body)+recentOverhead
	for r.bytes > recentBytes {
		oldest := r.order[0]
		r.order[0], r.order, r.bytes = nil, r.order[1:], r.bytes-len(oldest.body)-recentOverhead
		delete(r.byHash, oldest.hash)
	}
}

func (r *recent) find(body []byte) (decoded, bool) {
	hash := hashOf(body)
	r.mu.Lock()
	e := r.byHash[hash]
	r.mu.Unlock()
	if e == nil || !bytes.Equal(e.body, body) {
		return decoded{}, false
	}
	return e.decoded, true
}
