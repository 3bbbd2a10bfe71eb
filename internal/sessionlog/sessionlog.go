// Package sessionlog is the one way to read a session's whole log: a recorder's
// file as far as that goes, then the stream's tail. Either may be all of it.
// The file is quicker to read, and spares the server from loading old blocks.
package sessionlog

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// writeBytes is how many bytes of lines are gathered for one write.
const writeBytes = 64 << 10

// Log is a session's log as it stood when it was opened. It may be read more than once.
type Log struct {
	// Last is the position of its last event, from which to follow it. It is 0 if the stream no longer has the session.
	Last uint64

	j    *journal.Journal
	file *file // nil if no recorder has one
	tail journal.Trail
}

// Open finds a session's log. Its errors include journal.ErrNoSession, and journal.ErrPruned if no recorder has the file.
func Open(ctx context.Context, j *journal.Journal, id string) (*Log, error) {
	f, fileErr := openFile(ctx, j, id)
	if f != nil && f.Last != 0 {
		if f.Current {
			return &Log{Last: f.Last, j: j, file: f}, nil
		}
		if tail, err := j.Trail(ctx, id, f.Last); err == nil && tail.Follows(f.Last) {
			return &Log{Last: max(f.Last, tail.Last()), j: j, file: f, tail: tail}, nil
		}
	}
	whole, err := j.Trail(ctx, id, 0)
	if !OnlyInFile(err) {
		return &Log{Last: whole.Last(), j: j, tail: whole}, err
	}
	if f == nil {
		if f, err = findFile(ctx, j, id, err, fileErr); err != nil {
			return nil, err
		}
	}
	f.Last = 0
	return &Log{j: j, file: f}, nil
}

// OnlyInFile reports whether an error from the stream means that the log, or a part of it, may be left in a file alone.
func OnlyInFile(err error) bool {
	return errors.Is(err, journal.ErrPruned) || errors.Is(err, journal.ErrUnreadable) && !errors.Is(err, events.ErrNewerFormat)
}

// Read is Open, then Events.
func Read(ctx context.Context, j *journal.Journal, id string) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		log, err := Open(ctx, j, id)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		log.Events(ctx)(yield)
	}
}

// Events yields the log as its file has it: the header, what a fork inherited, then the session's own events.
func (l *Log) Events(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		yieldAll := func(log iter.Seq2[events.Event, error]) bool {
			for e, err := range log {
				if !yield(e, err) || err != nil {
					return false
				}
			}
			return true
		}
		if l.file != nil {
			lines := l.file.open(ctx)
			defer lines.Close()
			if !yieldAll(events.ReadFile(lines)) {
				return
			}
		}
		for e, err := range l.j.DecodeAll(ctx, l.tail.Records(ctx)) {
			header, isHeader := e.Data.(*events.Header)
			var inherited iter.Seq2[events.Event, error]
			if isHeader {
				inherited, header.Seed = header.Inherited(), nil
			}
			if !yield(e, err) || isHeader && !yieldAll(inherited) {
				return
			}
		}
	}
}

// Export writes the log as session.jsonl. The bytes are the same wherever they come from.
func (l *Log) Export(ctx context.Context, w io.Writer) error {
	if l.file != nil {
		lines := l.file.open(ctx)
		defer lines.Close()
		if _, err := io.Copy(w, lines); err != nil {
			return err
		}
	}
	return writeLines(w, l.j.DecodeAll(ctx, l.tail.Records(ctx)))
}

func writeLines(w io.Writer, log iter.Seq2[events.Event, error]) error {
	var lines []byte
	for e, err := range log {
		if err == nil {
			lines, err = events.AppendLines(lines, e)
		}
		if err == nil && len(lines) >= writeBytes {
			_, err = w.Write(lines)
			lines = lines[:0]
		}
		if err != nil {
			return err
		}
	}
	_, err := w.Write(lines)
	return err
}
