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
	if log := f.withTail(ctx); log != nil {
		return log, nil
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

// OpenFile is Open for a session that is both in a recorder's file and in the stream. It returns nil for any other.
func OpenFile(ctx context.Context, j *journal.Journal, id string) (*Log, error) {
	f, err := openFile(ctx, j, id)
	return f.withTail(ctx), err
}

// withTail returns nil unless there is a file, and the stream goes on from it.
func (f *file) withTail(ctx context.Context) *Log {
	switch {
	case f == nil || f.Last == 0:
		return nil
	case f.Current:
		return &Log{Last: f.Last, j: f.j, file: f}
	}
	tail, err := f.j.Trail(ctx, f.session, f.Last)
	if err != nil || !tail.Follows(f.Last) {
		return nil
	}
	return &Log{Last: max(f.Last, tail.Last()), j: f.j, file: f, tail: tail}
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
		if l.file == nil || yieldAll(l.file.events(ctx), yield) {
			yieldAll(stored(ctx, l.j, l.tail.Records(ctx)), yield)
		}
	}
}

// stored yields the events of records, with a fork's seed after its header.
func stored(ctx context.Context, j *journal.Journal, records iter.Seq2[journal.Record, error]) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		for e, err := range j.DecodeAll(ctx, records) {
			header, isHeader := e.Data.(*events.Header)
			var inherited iter.Seq2[events.Event, error]
			if isHeader {
				inherited, header.Seed = header.Inherited(), nil
			}
			if !yield(e, err) || isHeader && !yieldAll(inherited, yield) {
				return
			}
		}
	}
}

// yieldAll stops at an error, and reports whether to go on.
func yieldAll(log iter.Seq2[events.Event, error], yield func(events.Event, error) bool) bool {
	for e, err := range log {
		if !yield(e, err) || err != nil {
			return false
		}
	}
	return true
}

// Export writes the log with one line for each chunk. The bytes are the same wherever they come from.
func (l *Log) Export(ctx context.Context, w io.Writer) error {
	return events.WriteLog(w, l.Events(ctx))
}
