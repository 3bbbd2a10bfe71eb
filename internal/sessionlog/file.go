package sessionlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// pageTimeout is how long a recorder may take over a page that the stream could supply too.
const pageTimeout = time.Second

// file is a session's file in one archive, with its first page.
type file struct {
	control.ReadReply
	j       *journal.Journal
	session string
}

// openFile asks any recorder. It returns nil if that has no whole file, or is slow.
func openFile(ctx context.Context, j *journal.Journal, session string) (*file, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return openFileIn(ctx, j, control.AnyArchive, session)
}

func openFileIn(ctx context.Context, j *journal.Journal, archive, session string) (*file, error) {
	first, err := control.ReadArchive.Ask(ctx, j, archive, control.ReadRequest{Session: session})
	if err != nil || first.Size == 0 {
		return nil, err
	}
	return &file{first, j, session}, nil
}

// findFile asks each archive for a session that the stream cannot supply. The errors are those of the stream and of openFile.
func findFile(ctx context.Context, j *journal.Journal, session string, streamErr, fileErr error) (*file, error) {
	if errors.Is(fileErr, control.ErrNotRunning) {
		return nil, fmt.Errorf("%w; %w", streamErr, fileErr)
	}
	archives, _ := control.Archives(ctx, j) // without the permission to list them, the first answer stands
	for _, archive := range archives {
		if f, _ := openFileIn(ctx, j, archive, session); f != nil {
			return f, nil
		}
	}
	return nil, fmt.Errorf("%w; %w", streamErr, cmp.Or(fileErr, errors.New("no running recorder has its file whole")))
}

// errChanged says that a file was replaced between two pages, as a prune does when it compresses one.
var errChanged = errors.New("its file changed while it was read")

// pages reads a file's bytes, up to its size when it was found.
type pages struct {
	*file
	ctx    context.Context
	rest   []byte // of the current page
	offset int64
	err    error // of the recorder
}

func (p *pages) Read(into []byte) (int, error) {
	if p.offset == p.Size {
		return 0, io.EOF
	}
	if len(p.rest) == 0 && p.err == nil {
		p.rest, p.err = p.page(p.ctx, p.offset)
	}
	if p.err != nil {
		return 0, p.err
	}
	n := copy(into, p.rest[:min(int64(len(p.rest)), p.Size-p.offset)])
	p.rest, p.offset = p.rest[n:], p.offset+int64(n)
	return n, nil
}

func (f *file) page(ctx context.Context, offset int64) ([]byte, error) {
	if f.Last != 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, pageTimeout)
		defer cancel()
	}
	reply, err := control.ReadArchive.Ask(ctx, f.j, f.Archive, control.ReadRequest{Session: f.session, Offset: offset})
	switch {
	case err != nil:
		return nil, err
	case reply.Size == 0:
		return nil, fmt.Errorf("session %s was deleted: %w", f.session, journal.ErrNoSession)
	case reply.Size < f.Size:
		return nil, fmt.Errorf("session %s: %w", f.session, errChanged)
	}
	return reply.Data, nil
}

// events yields the file's events. If the recorder stops answering, the rest come from the stream.
func (f *file) events(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		source, next := &pages{file: f, ctx: ctx, rest: f.Data}, int64(events.NoSeq)
		for e, err := range events.ReadFile(source) {
			if err != nil && source.err != nil {
				yieldFrom(next, f.otherwise(ctx, source.err), yield)
				return
			}
			e.Line, e.Packed = 0, false // a session's lines are those of its export
			if !yield(e, err) || err != nil {
				return
			}
			if next = e.NextSeq(); e.Seq == events.NoSeq {
				next = 0 // what a fork inherited is yet to come
			}
		}
	}
}

// otherwise returns the file's events from another source, after an error.
func (f *file) otherwise(ctx context.Context, err error) iter.Seq2[events.Event, error] {
	if errors.Is(err, errChanged) {
		if again, _ := openFileIn(ctx, f.j, f.Archive, f.session); again != nil && again.Last == 0 {
			return again.events(ctx)
		}
	}
	if f.Last != 0 {
		var last journal.Record
		if last, err = f.j.Record(ctx, f.Last); err == nil {
			return stored(ctx, f.j, f.j.UpTo(ctx, last, 0))
		}
	}
	return func(yield func(events.Event, error) bool) { yield(events.Event{}, err) }
}

// yieldFrom yields a log from a seq on.
func yieldFrom(seq int64, log iter.Seq2[events.Event, error], yield func(events.Event, error) bool) {
	for e, err := range log {
		if run, ok := e.Data.(*events.Run); ok && e.Seq < seq && seq < e.NextSeq() {
			rest, had := *run, int(seq-e.Seq)
			rest.Chunks, rest.OffsetsMs = run.Chunks[had:], run.OffsetsMs[min(had, len(run.OffsetsMs)):]
			e.Seq, e.Data = seq, &rest
		}
		if (err != nil || e.Seq >= seq) && !yield(e, err) {
			return
		}
	}
}
