package recorder

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/disk"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// How long a list and a prune wait for a recorder that is behind, before they get what there is.
	listWait  = 3 * time.Second
	pruneWait = 20 * time.Second
	// The JSON of a summary, less its text, and of a file's status take at most this many bytes.
	summaryBytes = 640
	statusBytes  = 192 + events.MaxIDLength
	// maxRoutesListed keeps a session that named thousands of routes within a page.
	maxRoutesListed = 32
	// maxCallLabelsListed does the same for one that gave each call a label of its own.
	maxCallLabelsListed = 32
)

// runnerWait is how long a list waits to hear whether a runner is on the bus.
const runnerWait = 500 * time.Millisecond

func (r *recorder) serve(ctx context.Context) (*control.ArchiveService, error) {
	service, err := control.NewArchiveService(r.j, r.id)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		control.ListSessions.Serve(ctx, service, r.list),
		control.SearchSessions.Serve(ctx, service, newSearcher(r).search),
		control.SumUsage.Serve(ctx, service, newUsageServer(r).sum),
		control.ReadArchive.Serve(ctx, service, r.read),
		control.CheckFiles.Serve(ctx, service, r.checkFiles),
		control.EraseSessions.Serve(ctx, service, r.erase),
		control.MeasureArchive.Serve(ctx, service, r.measure),
	)
	if err != nil {
		service.Close()
	} else if r.j.Conn().IsConnected() {
		_ = r.j.Conn().FlushTimeout(requestTime) // so that the server knows the endpoints before anybody is told to ask
	}
	return service, err
}

func (r *recorder) list(ctx context.Context, q control.ListRequest) (control.ListReply, error) {
	if q.After.ID == "" {
		_ = r.catchUp(ctx, listWait) // a list that is a little behind beats none
	}
	reply, runners := r.listIndex(q)
	r.markInterrupted(ctx, reply.Sessions, runners)
	return reply, nil
}

// markInterrupted asks after runners. A runner's death is no event, so the log alone would show its run as running for ever.
func (r *recorder) markInterrupted(ctx context.Context, sessions []control.Summary, runners map[int]string) {
	var asking sync.WaitGroup
	for i, token := range runners {
		asking.Go(func() {
			if control.RunnerAbsent(ctx, r.j, token, runnerWait) {
				sessions[i].State = control.SessionInterrupted
			}
		})
	}
	asking.Wait()
}

// listIndex returns a page of sessions and, by their place in it, the tokens of the runners that they depend on.
func (r *recorder) listIndex(q control.ListRequest) (control.ListReply, map[int]string) {
	reply, runners := control.ListReply{Archive: r.id}, map[int]string{}
	now, room := time.Now().UnixMilli(), r.j.InlineLimit()
	r.mu.Lock()
	defer r.mu.Unlock()
	var last control.Cursor
	for e := range r.index.olderThan(q.After) {
		if !e.matches(&q.Filter, now) {
			continue
		}
		room -= e.listedBytes()
		if room < 0 && last.ID != "" {
			reply.Next = last
			break
		}
		if token := e.runner(); token != "" {
			runners[len(reply.Sessions)] = token
		}
		reply.Sessions, last = append(reply.Sessions, e.listed(now)), e.cursor()
		if len(reply.Sessions) == q.Filter.Limit {
			break
		}
	}
	return reply, runners
}

func (e *entry) listed(now int64) control.Summary {
	summary := e.summary(now)
	summary.Routes = summary.Routes[:min(len(summary.Routes), maxRoutesListed)]
	return summary
}

// listedBytes bounds the size of a summary. JSON takes up to six bytes for one of text.
func (e *entry) listedBytes() int { return summaryBytes + len(e.ID) + 6*len(e.Tags) }

// checkFiles tells a prune which files are complete and on disk.
func (r *recorder) checkFiles(ctx context.Context, q control.CheckRequest) (reply control.CheckReply, err error) {
	if q.After.ID == "" {
		if err := r.awaitDeliveries(ctx); err != nil {
			return reply, err
		}
	}
	r.mu.Lock()
	reply.Known = r.at.Position
	r.flushAll()
	if q.After.ID == "" {
		for _, job := range r.repairs.byID {
			r.repairs.retryNow(job)
		}
	}
	r.mu.Unlock()
	r.awaitRepairs(ctx, pruneWait, "")
	var entries []*entry
	entries, reply.Next = r.page(q.After, max(r.j.InlineLimit()/statusBytes, 1))
	for _, e := range entries {
		status := r.status(e, q.IdleSince)
		// A file that is about to be the only copy is read back.
		if e.Tombstone == 0 && status.Whole && !r.files.intact(e) || e.Tombstone != 0 && !r.files.hasSize(e) {
			r.markDamaged(e)
			r.awaitRepairs(ctx, pruneWait, e.ID)
			e = r.entry(e.ID)
			status = r.status(e, q.IdleSince)
			status.Whole = status.Whole && r.files.intact(e)
		}
		if max(e.Last, e.Tombstone, e.Behind) != 0 {
			reply.Files = append(reply.Files, status)
		}
	}
	// A full disk may have no room for the index, which can be rebuilt. A prune is how room is made.
	before := r.position()
	if synced, err := r.save(); synced < before {
		return reply, err
	}
	if err := r.publishProgress(ctx); err != nil {
		r.j.Logger().Warn("the recorder could not note its progress on its consumer", "error", err)
	}
	return reply, nil
}

// inRun reports whether a session has a run that may go on, or is a sub-agent's in one, which may have yet to read its answer.
func (r *recorder) inRun(e *entry, idleSince time.Time) bool {
	for seen := map[string]bool{}; !e.mayGoOn(idleSince); e = r.entry(e.Tags.first(tagParent)) {
		if e.Tags.first(tagToolCall) == "" || seen[e.ID] {
			return false
		}
		seen[e.ID] = true
	}
	return true
}

func (r *recorder) status(e *entry, idleSince time.Time) control.FileStatus {
	idle := e.Tombstone != 0 || !e.busy() && e.UpdatedAt <= idleSince.UnixMilli() && !r.inRun(e, idleSince)
	return control.FileStatus{
		Session: e.ID, First: e.First, Last: e.Last, Tombstone: e.Tombstone, Length: e.Next,
		Idle: idle, Whole: idle && e.whole(),
	}
}

func (r *recorder) measure(context.Context, struct{}) (control.ArchiveUsage, error) {
	d := disk.Measure(r.dir)
	return control.ArchiveUsage{Files: r.index.bytes.Load(), Disk: d.Bytes, Free: d.FreeBytes, Inodes: d.Inodes, FreeInodes: d.FreeInodes}, nil
}

// entry returns the session's entry, which is empty if it has none.
func (r *recorder) entry(id string) *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.index.byID[id], &entry{ID: id})
}

// page returns up to limit entries that follow a cursor, and where to go on if there may be more.
func (r *recorder) page(after control.Cursor, limit int) (entries []*entry, next control.Cursor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e := range r.index.olderThan(after) {
		entries = append(entries, e)
		if len(entries) == limit {
			return entries, e.cursor()
		}
	}
	return entries, next
}
