package recorder

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/disk"
)

const (
	compressedName = "compressed.tmp"
	// A batch of compressed files shares a sync. It ends at whichever of these it reaches first.
	batchFiles, batchBytes = 256, 16 << 20
)

// compressible reports whether the file is a pruned session's, and so will not grow again.
func (e *entry) compressible() bool { return e.Tombstone != 0 && e.whole() && !e.Compressed }

func (r *recorder) runCompression(ctx context.Context) {
	for {
		r.compressPruned(ctx)
		select {
		case <-r.pruned:
			_ = backoff.Sleep(ctx, flushEvery) // a prune's tombstones come by the hundred
		case <-ctx.Done():
			return
		}
	}
}

// compressPruned replaces each pruned session's file with a compressed one of the same name.
// A file that it cannot compress stays as it is, until the next prune or start.
func (r *recorder) compressPruned(ctx context.Context) {
	var (
		batch []*entry
		bytes int64
	)
	for e := range r.entriesAfter(control.Cursor{}) {
		if ctx.Err() != nil {
			return
		}
		if e.compressible() {
			batch, bytes = append(batch, e), bytes+e.Size
		}
		if len(batch) == batchFiles || bytes > batchBytes {
			r.compress(batch, bytes)
			batch, bytes = nil, 0
		}
	}
	r.compress(batch, bytes)
}

func (r *recorder) compress(batch []*entry, bytes int64) {
	if len(batch) == 0 {
		return
	}
	r.compressing.Lock()
	defer r.compressing.Unlock()
	// The NATS server needs the last of a disk, to purge.
	if room := disk.Measure(r.files.root); room.Bytes > 0 && room.FreeBytes < bytes+batchBytes || room.Inodes > 0 && room.FreeInodes < 2*batchFiles {
		return
	}
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)) // its only errors are bad options
	copies := map[*entry]digest{}
	var written []*entry
	for _, e := range batch {
		if r.entry(e.ID) != e {
			continue
		}
		defer os.Remove(r.files.compressedPath(e.ID))
		if copied, err := r.files.writeCompressed(e, encoder); err == nil {
			copies[e], written = copied, append(written, e)
		} else if !errors.Is(err, errMismatch) && !errors.Is(err, os.ErrNotExist) { // a check of its size or checksum reports those
			r.warning.Do(func() { r.j.Logger().Warn("a pruned session's file stays uncompressed", "session", e.ID, "error", err) })
		}
	}
	if r.files.sync(written, compressedName) != nil {
		return
	}
	for _, e := range written {
		r.replaceWithCompressed(e, copies[e])
	}
}

func (f files) compressedPath(id string) string { return filepath.Join(f.folder(id), compressedName) }

func (f files) writeCompressed(e *entry, encoder *zstd.Encoder) (written digest, err error) {
	plain, err := os.Open(f.path(e.ID))
	if err != nil {
		return written, err
	}
	defer plain.Close()
	file, err := os.OpenFile(f.compressedPath(e.ID), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return written, err
	}
	var read digest
	encoder.ResetContentSize(io.MultiWriter(file, &written), e.Size)
	_, err = io.Copy(encoder, io.TeeReader(plain, &read))
	closeErr := errors.Join(encoder.Close(), file.Close())
	if err == nil && read != (digest{e.Size, e.Sum}) {
		err = errMismatch
	}
	return written, cmp.Or(err, closeErr)
}

// replaceWithCompressed does nothing if the entry or the file has changed meanwhile.
// After a crash before the next save, a repair finds the new size and checksum.
func (r *recorder) replaceWithCompressed(e *entry, copied digest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index.byID[e.ID] != e || !r.files.hasSize(e) || os.Rename(r.files.compressedPath(e.ID), r.files.path(e.ID)) != nil {
		return
	}
	compressed := *e
	compressed.Size, compressed.Sum, compressed.Compressed = copied.size, copied.sum, true
	r.index.put(compressed)
}
