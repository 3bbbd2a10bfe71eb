package wire

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"time"
)

// body is a response body under the idle watchdog. The watchdog runs only
// during a read, so that a slow consumer is not taken for a silent provider.
type body struct {
	source      io.ReadCloser
	idle        *time.Timer
	idleTimeout time.Duration
	err         error // what ended it
}

func (b *body) Read(p []byte) (n int, err error) {
	b.idle.Reset(b.idleTimeout)
	n, b.err = b.source.Read(p)
	b.idle.Stop()
	return n, b.err
}

const burstBytes = 64 << 10

var burstBuffers = sync.Pool{New: func() any { return new([burstBytes]byte) }}

// eventReader paces the SSE parser. It ends every body cleanly, with a blank
// line, so that a last event without one still counts; body.err has the truth.
type eventReader struct {
	body *body

	// A stream that is ahead of us borrows a large buffer. One that waits for its provider holds none.
	behind bool
	burst  *[burstBytes]byte
	unread []byte

	stray     stray
	started   bool // an event has come
	exhausted bool // the closing blank line has been supplied
}

// Read returns no sooner than an event may be complete. The parser scans an
// unfinished event again after each read, which would take quadratic time.
func (r *eventReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.body.err != nil {
		if r.exhausted {
			return 0, io.EOF
		}
		r.exhausted, r.unread = true, []byte("\n\n")
	}
	filled := 0
	for filled < len(p) && (len(r.unread) > 0 || r.body.err == nil) {
		piece := p[filled:][:r.next(p[filled:])]
		filled += len(piece)
		if mayEndEvent(piece) {
			break
		}
	}
	taken := r.stray.watch(p[:filled])
	if taken < filled {
		r.unread = slices.Concat(p[taken:filled], r.unread)
	}
	return taken, nil
}

func (r *eventReader) next(p []byte) int {
	if len(r.unread) == 0 {
		if !r.behind {
			r.release()
			n, _ := r.body.Read(p)
			r.behind = n == len(p)
			return n
		}
		if r.burst == nil {
			r.burst = burstBuffers.Get().(*[burstBytes]byte)
		}
		n, _ := r.body.Read(r.burst[:])
		r.unread, r.behind = r.burst[:n], n >= len(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n
}

func (r *eventReader) release() {
	if r.burst != nil {
		burstBuffers.Put(r.burst)
		r.burst, r.unread = nil, nil
	}
}

func mayEndEvent(piece []byte) bool {
	return len(piece) > 0 && (piece[0] == '\n' || piece[0] == '\r') ||
		bytes.Contains(piece, []byte("\n\n")) || bytes.Contains(piece, []byte("\n\r")) || bytes.Contains(piece, []byte("\r\r"))
}
