package wire

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"

	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	burstBytes = 64 << 10
	// framingBytes allows for the field names and line ends around an event's data.
	framingBytes = 1 << 10
)

var burstBuffers = sync.Pool{New: func() any { return new([burstBytes]byte) }}

// eventReader feeds the SSE parser. It ends every body cleanly, with a blank
// line, so that a last event without one still counts; body.err has the truth.
type eventReader struct {
	body *body

	// A stream that is ahead of us borrows a large buffer. One that waits for its provider holds none.
	behind bool
	burst  *[burstBytes]byte
	unread []byte

	lineEnds  lineEnds
	stray     stray
	begun     bool // some of the body has been read
	unended   int  // bytes of an event that has yet to end
	started   bool // an event has come
	exhausted bool // the closing blank line has been supplied
}

// all yields the body's events, each in memory of its own, which a Decoder may keep. Its only error is bufio.ErrTooLong.
func (r *eventReader) all(yield func(ssestream.Event, error) bool) {
	parser := ssestream.NewDecoder(&http.Response{Body: io.NopCloser(r)})
	for parser.Next() {
		r.started, r.unended = true, 0
		event := parser.Event()
		if event.Data = bytes.TrimSuffix(event.Data, []byte("\n")); len(event.Data) > llm.MaxEventBytes {
			yield(event, bufio.ErrTooLong)
			return
		}
		if !yield(event, nil) {
			return
		}
	}
	if err := parser.Err(); err != nil {
		yield(ssestream.Event{}, err)
	}
}

// Read returns no sooner than a line is complete. The parser scans an
// unfinished line again after each read, which would take quadratic time.
func (r *eventReader) Read(p []byte) (int, error) {
	if r.unended > llm.MaxEventBytes+framingBytes {
		return 0, bufio.ErrTooLong
	}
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
		if bytes.IndexByte(piece, '\n') >= 0 {
			break
		}
	}
	if !r.begun {
		r.begun, filled = true, copy(p, bytes.TrimPrefix(p[:filled], []byte("\ufeff")))
	}
	taken := r.stray.watch(p[:filled])
	if taken < filled {
		r.unread = slices.Concat(p[taken:filled], r.unread)
	}
	if r.unended += taken; bytes.Contains(p[:taken], []byte("\n\n")) {
		r.unended = 0
	}
	return taken, nil
}

func (r *eventReader) next(p []byte) int {
	if len(r.unread) == 0 {
		if !r.behind {
			r.release()
			n, _ := r.body.Read(p)
			r.behind = n == len(p)
			return len(r.lineEnds.unify(p[:n]))
		}
		if r.burst == nil {
			r.burst = burstBuffers.Get().(*[burstBytes]byte)
		}
		n, _ := r.body.Read(r.burst[:])
		r.unread, r.behind = r.lineEnds.unify(r.burst[:n]), n >= len(p)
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

// lineEnds turns CRLF and CR into LF: a stream may use any of them, and the parser knows no lone CR.
type lineEnds struct{ afterCR bool }

func (l *lineEnds) unify(p []byte) []byte {
	if !l.afterCR && bytes.IndexByte(p, '\r') < 0 {
		return p
	}
	out := p[:0]
	for _, b := range p {
		if b == '\r' {
			out = append(out, '\n')
		} else if b != '\n' || !l.afterCR {
			out = append(out, b)
		}
		l.afterCR = b == '\r'
	}
	return out
}
