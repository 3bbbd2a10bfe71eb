package events

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// maxLineBytes holds the largest reply, even if every byte of it is escaped.
	maxLineBytes = 6*llm.MaxReplyBytes + 1<<20
	// maxZstdWindow is the zstd command's default limit.
	maxZstdWindow = 128 << 20
	readBuffer    = 32 << 10
	zstdMagic     = "\x28\xb5\x2f\xfd"
)

var errNotObject = errors.New("not a JSON object: want one event on each line, in UTF-8 or in UTF-16 with a byte-order mark")

// fileBuffers are reused, since they are far larger than most files and a search reads thousands of those a second.
type fileBuffers struct {
	buffered *bufio.Reader
	frames   *zstd.Decoder
}

var spareFileBuffers = sync.Pool{New: func() any {
	frames, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow)) // its only errors are bad options
	return &fileBuffers{bufio.NewReaderSize(nil, readBuffer), frames}
}}

func (b *fileBuffers) release() {
	b.buffered.Reset(nil)
	_ = b.frames.Reset(nil) // fails only once it is closed
	spareFileBuffers.Put(b)
}

// scanLines returns the lines of a file in UTF-8, and a function to call when they have been read.
func scanLines(r io.Reader) (lines *bufio.Scanner, release func()) {
	b := spareFileBuffers.Get().(*fileBuffers)
	b.buffered.Reset(source{r})
	r = b.buffered
	if magic, _ := b.buffered.Peek(len(zstdMagic)); string(magic) == zstdMagic {
		_ = b.frames.Reset(b.buffered) // a bad frame fails the first read
		r = b.frames
	}
	lines = bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	lines.Split((&lineSplitter{scanner: lines}).split)
	return lines, b.release
}

// source wraps its reader's errors, so that a failed read is not reported as a damaged line.
type source struct{ io.Reader }

type sourceError struct{ error }

func (s source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = sourceError{err}
	}
	return n, err
}

// lineSplitter ends a line at LF, CRLF or CR. Unlike bufio.ScanLines it does not
// search a line again after each read, which is quadratic for a long reply.
type lineSplitter struct {
	scanner  *bufio.Scanner
	searched int
}

func (s *lineSplitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	const window = 512
	for s.searched < len(data) {
		part := data[s.searched:min(s.searched+window, len(data))]
		n := len(before(before(part, '\n'), '\r'))
		s.searched += n
		if n < len(part) {
			break
		}
	}
	end := s.searched
	switch rest := data[end:]; {
	case bytes.HasPrefix(rest, []byte("\r\n")):
		advance = end + 2
	case len(rest) > 0 && (rest[0] == '\n' || len(rest) > 1 || atEOF):
		advance = end + 1
	case atEOF && end > 0 && s.scanner.Err() == nil: // the last line, unless a failed read cut it short
		advance = end
	case end > readBuffer && bytes.IndexByte(data[:window], '{') < 0:
		return 0, nil, errNotObject // refuse a binary file before reading maxLineBytes of it
	default:
		return 0, nil, nil
	}
	s.searched = 0
	return advance, data[:end], nil
}

func before(b []byte, c byte) []byte {
	if i := bytes.IndexByte(b, c); i >= 0 {
		return b[:i]
	}
	return b
}
