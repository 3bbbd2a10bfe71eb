package recorder

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// checkpoint says that every event up to Position is in a file, or its entry is Behind.
// The other fields let checkStream tell whether the stream has changed since.
type checkpoint struct {
	Position uint64
	Stream   int64  // when the stream was created: positions mean nothing in another
	Removed  uint64 // how many messages had left the stream
	// Sample is the position of the last delivery, and SampleSum the CRC-32C of its body.
	Sample    uint64
	SampleSum uint32
}

// checkpoint needs the lock.
func (r *recorder) checkpoint() checkpoint {
	if r.latest.Position != 0 {
		r.at.Sample, r.at.SampleSum = r.latest.Position, crc32.Checksum(r.latest.Body, castagnoli)
	}
	return r.at
}

func (r *recorder) saveOrWarn(ctx context.Context) {
	_, err := r.save()
	if err == nil && r.j.Conn().IsConnected() {
		err = r.publishProgress(ctx)
	}
	if err != nil && ctx.Err() == nil {
		r.warning.Do(func() { r.j.Logger().Warn("the recorder will try again", "error", err) })
	}
}

// save syncs the files and then the index, while recording goes on. It returns
// the position up to which the files are on disk, even if the index is not.
func (r *recorder) save() (synced uint64, err error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	r.flushAll()
	at, dirty, rewrite := r.checkpoint(), r.index.takeDirty(), r.index.rewrite
	write, entries := updateIndex, dirty
	if rewrite {
		write, entries = rewriteIndex, slices.Clone(r.index.byAge)
	}
	r.index.rewrite = false
	r.mu.Unlock()
	if at == r.saved && len(dirty) == 0 && !rewrite {
		return at.Position, nil
	}
	if err = r.files.sync(dirty, fileName); err == nil {
		r.synced = at.Position
		err = write(r.dir, entries, at)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.saveErr = err
	if err == nil {
		r.saved = at
		return r.synced, nil
	}
	r.index.rewrite = r.index.rewrite || rewrite || errors.Is(err, errIndexDamaged)
	for _, e := range dirty {
		if r.index.byID[e.ID] != nil {
			r.index.dirty[e.ID] = struct{}{}
		}
	}
	return r.synced, fmt.Errorf("sync the archive: %w", err)
}

// publishProgress tells a prune, in the consumer's metadata, how far the files are on disk.
func (r *recorder) publishProgress(ctx context.Context) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.consumer == nil || r.published == r.synced {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	_, err := r.j.Stream().UpdateConsumer(ctx, r.j.Names().RecorderConsumer(r.id, r.consumer.start, r.synced))
	if err == nil {
		r.published = r.synced
	}
	return err
}
