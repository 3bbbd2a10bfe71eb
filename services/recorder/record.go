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
	// maxHeld is how many bytes of running replies are kept in memory. The stream has the others, for a repair to read.
	maxHeld = 64 << 20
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

	// An attempt's chunks have no line until it has ended, and the entry does not count them.
	packer events.Packer
	held   heldChunks
}

// heldChunks says where the chunks in a buffer's packer end.
type heldChunks struct {
	messages, last uint64
	next           int64
}

// add takes a session's next event. After an error, the lines and the entry are as they were, and no chunks are held.
func (b *buffer) add(record journal.Record, event events.Event) error {
	last, follows := b.Last, b.follows(event)
	if b.held.messages > 0 {
		last, follows = b.held.last, event.Seq == b.held.next
	}
	if record.Previous() != last || !follows {
		b.dropHeld()
		return fmt.Errorf("message %d: %w", record.Position, errMismatch)
	}
	lines, err := b.packer.Append(b.lines, event)
	if err == nil && len(lines) > len(b.lines) { // the entry is about to count every event, so none may stay behind
		lines, err = b.packer.Flush(lines)
	}
	if err != nil {
		b.dropHeld()
		return errors.Join(journal.ErrUnreadable, err)
	}
	if b.packer.Held() > 0 {
		b.held = heldChunks{b.held.messages + 1, record.Position, event.NextSeq()}
		return nil
	}
	added := lines[len(b.lines):]
	b.lines, b.Size, b.Sum = lines, b.Size+int64(len(added)), crc32.Update(b.Sum, castagnoli, added)
	b.First, b.Last = cmp.Or(b.First, record.Position), record.Position
	b.Messages, b.held = b.Messages+b.held.messages+1, heldChunks{}
	b.apply(event)
	return nil
}

func (b *buffer) dropHeld() { b.packer, b.held = events.Packer{}, heldChunks{} }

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
		r.release(b)
		signal(r.pruned)
		return
	}
	buffered, held := len(b.lines), b.packer.Held()
	added := err == nil && b.Behind == 0 && b.Tombstone == 0 && b.add(record, event) == nil
	r.buffered, r.held = r.buffered+len(b.lines)-buffered, r.held+b.packer.Held()-held
	if !added {
		// The event that ends an attempt asks for the repair that reads its chunks.
		if run, ok := event.Data.(*events.Run); !ok || run.Attempt == 0 || b.Behind == 0 && !b.busy() {
			r.markBehind(id, record.Position)
		}
		return
	}
	r.buffers[b.ID] = b
	switch {
	case r.held > maxHeld:
		r.release(b)
	case r.buffered > maxBuffered:
		r.flushAll()
	case len(b.lines) > maxPooledBytes/2 || record.Type().Kind() == events.KindOutcome:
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

// flush writes a buffer's lines, and gives it up unless it holds chunks. It needs the lock.
func (r *recorder) flush(b *buffer) {
	if b.held.messages == 0 {
		r.release(b)
	} else if len(b.lines) > 0 {
		if !r.write(b) {
			r.giveUp(b)
			r.markBehind(b.ID, b.Last)
		}
		b.lines = nil // it may wait a long time
	}
}

// release writes a buffer's lines, and gives it up with any chunks that it holds. It needs the lock.
func (r *recorder) release(b *buffer) {
	written := r.write(b)
	r.giveUp(b)
	if !written {
		r.markBehind(b.ID, max(b.Last, b.Tombstone)) // the repair reports the error, if it lasts
	}
	b.dropHeld()
	if cap(b.lines) <= maxPooledBytes {
		r.pool.Put(b)
	}
}

func (r *recorder) giveUp(b *buffer) {
	delete(r.buffers, b.ID)
	r.held -= b.packer.Held()
}

// write puts a buffer's lines in their file and its entry in the index, and reports whether it could.
func (r *recorder) write(b *buffer) bool {
	r.buffered -= len(b.lines)
	if b.writeTo(r.files.path(b.ID)) != nil {
		if r.index.byID[b.ID] == nil {
			r.index.put(entry{ID: b.ID, State: control.SessionIdle, CreatedAt: b.CreatedAt, UpdatedAt: b.UpdatedAt, Tags: b.Tags})
		}
		return false
	}
	r.index.put(b.entry)
	r.writeErr = nil
	return true
}

// releaseSession is for whatever is about to change a session's entry or file. It needs the lock.
func (r *recorder) releaseSession(id string) {
	if b := r.buffers[id]; b != nil {
		r.release(b)
	}
}

// heldLine returns the chunks that follow an entry's file and are in memory, as their line.
func (r *recorder) heldLine(e *entry) (line []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b := r.buffers[e.ID]; b != nil && b.Size == e.Size {
		line, _ = b.packer.AppendHeld(nil) // they were decoded from JSON
	}
	return line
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
