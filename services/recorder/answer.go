package recorder

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/disk"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// freshTime is how long a reader waits for a recorder that is behind, before it gets what there is.
	freshTime = 3 * time.Second
	// maxAnswers bounds the answers to one kind of question that are under way.
	maxAnswers = 8
	// The JSON of a summary and of a holding, less their text, takes at most this many bytes.
	summaryBytes = 512
	holdingBytes = 192 + events.MaxIDLength
	// maxRoutesListed keeps a session that named thousands of routes within a page.
	maxRoutesListed = 32
)

// answer serves the archive until stop is called, which waits for answers under way.
func (r *recorder) answer(ctx context.Context) (stop func(), err error) {
	a := &answers{ctx: ctx, r: r}
	err = errors.Join(
		serve(a, control.ListSessions, r.list),
		serve(a, control.ReadArchive, r.read),
		serve(a, control.ListHoldings, r.holdings),
		serve(a, control.EraseSession, r.erase),
		serve(a, control.MeasureArchive, r.measure),
	)
	if err == nil && r.j.Conn().IsConnected() {
		_ = r.j.Conn().FlushTimeout(requestTime) // so that the server knows of them before anybody is told to ask
	}
	if err != nil {
		a.stop()
	}
	return a.stop, err
}

type answers struct {
	ctx     context.Context
	r       *recorder
	stops   []func()
	running sync.RWMutex // each answer holds it for reading
	stopped bool
}

func serve[Request, Reply any](a *answers, q control.ArchiveQuestion[Request, Reply], answer func(context.Context, Request) (Reply, error)) error {
	slots := make(chan struct{}, maxAnswers)
	start := func(respond func()) {
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			a.running.RLock()
			defer a.running.RUnlock()
			respond()
		}()
	}
	stop, err := q.Answer(a.r.j, a.r.id, start, func(request Request) (reply Reply, err error) {
		if a.stopped {
			return reply, errors.New("it is stopping")
		}
		return answer(a.ctx, request)
	})
	if err == nil {
		a.stops = append(a.stops, stop)
	}
	return err
}

func (a *answers) stop() {
	for _, stop := range a.stops {
		stop()
	}
	a.running.Lock()
	defer a.running.Unlock()
	a.stopped = true
}

// freshen brings the index and the files up to the stream, if that takes no more than a moment.
func (r *recorder) freshen(ctx context.Context) {
	waiting, cancel := context.WithTimeout(ctx, freshTime)
	defer cancel()
	_ = r.awaitStream(waiting) // an answer that is a little behind beats none
	r.flushNow(ctx)
}

func (r *recorder) list(ctx context.Context, q control.ListRequest) (control.ListReply, error) {
	if q.After.ID == "" {
		r.freshen(ctx)
	}
	reply, now, room := control.ListReply{Archive: r.id}, time.Now().UnixMilli(), r.j.InlineLimit()
	r.mu.Lock()
	defer r.mu.Unlock()
	var last control.Cursor
	for e := range r.index.olderThan(q.After) {
		if !e.passes(&q.Filter, now) {
			continue
		}
		// JSON takes up to six bytes for one of text.
		if room -= summaryBytes + len(e.ID) + 6*len(e.Tags); room < 0 && last.ID != "" {
			reply.Next = last
			break
		}
		summary := e.summary(now)
		summary.Routes = summary.Routes[:min(len(summary.Routes), maxRoutesListed)]
		if reply.Sessions, last = append(reply.Sessions, summary), e.cursor(); len(reply.Sessions) == q.Filter.Limit {
			break
		}
	}
	return reply, nil
}

func (r *recorder) holdings(ctx context.Context, q control.HoldingsRequest) (reply control.HoldingsReply, err error) {
	if q.After.ID == "" {
		if err := r.awaitStream(ctx); err != nil {
			return reply, err
		}
		r.mend(ctx, true)
	}
	reply.Known = r.position()
	r.flushNow(ctx)
	var entries []*entry
	entries, reply.Next = r.page(q.After, max(r.j.InlineLimit()/holdingBytes, 1))
	buffer := make([]byte, 64<<10)
	for _, e := range entries {
		h := e.holding(q.IdleSince)
		// A file that is about to be the only copy is read back.
		if e.Tombstone == 0 && h.Whole && !r.files.intact(e, buffer) || e.Tombstone != 0 && !r.files.hasSize(e) {
			r.repair(ctx, e)
			if e = r.entry(e.ID); e == nil {
				continue
			}
			h = e.holding(q.IdleSince)
			h.Whole = h.Whole && r.files.intact(e, buffer)
		}
		if max(e.Last, e.Tombstone, e.Missed) != 0 {
			reply.Holdings = append(reply.Holdings, h)
		}
	}
	// A full disk may have no room for the index, which can be rebuilt. A prune is how room is made.
	before := r.position()
	if synced, err := r.save(ctx); synced < before {
		return reply, err
	}
	if err := r.publishProgress(ctx); err != nil {
		r.j.Logger().Warn("the recorder could not note its progress on its consumer", "error", err)
	}
	return reply, nil
}

func (e *entry) holding(idleSince time.Time) control.Holding {
	idle := e.Tombstone != 0 || !e.busy() && e.UpdatedAt <= idleSince.UnixMilli()
	return control.Holding{
		Session: e.ID, First: e.First, Last: e.Last, Tombstone: e.Tombstone, Length: e.Next,
		Idle: idle, Whole: idle && e.whole(),
	}
}

func (r *recorder) erase(ctx context.Context, id string) (had bool, err error) {
	if err := events.ValidateID("session", id); err != nil {
		return false, err
	}
	// Deliveries still on their way would bring the file back.
	if err := r.awaitStream(ctx); err != nil {
		return false, err
	}
	r.mu.Lock()
	known := r.index.byID[id] != nil || r.drafts[id] != nil
	delete(r.drafts, id)
	if had, err = r.files.erase(id); err == nil {
		r.index.remove(id)
		err = r.catchUp(ctx, id) // the id may be in use again already
	}
	r.mu.Unlock()
	if err == nil {
		_, err = r.save(ctx)
	}
	return had || known, err
}

func (r *recorder) measure(context.Context, struct{}) (usage control.ArchiveUsage, err error) {
	d := disk.Measure(r.state)
	usage.Disk, usage.Free, usage.Inodes, usage.FreeInodes = d.Bytes, d.FreeBytes, d.Inodes, d.FreeInodes
	usage.Files = r.index.bytes.Load()
	return usage, nil
}
