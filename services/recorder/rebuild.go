package recorder

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// The methods in this file read from the stream, and run without the lock. They return the session's new entry.

// repairFile makes a session's file agree with the stream, and never destroys a line that the stream lacks.
func (r *recorder) repairFile(ctx context.Context, e entry) (entry, error) {
	last, err := r.j.Last(ctx, e.ID, max(e.Last, e.Tombstone, e.Behind))
	switch {
	case errors.Is(err, journal.ErrNoSession):
		return r.files.survey(e.ID)
	case err != nil:
		return e, err
	case last.Type() == events.TypePruned:
		return r.repairPruned(ctx, e, last)
	}
	e.Tombstone, e.Lost = 0, false
	if e.Last != 0 && last.Position > e.Last {
		appended, err := r.copyLog(ctx, e, last, r.files.path(e.ID))
		if !errors.Is(err, errMismatch) && !errors.Is(err, journal.ErrUnreadable) {
			return appended, err
		}
	}
	event, err := r.j.Peek(ctx, &last)
	if err != nil {
		return e, err
	}
	covered := last.Previous() != 0 && event.NextSeq() <= e.Next && event.Time.UnixMilli() <= e.UpdatedAt && r.files.intact(&e)
	if !covered || event.NextSeq() < e.Next || event.Time.UnixMilli() < e.UpdatedAt {
		rebuilt, err := r.rebuild(ctx, e, last)
		if !covered || !errors.Is(err, journal.ErrUnreadable) {
			return rebuilt, err
		}
	}
	// The file ends where the stream's log does, or it holds more of a log that is broken in the stream.
	first, err := r.j.NextOn(ctx, r.j.Names().Subject(e.ID, events.KindAny), 0)
	e.First, e.Last = first.Position, last.Position
	return e, err
}

// copyLog appends the log after e.Last, up to last, to a file. It leaves out the chunks of an attempt that has not ended.
func (r *recorder) copyLog(ctx context.Context, e entry, last journal.Record, path string) (entry, error) {
	b := &buffer{entry: e}
	for record, err := range r.j.UpTo(ctx, last, e.Last) {
		var event events.Event
		if err == nil {
			event, err = r.j.Peek(ctx, &record)
		}
		if err == nil {
			err = b.add(record, event)
		}
		if err == nil && len(b.lines) > maxBuffered {
			err = b.writeTo(path)
		}
		if err != nil {
			return e, err
		}
	}
	return b.entry, b.writeTo(path)
}

// rebuild writes the whole log to a new file, which then takes the old one's place.
func (r *recorder) rebuild(ctx context.Context, e entry, last journal.Record) (entry, error) {
	path, temporary := r.files.path(e.ID), filepath.Join(r.files.folder(e.ID), "rebuild.tmp")
	_ = os.Remove(temporary) // a crash may have left one
	defer os.Remove(temporary)
	rebuilt, err := r.copyLog(ctx, entry{ID: e.ID}, last, temporary)
	if err != nil {
		return e, err
	}
	found, err := r.files.survey(e.ID)
	if err != nil {
		return e, err
	}
	superseded, err := r.supersedes(ctx, last, temporary, &rebuilt, &e, &found)
	if err != nil {
		return e, err
	}
	if !superseded {
		if err := r.setAside(e.ID); err != nil {
			return e, err
		}
		if rebuilt.busy() && rebuilt.RequestedAt <= max(e.UpdatedAt, found.UpdatedAt) && rebuilt.CreatedAt == e.CreatedAt {
			r.abortCall(ctx, e.ID)
		}
	}
	if err := syncPath(temporary, os.O_WRONLY); err != nil {
		return e, err
	}
	return rebuilt, os.Rename(temporary, path)
}

// supersedes reports whether a rebuilt file has all that was recorded, and all the
// valid lines that were found in the old file too, unless those were edited since.
func (r *recorder) supersedes(ctx context.Context, last journal.Record, path string, rebuilt, recorded, found *entry) (bool, error) {
	old := r.files.path(recorded.ID)
	edited := !startsWith(old, recorded) && rebuilt.Next >= found.Next
	hasRecorded := startsWith(path, recorded)
	if hasRecorded && (edited || startsWith(path, found)) {
		return true, nil
	}
	// The old file may be unpacked, in whole or in part, or compressed: compare the logs as exports.
	var oldExport digest
	if found.Size > 0 {
		file, err := os.Open(old)
		if err != nil {
			return false, err
		}
		defer file.Close()
		if events.WriteLog(&oldExport, events.ReadFile(io.LimitReader(file, found.Size))) != nil {
			oldExport.size = -1 // which no export begins with
		}
	}
	asOld, asRecorded := prefix{want: oldExport}, prefix{want: digest{recorded.Size, recorded.Sum}}
	if err := events.WriteLog(io.MultiWriter(&asOld, &asRecorded), r.j.DecodeAll(ctx, r.j.UpTo(ctx, last, 0))); err != nil {
		return false, err
	}
	noMoreInOld := found.Next >= recorded.Next || r.files.size(recorded.ID) == found.Size && rebuilt.Next >= recorded.Next
	hasRecorded = hasRecorded || asRecorded.matches()
	return hasRecorded && edited || asOld.matches() && (hasRecorded || noMoreInOld), nil
}

// prefix tells whether what is written to it begins with the bytes of a digest.
type prefix struct{ want, got digest }

func (p *prefix) Write(b []byte) (int, error) {
	_, err := p.got.Write(b[:max(min(int64(len(b)), p.want.size-p.got.size), 0)])
	return len(b), err
}

func (p *prefix) matches() bool { return p.got == p.want }

// setAside renames a file that the stream cannot give back.
func (r *recorder) setAside(id string) error {
	aside := filepath.Join(r.files.folder(id), "session-"+events.NewID()+".jsonl")
	if err := os.Rename(r.files.path(id), aside); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	r.j.Logger().Error(topology.DataLoss+" of a session, or has another log under its id. Its file was set aside", "session", id, "file", aside)
	return nil
}

// abortCall ends a call whose later events the stream has lost. The services have
// acknowledged its messages, so nothing else would, and its session would stay busy.
func (r *recorder) abortCall(ctx context.Context, id string) {
	stop := journal.Stop{Session: id, Lost: true}
	err := r.j.View(ctx, id, func(s *events.State) {
		if s.Call != nil {
			stop.CallID = s.Call.Request.CallID
		}
	})
	if err == nil && stop.CallID != "" {
		err = r.j.RequestStop(ctx, stop)
	}
	if err != nil {
		r.j.Logger().Error("a call has lost its end: abort it with `llmbus cancel`", "session", id, "error", err)
	}
}

// repairPruned checks the file of a session that lives on in it alone. The
// events behind the tombstone, until they are purged, are the last chance to rebuild it.
func (r *recorder) repairPruned(ctx context.Context, e entry, tombstone journal.Record) (entry, error) {
	event, err := r.j.Decode(ctx, tombstone)
	if err != nil {
		return e, err
	}
	pruned, ok := event.Data.(*events.Pruned)
	if !ok {
		return e, journal.ErrUnreadable
	}
	if e.Lost || e.Size == 0 || e.Next != pruned.Length || !r.files.intact(&e) {
		if e, err = r.salvage(ctx, e, pruned.Length); err != nil {
			return e, err
		}
	}
	e.Tombstone = tombstone.Position
	if e.UpdatedAt == 0 {
		e.CreatedAt, e.UpdatedAt = event.Time.UnixMilli(), event.Time.UnixMilli()
	}
	return e, nil
}

// salvage recovers a pruned session of that length, from the stream or else from its file.
func (r *recorder) salvage(ctx context.Context, e entry, length int64) (entry, error) {
	last, err := r.j.LastBeforeTombstone(ctx, e.ID)
	if err == nil && last.Position != 0 {
		var rebuilt entry
		if rebuilt, err = r.rebuild(ctx, e, last); err == nil {
			return rebuilt, nil
		}
	}
	if err != nil && !errors.Is(err, journal.ErrUnreadable) {
		return e, err
	}
	found, err := r.files.survey(e.ID)
	if err != nil {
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
