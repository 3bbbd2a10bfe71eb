package sessionlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
)

// pageTimeout is how long a recorder may take over a page that the stream could supply too.
const pageTimeout = time.Second

// file is a session's file in one archive, with its first page.
type file struct {
	control.ReadReply
	j       *journal.Journal
	session string
}

// openFile asks any recorder. It returns nil if that has no whole file, or is slow.
func openFile(ctx context.Context, j *journal.Journal, session string) (*file, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return openFileIn(ctx, j, control.AnyArchive, session)
}

func openFileIn(ctx context.Context, j *journal.Journal, archive, session string) (*file, error) {
	first, err := control.ReadArchive.Ask(ctx, j, archive, control.ReadRequest{Session: session})
	if err != nil || first.Size == 0 {
		return nil, err
	}
	return &file{first, j, session}, nil
}

// findFile asks each archive for a session that the stream cannot supply. The errors are those of the stream and of openFile.
func findFile(ctx context.Context, j *journal.Journal, session string, streamErr, fileErr error) (*file, error) {
	if errors.Is(fileErr, control.ErrNotRunning) {
		return nil, fmt.Errorf("%w; %w", streamErr, fileErr)
	}
	archives, _ := control.Archives(ctx, j) // without the permission to list them, the first answer stands
	for _, archive := range archives {
		if f, _ := openFileIn(ctx, j, archive, session); f != nil {
			return f, nil
		}
	}
	return nil, fmt.Errorf("%w; %w", streamErr, cmp.Or(fileErr, errors.New("no running recorder has its file whole")))
}

// open returns the file's bytes, up to its size when it was found.
func (f *file) open(ctx context.Context) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(f.copyTo(ctx, w)) }()
	return r
}

// copyTo takes the rest from the stream if the recorder stops answering.
func (f *file) copyTo(ctx context.Context, w io.Writer) error {
	for page, offset := f.Data, int64(0); ; {
		n, err := w.Write(page[:min(int64(len(page)), f.Size-offset)])
		offset += int64(n)
		if err != nil || offset == f.Size {
			return err
		}
		page, err = f.page(ctx, offset)
		if err != nil && f.Last != 0 {
			return f.copyFromStream(ctx, w, offset)
		} else if err != nil {
			return err
		}
	}
}

func (f *file) page(ctx context.Context, offset int64) ([]byte, error) {
	if f.Last != 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, pageTimeout)
		defer cancel()
	}
	reply, err := control.ReadArchive.Ask(ctx, f.j, f.Archive, control.ReadRequest{Session: f.session, Offset: offset})
	if err == nil && len(reply.Data) == 0 {
		err = fmt.Errorf("session %s was deleted: %w", f.session, journal.ErrNoSession)
	}
	return reply.Data, err
}

func (f *file) copyFromStream(ctx context.Context, w io.Writer, offset int64) error {
	last, err := f.j.Record(ctx, f.Last)
	if err != nil {
		return err
	}
	return writeLines(&skipWriter{w, offset}, f.j.DecodeAll(ctx, f.j.UpTo(ctx, last, 0)))
}

// skipWriter drops the first bytes that are written to it.
type skipWriter struct {
	w    io.Writer
	skip int64
}

func (s *skipWriter) Write(p []byte) (int, error) {
	skipped := min(s.skip, int64(len(p)))
	s.skip -= skipped
	n, err := s.w.Write(p[skipped:])
	return int(skipped) + n, err
}
