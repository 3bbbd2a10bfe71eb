package recorder

import (
	"context"
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/internal/control"
)

func (r *recorder) flushNow(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush(ctx)
}

func (r *recorder) flushDue(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.buffered = 0
	for _, d := range r.drafts {
		if d.passed++; d.State == control.SessionRunning && d.passed < runningFlushes {
			r.buffered += len(d.lines)
		} else {
			r.commit(ctx, d)
		}
	}
}

func (r *recorder) saveOrComplain(ctx context.Context) {
	_, err := r.save(ctx)
	if err == nil && r.j.Conn().IsConnected() {
		err = r.publishProgress(ctx)
	}
	if err != nil && ctx.Err() == nil {
		r.complain.Do(func() { r.j.Logger().Warn("the recorder will try again", "error", err) })
	}
}

// save syncs the files and then the index, while recording goes on. It returns
// the position up to which the files are on disk, even if the index is not.
func (r *recorder) save(ctx context.Context) (synced uint64, err error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	r.flush(ctx)
	at, changed := checkpoint{r.saved.Stream, r.taken}, r.index.takeUnsaved()
	reshaped := r.index.reshaped
	r.index.reshaped = false
	if at == r.saved && len(changed) == 0 && !reshaped {
		r.mu.Unlock()
		return at.Position, nil
	}
	write, entries := r.indexFile.append, changed
	if reshaped || r.indexFile.bloated(len(r.index.byAge)) {
		write, entries = r.indexFile.replace, slices.Clone(r.index.byAge)
	}
	r.mu.Unlock()

	if err = r.files.sync(changed); err == nil {
		r.synced, err = at.Position, write(entries, at)
	}
	if err != nil {
		r.markUnsaved(changed, reshaped)
		return r.synced, fmt.Errorf("sync the archive: %w", err)
	}
	r.saved = at
	return r.synced, nil
}

func (r *recorder) markUnsaved(changed []*entry, reshaped bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index.reshaped = r.index.reshaped || reshaped
	for _, e := range changed {
		if r.index.byID[e.ID] != nil {
			r.index.unsaved[e.ID] = struct{}{}
		}
	}
}
