package mock

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// A split reply goes out a byte at a time up to splitSingly bytes, and then, so that a long one
// still ends, in pieces of a prime size that lines up with nothing.
const (
	splitSingly = 16 << 10
	splitPiece  = 251
)

// wire writes a response. Once the client has gone it is broken, and every method returns at once.
type wire struct {
	ctx      context.Context
	response http.ResponseWriter
	newline  string
	split    bool
	written  int
	broken   bool
	frame    []byte
}

// event sends one server-sent event, whose data is a single line. The name may be empty.
func (w *wire) event(name, format string, args ...any) {
	w.frame = w.frame[:0]
	if name != "" {
		w.frame = fmt.Append(w.frame, "event: ", name, w.newline)
	}
	w.frame = fmt.Appendf(append(w.frame, "data: "...), format, args...)
	w.write(fmt.Append(w.frame, w.newline, w.newline))
}

func (w *wire) comment(text string) { w.write(fmt.Append(nil, ": ", text, w.newline, w.newline)) }

func (w *wire) write(p []byte) {
	for len(p) > 0 && !w.broken {
		n := len(p)
		if w.split {
			n = 1
			if w.written >= splitSingly {
				n = min(splitPiece, len(p))
			}
		}
		_, err := w.response.Write(p[:n])
		w.broken, w.written, p = err != nil, w.written+n, p[n:]
		w.flush()
	}
}

func (w *wire) flush() {
	w.broken = w.broken || http.NewResponseController(w.response).Flush() != nil
}

func (w *wire) pause(d time.Duration) { w.broken = w.broken || !sleep(w.ctx, d) }

// await waits for gate to close. A nil gate waits for the client to leave.
func (w *wire) await(gate <-chan struct{}) {
	select {
	case <-gate:
	case <-w.ctx.Done():
		w.broken = true
	}
}

// quote returns s as a JSON string.
func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always encodes
	return string(quoted)
}
