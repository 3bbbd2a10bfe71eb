package runner

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// Find returns the state of a session's run: the one with that id or, if id is empty, the one under way.
func Find(ctx context.Context, j *journal.Journal, session, id string) (run events.RunState, err error) {
	var missing error
	err = j.View(ctx, session, func(s *events.State) {
		found := s.FindRun(id)
		if id == "" && s.Run.UnderWay() {
			found = s.Run
		}
		switch {
		case found != nil:
			run = *found
		case gone(s, session) != nil:
			missing = fmt.Errorf("%w (%w)", gone(s, session), ErrNoRun)
		default:
			missing = fmt.Errorf("session %s: %w", session, ErrNoRun)
		}
	})
	return run, errors.Join(err, missing)
}

// Follow yields a run's events, without its chunks, from its start or its resumption
// after a failure. It ends with the run's end, or with an error.
func Follow(ctx context.Context, j *journal.Journal, session string, run events.RunState) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		follower, err := j.Follow(session)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		defer follower.Close()
		follower.Seek(run.Position, false)
		record, err := j.Record(ctx, run.Position)
		for ; ; record, err = follower.Next(ctx) {
			if errors.Is(err, journal.ErrQuiet) || record.Type() == events.TypeChunk {
				continue
			}
			var e events.Event
			if err == nil {
				e, err = j.Decode(ctx, record)
			}
			switch {
			case errors.Is(err, journal.ErrForeign):
				continue
			case record.Type() == events.TypePruned, record.Type() == events.TypeHeader:
				e, err = events.Event{}, fmt.Errorf("session %s was deleted: %w", session, journal.ErrNoSession)
			}
			_, last := e.Data.(*events.RunEnded)
			if !yield(e, err) || err != nil || last {
				return
			}
		}
	}
}
