package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// readBytes is the buffer that a stream starts with. It grows only for a longer line.
	readBytes = 8 << 10
	// framingBytes allows for the field name and line end around an event's data.
	framingBytes = 1 << 10
)

// event is one server-sent event.
type event struct {
	name string
	data []byte // valid until the next event
	// unterminated says that the body ended before the event's blank line, so the data may be cut short.
	unterminated bool
}

// eventReader reads server-sent events. It stands in for a library because
// those skip the lines that belong to no event, where some providers report errors.
type eventReader struct {
	body    io.Reader
	stray   stray
	started bool // an event has come

	searched int  // how much of an unfinished line holds no line end
	afterCR  bool // the last line ended in CR, so an LF that follows is part of that line end
}

// all yields the body's events. Its only error is bufio.ErrTooLong; the body keeps any error of its own.
func (r *eventReader) all(yield func(event, error) bool) {
	lines := bufio.NewScanner(r.body)
	lines.Buffer(make([]byte, readBytes), llm.MaxEventBytes+framingBytes)
	lines.Split(r.splitLine)
	var next event
	var lastName string
	buffer := []byte{}
	for first := true; lines.Scan(); first = false {
		line := lines.Bytes()
		if first {
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "data":
			if next.data == nil {
				next.data = buffer[:0]
			} else {
				next.data = append(next.data, '\n')
			}
			next.data = append(next.data, value...)
		case "event":
			if string(value) != lastName { // most events repeat the name, which then costs no allocation
				lastName = string(value)
			}
			next.name = lastName
		case "", "id", "retry":
		default:
			r.stray.add(line)
		}
		if len(next.data) > llm.MaxEventBytes {
			yield(event{}, bufio.ErrTooLong)
			return
		}
		if len(line) == 0 {
			if !r.dispatch(next, yield) {
				return
			}
			if next.data != nil {
				buffer = next.data
			}
			next = event{}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		yield(event{}, bufio.ErrTooLong)
		return
	}
	next.unterminated = true
	r.dispatch(next, yield)
}

func (r *eventReader) dispatch(e event, yield func(event, error) bool) (more bool) {
	if e.data == nil && e.name == "" {
		return true
	}
	r.started = true
	return yield(e, nil)
}

// splitLine is a bufio.SplitFunc for lines that end in LF, CRLF or CR. It searches each byte once.
func (r *eventReader) splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if r.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	for at := max(start, r.searched); at < len(data); at += readBytes {
		if n := indexLineEnd(data[at:min(at+readBytes, len(data))]); n >= 0 {
			end := at + n
			r.searched, r.afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
	}
	if atEOF && len(data) > start {
		r.searched = 0
		return len(data), data[start:], nil
	}
	r.searched = len(data)
	return 0, nil, nil
}

// indexLineEnd is bytes.IndexAny for CR and LF, at several times its speed.
func indexLineEnd(text []byte) int {
	lf := bytes.IndexByte(text, '\n')
	if lf >= 0 {
		text = text[:lf]
	}
	if cr := bytes.IndexByte(text, '\r'); cr >= 0 {
		return cr
	}
	return lf
}
