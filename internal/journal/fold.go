package journal

import (
	"context"
	"errors"

	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
)

// View calls look with the session's state as the stream's leader has it now.
// The state is valid only during the call, and must not be changed.
func (j *Journal) View(ctx context.Context, id string, look func(*events.State)) error {
	s, err := j.cache.acquire(ctx, id)
	if err != nil {
		return err
	}
	defer j.cache.release(s)
	if err := j.refresh(ctx, s); err != nil {
		return err
	}
	look(&s.state)
	return nil
}

// Observe folds a record of a whole write into the cached state, if that takes no
// lock wait and no read. It reports whether the session's state is known up to the record.
func (j *Journal) Observe(r *Record) bool {
	s := j.cache.pin(r.Session(), r.Previous() == 0)
	if s == nil {
		return false
	}
	select {
	case s.lock <- struct{}{}:
		defer j.cache.release(s)
	default:
		defer j.cache.unpin(s)
		return s.appending.Load() // a writer keeps the state up to date itself
	}
	if r.Position <= s.position {
		return true
	}
	request := r.link(headerRequest)
	follows := r.Previous() == s.position || request != 0 && s.state.Call != nil && s.state.Call.Position == request
	return follows && !r.NeedsFetch() && j.fold(context.Background(), s, r) == nil
}

// refresh brings a session up to date with the stream's leader.
func (j *Journal) refresh(ctx context.Context, s *session) error {
	tip, last, err := j.tip(ctx, s.id, s.position)
	if err != nil {
		return err
	}
	if last < s.position || last == 0 {
		s.reset() // it was deleted
	}
	err = j.foldUpTo(ctx, s, tip)
	if errors.Is(err, events.ErrOutOfOrder) && s.position == tip.Previous() {
		j.SetAside(tip, err) // no writer of llmbus's numbered it, and the next one links past it
	} else if err != nil {
		return err
	}
	s.last, s.loaded = last, true
	return nil
}

// foldUpTo folds in r and whatever is missing before it. It skips the chunks of calls that have ended.
func (j *Journal) foldUpTo(ctx context.Context, s *session, r Record) error {
	// A session in use is not evicted, so only a few large ones are loaded at a time.
	// Their size is known only afterwards.
	reserved, before := memory.Reservation{Limiter: j.largeFolds}, s.size
	defer reserved.Release()
	for record, err := range j.walk(ctx, r, s.position, true) {
		if err == nil && !reserved.Held() && (record.NeedsFetch() || s.size-before > natsconn.StockMaxPayload) {
			ctx = WithoutReservation(ctx)
			err = reserved.Reserve(ctx, memory.Huge)
		}
		if err == nil {
			err = j.fold(ctx, s, &record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) fold(ctx context.Context, s *session, r *Record) error {
	e, err := j.Peek(ctx, r)
	if errors.Is(err, ErrForeign) {
		return errors.Join(ErrUnreadable, err) // an event links to it
	} else if err != nil {
		return err
	}
	if r.Previous() == 0 {
		s.reset()
	}
	if err := s.apply(e, r.decoded.size, r.Previous() != s.position); errors.Is(err, events.ErrBreach) {
		j.SetAside(*r, err)
	} else if err != nil {
		return r.errorf(ErrUnreadable, "%w", err)
	}
	return nil
}

// apply folds in e. skipped says that the events between its call's request and e were not read.
func (s *session) apply(e events.Event, size int, skipped bool) error {
	var err error
	if skipped {
		err = s.state.SkipTo(e)
	} else {
		err = s.state.Apply(e)
	}
	if errors.Is(err, events.ErrOutOfOrder) {
		return err
	}
	s.position, s.last, s.loaded = e.Position, max(s.last, e.Position), true
	if kind := e.Type().Kind(); kind != events.KindChunk && kind != events.KindRetry {
		s.size += size
	}
	return err
}

func (s *session) reset() { s.state, s.position, s.size = events.State{}, 0, 0 }
