package recorder

import (
	"context"
	"errors"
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
	maxSpareBytes = 256 << 10
)

// draft is a session's entry as it will be once lines follow the file's first offset bytes.
type draft struct {
	entry
	offset int64
	lines  []byte
	passed int // how many flushes have come since it was begun
}

// The methods in this file need the recorder's lock.

// take records the stream's next message.
func (r *recorder) take(ctx context.Context, record journal.Record) {
	id := record.Session()
	if namespace, _, _ := strings.Cut(record.Subject, "."); namespace != string(r.j.Names().Namespace) {
		return // the stream also holds stop requests and the like
	}
	if _, err := r.j.Peek(ctx, &record); errors.Is(err, journal.ErrForeign) {
		r.j.SetAside(record, err)
		return
	}
	d := r.drafts[id]
	if d == nil {
		d = r.newDraft(r.index.get(id))
	}
	var err error
	switch {
	case record.Position <= max(d.Last, d.Tombstone, d.Missed):
		return
	case record.Type() == events.TypePruned:
		r.commit(ctx, d)
		err = r.notePruned(ctx, record, false)
	case d.Missed != 0:
		r.miss(id, record.Position, nil)
	case record.Previous() != d.Last || d.Last == 0 && (d.Size > 0 || d.Tombstone != 0):
		r.commit(ctx, d)
		err = r.catchUp(ctx, id)
	default:
		before := len(d.lines)
		if err = r.add(ctx, d, record); err != nil {
			r.commit(ctx, d)
			break
		}
		r.drafts[d.ID] = d
		if r.buffered += len(d.lines) - before; r.buffered > maxBuffered {
			r.flush(ctx)
		} else if len(d.lines) > maxSpareBytes/2 || record.Type().Kind() == events.KindOutcome {
			r.commit(ctx, d) // nothing is gained by waiting, and its buffer is still one to reuse
		}
	}
	if err != nil {
		r.miss(id, record.Position, err)
	}
}

func (r *recorder) newDraft(e entry) *draft {
	d, _ := r.spare.Get().(*draft)
	if d == nil {
		d = &draft{lines: make([]byte, 0, 4<<10)}
	}
	*d = draft{entry: e, offset: e.Size, lines: d.lines[:0]}
	return d
}

// add puts a session's next record in its draft, or leaves that as it was.
func (r *recorder) add(ctx context.Context, d *draft, record journal.Record) error {
	event, err := r.j.Peek(ctx, &record)
	if err != nil {
		return err
	}
	lines, err := events.AppendLines(d.lines, event)
	if err != nil {
		return errors.Join(journal.ErrUnreadable, err)
	}
	added := lines[len(d.lines):]
	d.lines, d.Size, d.Sum = lines, d.Size+int64(len(added)), crc32.Update(d.Sum, castagnoli, added)
	if d.Last = record.Position; d.First == 0 {
		d.First = record.Position
	}
	d.apply(event)
	return nil
}

// flush writes every draft. A session whose file cannot be written is left for mend.
func (r *recorder) flush(ctx context.Context) {
	for _, d := range r.drafts {
		r.commit(ctx, d)
	}
	r.buffered = 0
}

// commit writes a draft, and is done with it.
func (r *recorder) commit(ctx context.Context, d *draft) {
	delete(r.drafts, d.ID)
	err := r.write(d)
	if errors.Is(err, errDamaged) {
		err = r.rebuild(ctx, d.ID)
	}
	if err != nil {
		if r.index.byID[d.ID] == nil {
			r.index.put(entry{ID: d.ID, State: control.SessionIdle, CreatedAt: d.CreatedAt, UpdatedAt: d.UpdatedAt, Tags: d.Tags})
		}
		r.miss(d.ID, d.Last, err)
	}
	if cap(d.lines) <= maxSpareBytes {
		r.spare.Put(d)
	}
}

func (r *recorder) write(d *draft) error {
	if len(d.lines) == 0 {
		return nil
	}
	if err := r.files.write(d.ID, d.offset, d.lines); err != nil {
		return err
	}
	r.index.put(d.entry)
	d.offset, d.lines = d.Size, d.lines[:0]
	return nil
}
