package events

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// LineError says which line of a session file cannot be read, and why.
// It wraps ErrNewerFormat if the file is not damaged but too new.
type LineError struct {
	Line int // from 1, blank lines included
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *LineError) Unwrap() error { return e.Err }

// ReadFile yields the events of a session file, packed or not, or of a DeepSeek Harness
// log, plain or compressed with zstd, header first. Consecutive chunks come as runs of
// bounded size, and a finish ends its run.
//
// A line that is damaged, missing or repeated yields a *LineError. A loop that
// goes on after one gets whatever can still be read. An error of r itself is passed on as it is.
func ReadFile(r io.Reader) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		lines, release := scanLines(r)
		defer release()
		f := fileReader{yield: yield}
		for !f.done && lines.Scan() {
			f.line++
			if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
				f.read(line)
			}
		}
		f.flush()
		f.line++
		var unreadable sourceError
		switch err := lines.Err(); {
		case errors.As(err, &unreadable):
			f.send(Event{}, unreadable.error)
		case err != nil:
			f.fail(err)
		case f.session == "":
			f.line = 1
			f.fail(errors.New("the file is empty"))
		}
	}
}

// ReadPath is ReadFile on the file at path. Its errors name the file.
func ReadPath(path string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer file.Close()
		for e, err := range ReadFile(file) {
			if _, ok := errors.AsType[*LineError](err); ok {
				err = fmt.Errorf("%s: %w", path, err)
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

// A run that is read from a file ends at whichever of these it reaches first.
const (
	maxRunChunks = 512
	maxRunBytes  = 256 << 10
	maxRunSpanMs = 1 << 40 // so that an offset fits a time.Duration
)

type fileReader struct {
	yield func(Event, error) bool
	done  bool

	line    int
	session string // empty until the header
	harness bool
	next    int64 // the seq that the next line must have
	damaged bool  // the previous line was unreadable, so any seq may follow

	// What a packed line takes from those before it.
	joined     joinedChunks
	references references

	// The run that is being gathered. The next run reuses its buffers.
	first   chunkLine
	chunks  []llm.Chunk
	offsets []int64
	size    int
}

// chunkLine is one chunk and what its line says about it.
type chunkLine struct {
	seq, timeMs         int64 // NoSeq and 0 where the line has none
	turn, step, attempt int
	chunk               llm.Chunk

	line   int
	packed bool
	// arrivalMs is timeMs or, in a packed row without times, the sum of the gaps so far.
	arrivalMs int64
}

func (f *fileReader) read(line []byte) {
	var c chunkLine
	if f.session != "" && c.scanDelta(line) {
		f.gather(&c, len(line))
		return
	}
	row, err := parseRow(line)
	switch {
	case err != nil:
	case f.session == "":
		err = f.open(row)
	case row.Type == TypeHeader:
		f.fail(errors.New("a second header: a file holds one session"))
		f.done = true
	case row.isHarnessRow():
		err = row.unpackHarnessRow(f.gather)
	case row.Packed && row.Type == TypeChunk:
		err = f.readPackedChunks(row)
	default:
		err = f.readEvent(row, len(line))
	}
	if err != nil {
		f.fail(err)
		f.damaged, f.done = true, f.done || f.session == ""
	}
}

func (f *fileReader) open(row *row) error {
	if row.Type != TypeHeader {
		return fmt.Errorf("want the header, of type %q, not %.140q", TypeHeader, row.Type)
	}
	e, err := row.header()
	if err == nil {
		header := e.Data.(*Header)
		f.session, f.harness, e.Line = header.sessionID(), header.IsHarness(), f.line
		f.send(e, nil)
	}
	return err
}

func (f *fileReader) readEvent(row *row, size int) error {
	e, err := row.event(f.harness)
	if err == nil && row.Packed {
		err = f.fill(row, e.Data)
	}
	if err != nil {
		return err
	}
	if run, ok := e.Data.(*Run); ok && e.Original == nil {
		at := unixMs(e.Time)
		f.gather(&chunkLine{seq: e.Seq, timeMs: at, arrivalMs: at, turn: run.Turn, step: run.Step, attempt: run.Attempt, chunk: run.Chunks[0]}, size)
		return nil
	}
	f.flush()
	e.Seq, e.Line = f.nextSeq(e.Seq), f.line
	f.joined = joinedChunks{}
	f.references.note(e)
	f.send(e, nil)
	return nil
}

// nextSeq returns the next event's seq, and reports a line that gives another.
func (f *fileReader) nextSeq(seq int64) int64 {
	switch {
	case seq == NoSeq:
		seq = f.next
	case seq != f.next && !f.damaged:
		f.fail(fmt.Errorf("seq %d is %w: want %d", seq, ErrOutOfOrder, f.next))
	}
	f.next, f.damaged = seq+1, false
	return seq
}

func (f *fileReader) gather(c *chunkLine, size int) {
	c.seq, c.line = f.nextSeq(c.seq), f.line
	if !f.continuesRun(c) || f.size+size > maxRunBytes {
		f.flush()
		f.first = *c
	}
	f.chunks, f.offsets, f.size = append(f.chunks, c.chunk), append(f.offsets, c.arrivalMs-f.first.arrivalMs), f.size+size
	if c.chunk.Reason != nil || len(f.chunks) == maxRunChunks {
		f.flush()
	}
}

func (f *fileReader) continuesRun(c *chunkLine) bool {
	first, n := &f.first, len(f.chunks)
	wantLine := first.line + n
	if first.packed {
		wantLine = first.line
	}
	return n > 0 && c.line == wantLine && c.packed == first.packed && c.seq == first.seq+int64(n) &&
		c.turn == first.turn && c.step == first.step && c.attempt == first.attempt &&
		(c.timeMs == 0) == (first.timeMs == 0) && max(c.arrivalMs-first.arrivalMs, first.arrivalMs-c.arrivalMs) < maxRunSpanMs
}

func (f *fileReader) flush() {
	if len(f.chunks) == 0 {
		return
	}
	first := &f.first
	run := &Run{Turn: first.turn, Step: first.step, Attempt: first.attempt, Chunks: slices.Clone(f.chunks)}
	if slices.ContainsFunc(f.offsets, func(ms int64) bool { return ms != 0 }) {
		run.OffsetsMs = slices.Clone(f.offsets)
	}
	f.chunks, f.offsets, f.size = f.chunks[:0], f.offsets[:0], 0
	f.send(Event{Seq: first.seq, Time: fromUnixMs(first.timeMs), Line: first.line, Packed: first.packed, Data: run}, nil)
}

func (f *fileReader) fail(err error) {
	f.flush()
	f.send(Event{}, &LineError{Line: f.line, Err: err})
}

func (f *fileReader) send(e Event, err error) {
	if err == nil {
		e.Session = f.session
	}
	f.done = f.done || !f.yield(e, err)
}

func fromUnixMs(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
