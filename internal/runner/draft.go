package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// draft collects the events of one write. Each is applied to a copy of the
// state at once, so the next is decided from it, and none can break a rule of the log.
type draft struct {
	*events.State
	events []events.Event
	trace  string
	err    error
}

func newDraft(s *events.State) *draft {
	d := &draft{State: s.Draft()}
	if s.Run != nil {
		d.trace = s.Run.Trace
	}
	return d
}

func (d *draft) add(data ...events.Data) {
	for _, one := range data {
		e := events.Event{Seq: d.Next, Trace: d.trace, Data: one}
		if e.Type() != events.TypeRequest {
			d.err = errors.Join(d.err, d.Apply(e))
		}
		d.events = append(d.events, e)
	}
}

// wake resumes the run if it waits.
func (d *draft) wake() {
	if d.Run.Waiting != nil {
		d.add(&events.RunResumed{RunRef: d.Run.Ref()})
	}
}

// errNothingToWrite is an error so that journal.Update checks that its cached state is up to date.
var errNothingToWrite = errors.New("nothing to write")

// decided returns what a journal.Decide does.
func (d *draft) decided() ([]events.Event, error) {
	if d.err == nil && len(d.events) == 0 {
		return nil, errNothingToWrite
	}
	return d.events, d.err
}

// gone returns an error if a session that had a run is no longer in the stream.
func gone(s *events.State, session string) error {
	switch {
	case s.Pruned:
		return fmt.Errorf("session %s: %w", session, journal.ErrPruned)
	case s.Header == nil:
		return fmt.Errorf("session %s: %w", session, journal.ErrNoSession)
	default:
		return nil
	}
}

func isGone(err error) bool {
	return errors.Is(err, journal.ErrPruned) || errors.Is(err, journal.ErrNoSession) || errors.Is(err, ErrNoRun)
}

// write appends what fill adds to a draft of the session's state, if anything.
func write(ctx context.Context, j *journal.Journal, session string, fill func(*events.State, *draft) error) ([]events.Event, error) {
	stored, err := j.Update(ctx, session, func(s *events.State) ([]events.Event, error) {
		d := newDraft(s)
		if err := fill(s, d); err != nil {
			return nil, err
		}
		return d.decided()
	})
	if errors.Is(err, errNothingToWrite) {
		return nil, nil
	}
	return stored, err
}
