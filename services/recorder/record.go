package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// maxBuffered is how many bytes of lines may wait for the next flush.
	maxBuffered = 8 << 20
	// Buffers are reused up to this size.
	maxPooledBytes = 256 << 10
	// The lines of a running call wait for this many flushes: opening its file costs more than writing them.
	runningFlushes = 10
)

// buffer holds lines for the end of a session's file, and the entry as it will be once they are written.
type buffer struct {
	entry
	lines   []byte
	flushes int // that it has waited for
}

// add appends a session's next event. On an error the buffer is as it was.
func (b *buffer) add(record journal.Record, event events.Event) error {
	if record.Previous() != b.Last || !b.follows(event) {
		return fmt.Errorf("message %d: %w", record.Position, errMismatch)
	}
	lines, err := events.AppendLines(b.lines, event)
	if err != nil {
		return errors.Join(journal.ErrUnreadable, err)
	}
	added := lines[len(b.lines):]
	b.lines, b.Size, b.Sum = lines, b.Size+int64(len(added)), crc32.Update(b.Sum, castagnoli, added)
	b.First, b.Last = cmp.Or(b.First, record.Position), record.Position
	b.Messages++
	b.apply(event)
	return nil
}

func (b *buffer) writeTo(path string) error {
	if len(b.lines) == 0 {
		return nil
	}
	lines := b.lines
	b.lines = lines[:0]
	return write(path, b.Size-int64(len(lines)), lines)
}

// record takes the stream's next message. It needs the lock.
func (r *recorder) record(record journal.Record) {
	if namespace, _, _ := strings.Cut(record.Subject, "."); namespace != string(r.j.Names().Namespace) {
		return // the stream also holds stop requests and the like
	}
	id := record.Session()
	var event events.Event
	err := errMismatch // leaves a large event to a repair, which can fetch its data
	if record.Foreign() {
		err = journal.ErrForeign
	} else if !record.NeedsFetch() {
		event, err = r.j.Peek(context.Background(), &record)
	}
	if errors.Is(err, journal.ErrForeign) {
		r.j.SetAside(record, err)
		return
	}
	b := r.buffers[id]
	if b == nil {
		b = r.newBuffer(r.index.get(id))
	}
	if record.Position <= max(b.Last, b.Tombstone) {
		return // a repair was ahead of the consumer
	}
	if pruned, ok := event.Data.(*events.Pruned); ok && b.whole() && b.Last != 0 && b.Next == pruned.Length {
		b.Tombstone = record.Position
		r.flush(b)
		return
	}
	before := len(b.lines)
	if err != nil || b.Behind != 0 || b.Tombstone != 0 || b.add(record, event) != nil {
		r.markBehind(id, record.Position)
		return
	}
	r.buffers[b.ID] = b
	r.buffered += len(b.lines) - before
	if r.buffered > maxBuffered {
		r.flushAll()
	} else if len(b.lines) > maxPooledBytes/2 || record.Type().Kind() == events.KindOutcome {
		r.flush(b) // nothing is gained by waiting, and the buffer is still small enough to reuse
	}
}

func (r *recorder) newBuffer(e entry) *buffer {
	b, _ := r.pool.Get().(*buffer)
	if b == nil {
		b = &buffer{lines: make([]byte, 0, 4<<10)}
	}
	*b = buffer{entry: e, lines: b.lines[:0]}
	return b
}

// flush writes a buffer and gives it up. It needs the lock.
func (r *recorder) flush(b *buffer) {
	delete(r.buffers, b.ID)
	r.buffered -= len(b.lines)
	if err := b.writeTo(r.files.path(b.ID)); err == nil {
		r.index.put(b.entry)
		r.writeErr = nil
	} else {
		if r.index.byID[b.ID] == nil {
			r.index.put(entry{ID: b.ID, State: control.SessionIdle, CreatedAt: b.CreatedAt, UpdatedAt: b.UpdatedAt, Tags: b.Tags})
		}
		r.markBehind(b.ID, max(b.Last, b.Tombstone)) // the repair reports the error, if it lasts
	}
	if cap(b.lines) <= maxPooledBytes {
		r.pool.Put(b)
	}
}

// flushAll needs the lock.
func (r *recorder) flushAll() {
	for _, b := range r.buffers {
		r.flush(b)
	}
}

func (r *recorder) flushDue(context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range r.buffers {
		b.flushes++
		if b.State != control.SessionRunning || b.flushes >= runningFlushes {
			r.flush(b)
		}
	}
}
