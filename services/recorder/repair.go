package recorder

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	firstMend = time.Second
	lastMend  = 30 * time.Second
	// mendSlice is how long repairs may hold up recording.
	mendSlice = 200 * time.Millisecond
	// inspectBatch is how many files are looked at between two uses of the lock.
	inspectBatch = 256
)

// trouble is when to try again with a session whose file is behind.
type trouble struct {
	due   time.Time
	pause time.Duration
}

// miss notes that a session's file lacks the event at a position. The stream still has it.
func (r *recorder) miss(id string, position uint64, why error) {
	e := r.index.get(id)
	e.Missed = max(e.Missed, position)
	r.index.put(e)
	if _, known := r.troubled[e.ID]; known {
		return
	}
	r.troubled[e.ID] = trouble{time.Now().Add(firstMend), firstMend}
	if why != nil && !errors.Is(why, context.Canceled) {
		// A full disk fails every session alike.
		r.complain.Do(func() {
			r.j.Logger().Warn("a session's file is behind, and will be tried again", "session", id, "behind", len(r.troubled), "error", why)
		})
	}
}

// mend tries again with the troubled sessions that are due, or with all. It stops after mendSlice.
func (r *recorder) mend(ctx context.Context, all bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := time.Now()
	for id, t := range r.troubled {
		if time.Since(start) > mendSlice || ctx.Err() != nil {
			return
		}
		if !all && t.due.After(start) {
			continue
		}
		if r.catchUp(ctx, id) != nil {
			t.pause = min(max(2*t.pause, firstMend), lastMend)
			r.troubled[id] = trouble{start.Add(t.pause), t.pause}
		}
	}
}

// catchUp writes what a session's file lacks, from the stream.
func (r *recorder) catchUp(ctx context.Context, id string) error {
	err := r.restore(ctx, id, false)
	if errors.Is(err, errDamaged) {
		err = r.rebuild(ctx, id)
	}
	return err
}

// rebuild writes a session's whole file from the stream.
func (r *recorder) rebuild(ctx context.Context, id string) error {
	r.j.Logger().Info("rebuilding a session's file", "session", id)
	return r.restore(ctx, id, true)
}

func (r *recorder) restore(ctx context.Context, id string, afresh bool) error {
	e := r.index.get(id)
	last, err := r.j.Last(ctx, id)
	if errors.Is(err, journal.ErrNoSession) {
		return r.forget(e)
	} else if err != nil {
		return err
	}
	if last.Type() == events.TypePruned {
		return r.notePruned(ctx, last, afresh)
	}
	return r.copyFromStream(ctx, e, last, afresh)
}

// forget gives up on a session that has left the stream. What its file holds stays.
func (r *recorder) forget(e entry) error {
	delete(r.troubled, e.ID)
	found, err := r.files.survey(e.ID)
	if found.Size > 0 {
		r.index.put(found)
	} else if err == nil || errors.Is(err, fs.ErrNotExist) {
		r.index.remove(e.ID)
	}
	return nil
}

// notePruned marks a session as living on in its file alone. If the file is
// behind or in doubt, the events behind the tombstone are the last chance to put it right.
func (r *recorder) notePruned(ctx context.Context, tombstone journal.Record, doubted bool) error {
	event, err := r.j.Decode(ctx, tombstone)
	if err != nil {
		return err
	}
	pruned, ok := event.Data.(*events.Pruned)
	if !ok {
		return journal.ErrUnreadable
	}
	e := r.index.get(tombstone.Session())
	if doubted || !e.whole() || e.Next != pruned.Length {
		if e, err = r.salvage(ctx, e, pruned.Length); err != nil {
			return err
		}
	}
	if e.Tombstone, e.Missed = tombstone.Position, 0; e.CreatedAt == 0 {
		e.CreatedAt, e.UpdatedAt = event.Time.UnixMilli(), event.Time.UnixMilli()
	}
	r.index.put(e)
	delete(r.troubled, e.ID)
	return nil
}

// salvage returns the entry of a pruned session of that length, from the stream or else from its file.
func (r *recorder) salvage(ctx context.Context, e entry, length int64) (entry, error) {
	// An archive that has never met the session came after its purge, or it would have.
	if e.Size > 0 || e.Last != 0 || e.Missed != 0 {
		last, err := r.j.LastBeforeTombstone(ctx, e.ID)
		if err == nil && last.Position != 0 {
			if err = r.copyFromStream(ctx, e, last, true); err == nil {
				return r.index.get(e.ID), nil
			}
		}
		if err != nil && !errors.Is(err, journal.ErrUnreadable) {
			return e, err
		}
	}
	found, err := r.files.survey(e.ID)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return e, err
	}
	if found.Size > 0 && found.Next == length {
		found.First, found.Last = e.First, e.Last
		return found, nil
	}
	if e.Size > 0 && !e.Lost {
		r.j.Logger().Warn("a pruned session's file is missing or cut short, and the stream no longer has it", "file", r.files.path(e.ID))
	}
	e.Lost, e.Size, e.Next = true, r.files.size(e.ID), length
	return e, nil
}

func (r *recorder) copyFromStream(ctx context.Context, e entry, last journal.Record, afresh bool) error {
	after := e.Last
	if afresh {
		after = 0
	}
	d := r.newDraft(e)
	for record, err := range r.j.UpTo(ctx, last, after) {
		if err == nil && record.Previous() == 0 {
			err = r.makeWay(ctx, e, record, last)
			d.entry, d.offset = entry{ID: e.ID, Missed: last.Position}, 0
		}
		if err == nil {
			err = r.add(ctx, d, record)
		}
		if err != nil || len(d.lines) > maxBuffered {
			d.Missed = last.Position
			err = errors.Join(err, r.write(d))
		}
		if err != nil {
			return err
		}
	}
	d.Missed = 0
	if err := r.write(d); err != nil {
		return err
	}
	r.index.put(d.entry)
	delete(r.troubled, e.ID)
	return nil
}

// makeWay keeps a file aside unless the log from header to last holds all of it.
// It may not: the stream was replaced or restored, or the id was used again.
func (r *recorder) makeWay(ctx context.Context, e entry, header, last journal.Record) error {
	if e.Size == 0 || e.First == header.Position {
		return nil
	}
	opening, err := r.j.Decode(ctx, header)
	if err != nil {
		return err
	}
	closing, err := r.j.Decode(ctx, last)
	if err != nil {
		return err
	}
	if h, ok := opening.Data.(*events.Header); ok && h.CreatedAt == e.CreatedAt && closing.NextSeq() >= e.Next {
		return nil
	}
	aside, err := r.files.keepAside(e.ID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		r.j.Logger().Warn("the stream has another log under a recorded session's id, so the old file was renamed", "file", aside)
		r.index.put(entry{ID: e.ID, State: control.SessionIdle, CreatedAt: e.CreatedAt, Missed: last.Position})
	}
	return err
}

// inspect looks at the sizes of the next files after a cursor, and repairs those
// that were changed behind the recorder's back. It returns where to go on, if anywhere.
func (r *recorder) inspect(ctx context.Context, after control.Cursor) (next control.Cursor) {
	batch, next := r.page(after, inspectBatch)
	for _, e := range batch {
		if !r.files.hasSize(e) {
			r.repair(ctx, e)
		}
	}
	return next
}

// repair puts right a file that does not match its entry, unless that has moved on.
func (r *recorder) repair(ctx context.Context, e *entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index.byID[e.ID] != e || r.drafts[e.ID] != nil || e.Missed != 0 || ctx.Err() != nil {
		return
	}
	if err := r.rebuild(ctx, e.ID); err != nil {
		r.miss(e.ID, e.Last, err)
	}
}

// page returns up to limit entries that follow a cursor, and where to go on if there may be more.
func (r *recorder) page(after control.Cursor, limit int) (entries []*entry, next control.Cursor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e := range r.index.olderThan(after) {
		if entries = append(entries, e); len(entries) == limit {
			return entries, e.cursor()
		}
	}
	return entries, next
}
