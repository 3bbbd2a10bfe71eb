package recorder

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
)

const (
	// maxRepairs is how many sessions are repaired at a time.
	maxRepairs = 4
	// sizeBatch is how many files checkSizes looks at in one call.
	sizeBatch = 256
)

// repairs are the sessions whose entries are Behind. Only a repair writes to their
// files, and it does so without the lock, so that other sessions are recorded meanwhile.
type repairs struct {
	byID    map[string]*repair
	queue   []*repair
	running int
	wake    chan struct{}
}

// repair is queued, running, or waiting to be tried again.
type repair struct {
	id     string
	cancel func()      // set while it runs
	retry  *time.Timer // set while it waits
	delays backoff.Exponential
}

func (q *repairs) add(id string) {
	if q.byID[id] == nil {
		q.byID[id] = &repair{id: id, delays: backoff.Exponential{First: time.Second, Max: 30 * time.Second}}
		q.enqueue(q.byID[id])
	}
}

func (q *repairs) enqueue(job *repair) {
	q.queue = append(q.queue, job)
	signal(q.wake)
}

// retryNow queues a repair if it is waiting.
func (q *repairs) retryNow(job *repair) {
	if job.retry != nil {
		job.retry.Stop()
		job.retry = nil
		q.enqueue(job)
	}
}

// markBehind hands a session's file to a repair, which must reach at least that position. It needs the lock.
func (r *recorder) markBehind(id string, position uint64) {
	r.releaseSession(id)
	e := r.index.get(id)
	e.CreatedAt = cmp.Or(e.CreatedAt, time.Now().UnixMilli()) // until its header is read
	e.Behind = max(e.Behind, position, 1)
	r.index.put(e)
	r.repairs.add(e.ID)
}

// markDamaged asks for the repair of a file that does not match its entry, unless that has been replaced since.
func (r *recorder) markDamaged(e *entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index.byID[e.ID] == e {
		r.markBehind(e.ID, max(e.Last, e.Tombstone))
	}
}

// checkSizes finds files after a cursor that were changed from outside. It returns where to go on, if anywhere.
func (r *recorder) checkSizes(after control.Cursor) control.Cursor {
	batch, next := r.page(after, sizeBatch)
	for _, e := range batch {
		if !r.files.hasSize(e) {
			r.markDamaged(e)
		}
	}
	return next
}

func (r *recorder) runRepairs(ctx context.Context) {
	for ctx.Err() == nil {
		if r.runNextRepair(ctx) {
			continue
		}
		select {
		case <-r.repairs.wake:
		case <-ctx.Done():
		}
	}
}

// runNextRepair reports whether there was one.
func (r *recorder) runNextRepair(ctx context.Context) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := &r.repairs
	if len(q.queue) == 0 {
		return false
	}
	job := q.queue[0]
	q.queue = q.queue[1:]
	before := r.index.get(job.id)
	if before.Behind == 0 { // it was erased or detached meanwhile
		delete(q.byID, job.id)
		return true
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	job.cancel = cancel
	q.running++
	r.mu.Unlock()
	after, err := r.repairFile(ctx, before)
	r.mu.Lock()
	job.cancel = nil
	q.running--
	if err != nil {
		r.retryLater(job, err)
		return true
	}
	delete(q.byID, job.id)
	delivered := r.index.get(job.id).Behind
	after.Behind = 0
	if after.Size == 0 && after.Tombstone == 0 {
		r.index.remove(job.id)
	} else {
		r.index.put(after)
	}
	if after.compressible() {
		signal(r.pruned)
	}
	if delivered > max(before.Behind, after.Last, after.Tombstone) {
		r.markBehind(job.id, delivered)
	}
	return true
}

func (r *recorder) retryLater(job *repair, why error) {
	job.retry = time.AfterFunc(job.delays.Next(), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.repairs.retryNow(job)
	})
	if _, onDisk := errors.AsType[*fs.PathError](why); onDisk {
		r.writeErr = why
	}
	if !errors.Is(why, context.Canceled) {
		// A full disk fails every session alike.
		r.warning.Do(func() {
			r.j.Logger().Warn("a session's file is behind, and will be tried again", "session", job.id, "behind", len(r.repairs.byID), "error", why)
		})
	}
}

// awaitRepairs waits, up to a limit, until a session's repair has ended or failed. An empty id stands for every session.
func (r *recorder) awaitRepairs(ctx context.Context, limit time.Duration, id string) {
	pending := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if id == "" {
			return len(r.repairs.queue)+r.repairs.running > 0
		}
		job := r.repairs.byID[id]
		return job != nil && job.retry == nil
	}
	delays := backoff.Exponential{First: 250 * time.Microsecond, Max: 10 * time.Millisecond}
	for start := time.Now(); pending() && time.Since(start) < limit; {
		if delays.Wait(ctx) != nil {
			return
		}
	}
}

// lockWithoutRepairs interrupts a session's repair, and takes the lock once that is not running. An empty id stands for every session.
func (r *recorder) lockWithoutRepairs(id string) {
	for {
		r.mu.Lock()
		running := false
		for _, job := range r.repairs.byID {
			if job.cancel != nil && (id == "" || id == job.id) {
				job.cancel()
				running = true
			}
		}
		if !running {
			return
		}
		r.mu.Unlock()
		time.Sleep(time.Millisecond)
	}
}
