package recorder

import (
	"context"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// currentTime is how long a reader that can turn to the stream waits for a recorder that is behind.
const currentTime = 250 * time.Millisecond

// read answers with a page of a session's file.
func (r *recorder) read(ctx context.Context, q journal.ReadRequest) (journal.ReadReply, error) {
	reply := journal.ReadReply{Archive: r.id}
	var e *entry
	switch {
	case q.Current:
		e = r.current(ctx, q.Session)
	case q.Offset == 0:
		e = r.best(ctx, q.Session)
	default:
		e = r.entry(q.Session)
	}
	if e == nil || !e.whole() {
		return reply, nil
	}
	if q.Current {
		reply.Current = journal.FileEnd{Last: e.Last, Next: e.Next}
	}
	if q.Offset < 0 || q.Offset > e.Size {
		return reply, fmt.Errorf("offset %d is outside a file of %d bytes", q.Offset, e.Size)
	}
	// JSON takes four bytes for three.
	reply.Size, reply.Data = e.Size, make([]byte, min(e.Size-q.Offset, int64(r.j.InlineLimit()/4*3)))
	return reply, r.files.read(e.ID, q.Offset, reply.Data)
}

// best returns a session's entry once its file is as good as it can quickly be made.
func (r *recorder) best(ctx context.Context, id string) *entry {
	r.freshen(ctx)
	if e := r.entry(id); e != nil && !r.files.hasSize(e) {
		r.repair(ctx, e)
	}
	return r.entry(id)
}

// current returns a session's entry only if its file is what the stream holds now.
func (r *recorder) current(ctx context.Context, id string) *entry {
	waiting, cancel := context.WithTimeout(ctx, currentTime)
	defer cancel()
	if events.ValidateID("session", id) != nil || r.awaitStream(waiting) != nil {
		return nil
	}
	r.mu.Lock()
	if d := r.drafts[id]; d != nil {
		r.commit(ctx, d)
	}
	e, stream := r.index.byID[id], r.stream
	r.mu.Unlock()
	if e == nil || e.Last == 0 || e.Tombstone != 0 {
		return nil
	}
	if info, err := r.j.StreamInfo(waiting); err != nil || !info.Created.Equal(stream) {
		return nil
	}
	// A session that was deleted while this recorder was away has left no message to say so.
	stored, err := r.j.Count(waiting, r.j.Names().Subject(id, events.KindInput))
	if err != nil || len(stored) == 0 || !r.files.intact(e, nil) {
		return nil
	}
	return e
}

func (r *recorder) entry(id string) *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.index.byID[id]
}
