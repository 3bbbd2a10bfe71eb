package recorder

import (
	"context"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/events"
)

// readWait is how long a read waits for a recorder that is behind. The reader then takes the rest from the stream.
const readWait = 250 * time.Millisecond

// read answers with a page of a session's file.
func (r *recorder) read(ctx context.Context, q control.ReadRequest) (control.ReadReply, error) {
	reply := control.ReadReply{Archive: r.id}
	if events.ValidateID("session", q.Session) != nil {
		return reply, nil
	}
	if q.Offset == 0 {
		reply.Current = r.catchUpSession(ctx, q.Session)
	}
	e := r.entry(q.Session)
	if !e.whole() {
		return reply, nil
	}
	if q.Offset < 0 {
		return reply, fmt.Errorf("offset %d is outside the file", q.Offset)
	}
	reply.Current = reply.Current && !e.busy() // the stream alone has a running attempt's chunks
	if q.Offset == 0 && r.matchesStream(ctx, e) {
		reply.Last = e.Last
	}
	// JSON takes four bytes for three.
	reply.Size, reply.Data = e.Size, make([]byte, min(max(e.Size-q.Offset, 0), int64(r.j.InlineLimit()/4*3)))
	err := r.files.read(e, q.Offset, reply.Data)
	if err != nil && r.entry(e.ID).Compressed != e.Compressed {
		return r.read(ctx, q)
	}
	return reply, err
}

// catchUpSession writes what the recorder has of a session to its file, and reports whether that was all that the stream holds.
func (r *recorder) catchUpSession(ctx context.Context, id string) bool {
	waiting, cancel := context.WithTimeout(ctx, readWait)
	defer cancel()
	caughtUp := r.awaitDeliveries(waiting) == nil
	r.mu.Lock()
	if b := r.buffers[id]; b != nil {
		r.flush(b)
	}
	r.mu.Unlock()
	e, wait := r.entry(id), readWait
	if !r.files.hasSize(e) {
		r.markDamaged(e)
	}
	if e.Tombstone != 0 {
		wait = requestTime // the file is the only copy
	}
	r.awaitRepairs(ctx, wait, id)
	return caughtUp
}

// matchesStream reports whether a file is the start of a log that the stream still has.
func (r *recorder) matchesStream(ctx context.Context, e *entry) bool {
	if e.Last == 0 || e.Tombstone != 0 {
		return false
	}
	r.mu.Lock()
	created := r.at.Stream
	r.mu.Unlock()
	if info, err := r.j.StreamInfo(ctx); err != nil || info.Created.UnixNano() != created {
		return false
	}
	// A session that was deleted while this recorder was away has left no message to say so.
	stored, err := retention.Count(ctx, r.j, r.j.Names().Subject(e.ID, events.KindInput))
	return err == nil && len(stored) > 0 && r.files.intact(e)
}
