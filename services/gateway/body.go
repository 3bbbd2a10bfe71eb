package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// reservedTimeout is how long a client may take over each MiB while it holds memory that others may be waiting for.
const reservedTimeout = 10 * time.Second

// readBody returns a request's body, in buffer if it is small, once reserved holds the memory to handle it.
//
// An upload is charged piece by piece as it arrives, so a slow one, or a mere claim of a length, holds up nobody.
// When unfinished uploads have used up their share, waiting for each other would be a deadlock. A request then
// queues for its whole length instead, and must send the rest without stalling.
func (g *gateway) readBody(w http.ResponseWriter, r *http.Request, buffer *[]byte, reserved *memory.Reservation) ([]byte, error) {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, dialect.Refusal(http.StatusUnsupportedMediaType, "the Content-Encoding %.40q is not supported", encoding)
	}
	if r.ContentLength > llm.MaxRequestBytes {
		return nil, bodyRefusal(&http.MaxBytesError{})
	}
	source := http.MaxBytesReader(w, r.Body, llm.MaxRequestBytes)
	first := bytes.NewBuffer(*buffer)
	_, err := first.ReadFrom(io.LimitReader(source, memory.Small))
	*buffer = first.Bytes()
	if err != nil || len(*buffer) < memory.Small {
		return *buffer, bodyRefusal(err)
	}

	pieces, size, charged := [][]byte{*buffer}, len(*buffer), int64(0)
	defer func() { g.uploads.Release(charged) }()
	var giveUp time.Time
	extendDeadline := func() { // on a closed connection the read fails too
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(min(time.Until(giveUp), reservedTimeout)))
	}
	for err == nil {
		switch {
		case reserved.Held():
			if size%(1<<20) == 0 {
				extendDeadline()
			}
		case g.uploads.TryAcquire(memory.Small):
			charged += memory.Small
		default:
			if err := reserved.Reserve(r.Context(), mostBytes(r)); err != nil {
				return nil, err
			}
			giveUp = time.Now().Add(g.SlowClient) // the wait does not count against the client
			extendDeadline()
		}
		piece, n := make([]byte, memory.Small), 0
		for n < len(piece) && err == nil { // io.ReadFull would not tell the end of a body from one that was cut short
			var read int
			read, err = source.Read(piece[n:])
			n += read
		}
		pieces, size = append(pieces, piece[:n]), size+n
	}
	if !errors.Is(err, io.EOF) {
		return nil, bodyRefusal(err)
	}
	if !reserved.Held() {
		if err := reserved.Reserve(r.Context(), size); err != nil {
			return nil, err
		}
	}
	return bytes.Join(pieces, nil), nil
}

func mostBytes(r *http.Request) int {
	if r.ContentLength < 0 {
		return llm.MaxRequestBytes
	}
	return int(r.ContentLength)
}

func bodyRefusal(err error) error {
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return dialect.Refusal(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %d MiB", llm.MaxRequestBytes>>20)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return dialect.Refusal(http.StatusRequestTimeout, "the body came too slowly")
	case err != nil:
		return dialect.Refusal(http.StatusBadRequest, "read the body: %v", err)
	default:
		return nil
	}
}
