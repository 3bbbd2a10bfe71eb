package recorder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/content"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// searchPageTime is when a page takes up no further session. A search is cancelled by asking for no more pages.
	searchPageTime = 200 * time.Millisecond
	// searchBatch is how many entries are taken from the index at a time, so that recording never waits for a search.
	searchBatch = 256
	// A search rests for searchRest after each searchWork, which leaves calls their turn even on one core.
	searchWork, searchRest = 4 * time.Millisecond, time.Millisecond
)

// searcher reads the session files for a text. It works on one page at a time, however many ask.
type searcher struct {
	*recorder
	turn     chan struct{}
	restedAt time.Time
}

func newSearcher(r *recorder) *searcher { return &searcher{recorder: r, turn: make(chan struct{}, 1)} }

func (s *searcher) search(ctx context.Context, q control.ListRequest) (control.ListReply, error) {
	if q.After.ID == "" {
		_ = s.catchUp(ctx, listWait) // as for a list
		s.mu.Lock()
		s.flushAll()
		s.mu.Unlock()
	}
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return control.ListReply{}, ctx.Err()
	}
	reply, runners, err := s.searchPage(ctx, q)
	<-s.turn
	s.markInterrupted(ctx, reply.Sessions, runners)
	return reply, err
}

// searchPage is listIndex for the sessions that have the text.
func (s *searcher) searchPage(ctx context.Context, q control.ListRequest) (control.ListReply, map[int]string, error) {
	reply, runners := control.ListReply{Archive: s.id}, map[int]string{}
	began, room, phrase := time.Now(), s.j.InlineLimit(), content.NewPhrase(q.Filter.Grep)
	var last control.Cursor
	for e := range s.entriesAfter(q.After) {
		size := e.listedBytes() + 6*phrase.MaxPlaceBytes()
		if last.ID != "" && (size > room || time.Since(began) > searchPageTime) {
			reply.Next = last
			break
		}
		last = e.cursor()
		if e.Lost || !e.matches(&q.Filter, began.UnixMilli()) {
			continue
		}
		place, err := phrase.Find(s.eventsOf(ctx, e))
		if err != nil {
			return control.ListReply{}, nil, fmt.Errorf("search session %s: %w", e.ID, err)
		}
		if place == nil {
			continue
		}
		if token := e.runner(); token != "" {
			runners[len(reply.Sessions)] = token
		}
		summary := e.listed(began.UnixMilli())
		summary.Match = (*control.Match)(place)
		reply.Sessions, room = append(reply.Sessions, summary), room-size
		if len(reply.Sessions) == q.Filter.Limit {
			break
		}
	}
	return reply, runners, nil
}

// entriesAfter yields the entries that follow a cursor, without holding the lock meanwhile.
func (r *recorder) entriesAfter(after control.Cursor) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for more := true; more; more = after.ID != "" {
			var batch []*entry
			batch, after = r.page(after, searchBatch)
			for _, e := range batch {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// eventsOf yields a session's events, and none if its file has been deleted or moved away.
// A damaged line must not keep every older session from being searched.
func (s *searcher) eventsOf(ctx context.Context, e *entry) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		file, err := os.Open(s.files.path(e.ID))
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				yield(events.Event{}, err)
			}
			return
		}
		defer file.Close()
		for event, err := range events.ReadFile(io.MultiReader(io.LimitReader(file, e.Size), bytes.NewReader(s.heldLine(e)))) {
			if _, damaged := errors.AsType[*events.LineError](err); damaged {
				s.warning.Do(func() { s.j.Logger().Warn("a search passed over a damaged line", "file", file.Name(), "error", err) })
				continue
			}
			if err == nil && time.Since(s.restedAt) > searchWork {
				err = backoff.Sleep(ctx, searchRest)
				s.restedAt = time.Now()
			}
			if !yield(event, err) {
				return
			}
		}
	}
}
