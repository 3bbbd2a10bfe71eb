package bus

import (
	"context"
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// busyError carries the call that a writer has to wait for.
type busyError struct{ call events.CallRecord }

func (busyError) Error() string { return ErrBusy.Error() }
func (busyError) Unwrap() error { return ErrBusy }

// errNothingToWrite is an error so that Update checks its cached state, which may be of a session since deleted.
var errNothingToWrite = errors.New("nothing to write")

// whenBusy says whether and how a writer waits for the call under way.
type whenBusy struct {
	wait, queue bool
	deadline    time.Time
}

func (w whenBusy) await(ctx context.Context, s *Session, busy events.CallRecord) error {
	if !w.deadline.IsZero() {
		var cancel func()
		ctx, cancel = context.WithDeadlineCause(ctx, w.deadline,
			llm.Failf(llm.CodeDeadline, "the deadline passed while call %s was still under way, so this call was not made", busy.CallID))
		defer cancel()
	}
	_, err := (&Call{session: s, record: busy, queue: w.queue}).outcome(ctx)
	return err
}

// opening returns the header of the session, for when it is new.
func (s *Session) opening() events.Event {
	now := time.Now()
	return events.Event{Time: now, Data: &events.Header{Version: events.FormatVersion, ID: s.id, CreatedAt: now.UnixMilli(), Labels: s.labels}}
}

// write appends input between calls, after the header if the session is new.
// decide also sees a busy session, where only an empty answer or ErrIDReused counts.
func (s *Session) write(ctx context.Context, onBusy whenBusy, decide journal.Decide) ([]events.Event, error) {
	if err := s.labels.Validate(); err != nil {
		return nil, invalid(err)
	}
	for {
		stored, err := s.client.j.Update(ctx, s.id, func(state *events.State) ([]events.Event, error) {
			if err := s.usable(state); err != nil {
				return nil, err
			}
			input, err := decide(state)
			switch {
			case err == nil && len(input) == 0:
				return nil, errNothingToWrite
			case errors.Is(err, ErrIDReused):
				return nil, err
			case state.Call != nil:
				record, _ := state.FindCall(state.Call.Request.CallID)
				return nil, busyError{record}
			case err != nil || state.Header != nil || input[0].Type() == events.TypeHeader:
				return input, err
			}
			return append([]events.Event{s.opening()}, input...), nil
		})
		if errors.Is(err, errNothingToWrite) {
			return nil, nil
		}
		if errors.Is(err, events.ErrRunUnderWay) {
			if err := runner.AwaitIdle(ctx, s.client.j, s.id, onBusy.wait, onBusy.deadline); err != nil {
				return nil, err
			}
			continue
		}
		busy, isBusy := errors.AsType[busyError](err)
		if !isBusy || !onBusy.wait {
			return stored, refusal(err)
		}
		if err := onBusy.await(ctx, s, busy.call); err != nil {
			return nil, err
		}
	}
}
