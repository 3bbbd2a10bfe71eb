package gateway

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/memory"
)

const (
	// flushBytes is how much is gathered, while more is waiting, before it is written.
	flushBytes = 64 << 10
	// maxPooledBytes keeps a rare huge buffer from staying in memory.
	maxPooledBytes = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func getBuffer() *[]byte { return buffers.Get().(*[]byte) }

func putBuffer(b *[]byte) {
	if cap(*b) <= maxPooledBytes {
		*b = (*b)[:0]
		buffers.Put(b)
	}
}

// response writes to a client that may be slow. An event stream sends its headers with its first
// event, so that until then a failure can still have a status. It holds no buffer while it is idle.
type response struct {
	w        http.ResponseWriter
	timeout  time.Duration      // for one write
	reserved memory.Reservation // for a large event, from its fetch until it is written
	pending  *[]byte            // events that are not yet written

	mu       sync.Mutex // guards w and the rest against the keep-alive timer
	timer    *time.Timer
	started  bool // the headers have gone out
	closed   bool
	wroteAt  time.Time
	deadline time.Time
	err      error
}

func (g *gateway) respond(w http.ResponseWriter) *response {
	return &response{w: w, timeout: g.SlowClient, reserved: memory.Reservation{Limiter: g.largeReplies}}
}

// keepAlive sends filler whenever the stream has been silent for an interval, until close.
func (r *response) keepAlive(interval time.Duration, filler string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wroteAt = time.Now()
	r.timer = time.AfterFunc(interval, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.closed && time.Since(r.wroteAt) >= interval {
			r.writeEvents([]byte(filler), true, r.timeout)
		}
		if !r.closed && r.err == nil {
			r.timer.Reset(interval - time.Since(r.wroteAt))
		}
	})
}

// setHeader sets a header, or removes it for an empty value, unless the headers have gone out.
func (r *response) setHeader(name, value string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.started:
	case value == "":
		r.w.Header().Del(name)
	default:
		r.w.Header().Set(name, value)
	}
}

// buffer returns the events that are not yet written, to append to.
func (r *response) buffer() *[]byte {
	if r.pending == nil {
		r.pending = getBuffer()
	}
	return r.pending
}

// discard drops the events that are not yet written, and gives back the memory reserved for them.
func (r *response) discard() {
	r.reserved.Release()
	if r.pending != nil {
		putBuffer(r.pending)
		r.pending = nil
	}
}

// flush sends the pending events, and the headers if they have not gone out.
func (r *response) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writeEvents(*r.buffer(), !r.closed, r.writeTimeout()) // net/http flushes the last ones together with the end of the body
	r.discard()
	return r.err
}

// close stops the keep-alives, and reports whether the headers have gone out.
func (r *response) close() (started bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if r.timer != nil {
		r.timer.Stop()
	}
	return r.started
}

// json sends a whole body, on a response that has no keep-alives running.
func (r *response) json(status int, body []byte) {
	r.w.Header().Set("Content-Type", "application/json")
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.w.WriteHeader(status)
	r.write(body, r.writeTimeout())
}

func (r *response) writeTimeout() time.Duration {
	if r.reserved.Held() {
		return min(r.timeout, reservedTimeout)
	}
	return r.timeout
}

func (r *response) writeEvents(events []byte, flush bool, timeout time.Duration) {
	if !r.started {
		r.started = true
		h := r.w.Header()
		h.Set("Content-Type", "text/event-stream")
		h.Set("Cache-Control", "no-store")
		h.Set("X-Accel-Buffering", "no")
	}
	r.write(events, timeout)
	if flush && r.err == nil {
		r.err = http.NewResponseController(r.w).Flush()
	}
}

func (r *response) write(data []byte, timeout time.Duration) {
	for r.err == nil && len(data) > 0 {
		// Moving a deadline costs a timer, so it moves only when half of it is spent.
		r.wroteAt = time.Now()
		if left := r.deadline.Sub(r.wroteAt); left < timeout/2 || left > timeout {
			r.deadline = r.wroteAt.Add(timeout)
			_ = http.NewResponseController(r.w).SetWriteDeadline(r.deadline) // on a closed connection the write fails too
		}
		var n int
		n, r.err = r.w.Write(data[:min(len(data), maxPooledBytes)])
		data = data[n:]
	}
}

// boundedWriter gives a mounted handler the same limit on slow clients.
type boundedWriter struct {
	http.ResponseWriter
	out *response
}

func (w boundedWriter) Write(data []byte) (int, error) {
	w.out.write(data, w.out.timeout)
	if w.out.err != nil {
		return 0, w.out.err
	}
	return len(data), nil
}

// Unwrap is for http.ResponseController.
func (w boundedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
