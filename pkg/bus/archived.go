package bus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// leftStream reports whether a log, or a part of it, may now be in a file alone.
func leftStream(err error) bool {
	return errors.Is(err, ErrPruned) || errors.Is(err, journal.ErrUnreadable) && !errors.Is(err, events.ErrNewerFormat)
}

func (s *Session) archivedEvents(ctx context.Context, why error) iter.Seq2[events.Event, error] {
	file, err := s.openArchived(ctx, why)
	if err != nil {
		return func(yield func(events.Event, error) bool) { yield(events.Event{}, err) }
	}
	return events.ReadFile(file)
}

// openArchived finds a running archive that holds the session. why says what the stream had to say.
func (s *Session) openArchived(ctx context.Context, why error) (io.Reader, error) {
	file := &archivedFile{ctx: ctx, j: s.client.j, session: s.id}
	err := file.fetch(ctx, journal.AnyArchive)
	if file.size == 0 && !errors.Is(err, ErrNotRunning) {
		readers, _ := s.client.j.Readers(ctx) // without the right to list them, the first answer stands
		for _, reader := range readers {
			if reader.Archive != "" && file.size == 0 {
				_ = file.fetch(ctx, reader.Archive) // likewise
			}
		}
	}
	switch {
	case file.size > 0:
		return file, nil
	case err != nil:
		return nil, fmt.Errorf("%w; %w", why, err)
	default:
		return nil, fmt.Errorf("%w; no running recorder has its file whole", why)
	}
}

// archivedFile reads a session's file from one archive, up to its size when it was opened.
type archivedFile struct {
	ctx              context.Context
	j                *journal.Journal
	session, archive string
	size, offset     int64
	unread           []byte
}

func (f *archivedFile) fetch(ctx context.Context, archive string) error {
	reply, err := journal.ReadArchive.Ask(ctx, f.j, archive, journal.ReadRequest{Session: f.session, Offset: f.offset})
	if err != nil {
		return err
	}
	if f.size == 0 {
		f.archive, f.size = reply.Archive, reply.Size
	} else if len(reply.Data) == 0 {
		return fmt.Errorf("session %s was deleted: %w", f.session, ErrNoSession)
	}
	f.unread = reply.Data[:min(int64(len(reply.Data)), f.size-f.offset)]
	f.offset += int64(len(f.unread))
	return nil
}

func (f *archivedFile) Read(p []byte) (int, error) {
	if len(f.unread) == 0 {
		if f.offset == f.size {
			return 0, io.EOF
		}
		if err := f.fetch(f.ctx, f.archive); err != nil {
			return 0, err
		}
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}
