package wire

import (
	"io"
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
