package bus

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/pkg/journal"
)

// currentTimeout is how long a recorder may take to answer for a log that the stream has too.
const currentTimeout = time.Second

// currentFile reads a file that its recorder has found to be just what the stream holds.
type currentFile struct {
	archivedFile
	end journal.FileEnd
	of  *Session
}

// openCurrent returns nil if no recorder vouches for its file.
func (s *Session) openCurrent(ctx context.Context) *currentFile {
	asking, cancel := context.WithTimeout(ctx, currentTimeout)
	defer cancel()
	reply, err := journal.ReadArchive.Ask(asking, s.client.j, journal.AnyArchive, journal.ReadRequest{Session: s.id, Current: true})
	if err != nil || reply.Current.Last == 0 {
		return nil
	}
	return &currentFile{end: reply.Current, of: s, archivedFile: archivedFile{
		ctx: ctx, j: s.client.j, session: s.id, archive: reply.Archive, size: reply.Size, offset: int64(len(reply.Data)), unread: reply.Data,
	}}
}

// Read takes the rest from the stream if the recorder stops answering.
func (f *currentFile) Read(p []byte) (int, error) {
	if len(f.unread) == 0 && f.offset < f.size {
		asking, cancel := context.WithTimeout(f.ctx, currentTimeout)
		defer cancel()
		if f.fetch(asking, f.archive) != nil {
			rest := window{skip: f.offset, size: f.size - f.offset}
			if err := f.of.exportStored(f.ctx, &rest); err != nil || int64(len(rest.kept)) < rest.size {
				return 0, cmp.Or(err, fmt.Errorf("session %s was deleted: %w", f.session, ErrNoSession))
			}
			f.unread, f.offset = rest.kept, f.size
		}
	}
	return f.archivedFile.Read(p)
}

// window keeps one stretch of what is written to it.
type window struct {
	skip, size int64
	kept       []byte
}

func (w *window) Write(p []byte) (int, error) {
	skipped := min(w.skip, int64(len(p)))
	w.skip -= skipped
	w.kept = append(w.kept, p[skipped:min(int64(len(p)), skipped+w.size-int64(len(w.kept)))]...)
	return len(p), nil
}
