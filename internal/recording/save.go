package recording

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer/stable"
)

// ErrUnderWay says that a call has no outcome yet.
var ErrUnderWay = errors.New("still under way")

// Saved says what went into a recording.
type Saved struct {
	Bought, Kept, Dropped int // calls
	Failed                int // of the calls that were bought
	Redaction             []string
	Volatile              []Volatile
}

// String sums up the calls.
func (s Saved) String() string {
	text := english.Plural(s.Bought, "new call", "")
	if s.Failed > 0 {
		text += fmt.Sprintf(" (%d failed, and will fail again in replay)", s.Failed)
	}
	if s.Kept+s.Dropped > 0 {
		text += fmt.Sprintf(", %d kept, %d dropped", s.Kept, s.Dropped)
	}
	return text
}

// Sessions returns the ids of all sessions on a private bus, oldest first.
func Sessions(ctx context.Context, j *journal.Journal) (ids []string, err error) {
	for r, err := range j.Scan(ctx, j.Names().Subject("*", events.KindInput), time.Time{}) {
		if err != nil {
			return nil, err
		}
		if r.Type() == events.TypeHeader {
			ids = append(ids, r.Session())
		}
	}
	return ids, nil
}

// Save replaces the recording with the bus's sessions, so whatever this run did not ask is dropped.
// It is for a run that passed. It touches no file until all are written.
func (r *Recording) Save(ctx context.Context, j *journal.Journal) (saved Saved, err error) {
	ids, err := Sessions(ctx, j)
	if err != nil {
		return saved, err
	}
	var logs [][]events.Event
	for _, id := range ids {
		log, err := saved.take(sessionlog.Read(ctx, j, id), r.checkConfigured)
		if err != nil {
			return saved, err
		}
		logs = append(logs, log)
	}
	counts, err := r.counts.log(r.checkConfigured)
	switch {
	case err != nil:
		return saved, err
	case counts != nil:
		logs = append(logs, counts)
	case saved.Bought+saved.Kept == 0:
		return saved, errors.New("the run made no call")
	}
	unspent, err := r.Unspent(ctx, j)
	if err != nil {
		return saved, err
	}
	var redacted []iter.Seq2[events.Event, error]
	for _, log := range logs {
		redacted = append(redacted, r.Redactor.Log(each(log)))
	}
	if err := stable.Save(r.Path, redacted, stable.Options{Matching: r.Matching, KeepTimes: r.Matching.Speed > 0}); err != nil {
		return saved, err
	}
	for _, path := range append(r.exported, r.unsavedDir()) {
		err = errors.Join(err, os.RemoveAll(path))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	saved.Dropped, saved.Redaction, saved.Volatile = len(unspent), r.Redactor.Report(), slices.Clone(r.volatile.found)
	return saved, err
}

// take counts a log's calls, and returns it. It refuses one that could not be replayed.
func (s *Saved) take(log iter.Seq2[events.Event, error], check func(*llm.Failure) error) (taken []events.Event, err error) {
	var (
		state    events.State
		replayed bool
	)
	for e, err := range log {
		if err != nil {
			return nil, err
		}
		if attempt, ok := e.Data.(*events.Attempt); ok {
			replayed = attempt.Replayed
		}
		if err := state.Apply(e); err != nil && !errors.Is(err, events.ErrBreach) {
			return nil, err
		}
		if e.Kind() == events.KindOutcome && e.Seq >= state.Header.SeedLength {
			if err := check(s.count(e.Data, replayed)); err != nil {
				return nil, err
			}
		}
		replayed = replayed && state.Call != nil
		taken = append(taken, e)
	}
	if state.Call != nil {
		return nil, fmt.Errorf("a call of session %s was %w at the end: wait for its outcome", state.Header.ID, ErrUnderWay)
	}
	return taken, nil
}

// count returns the failure of a call that was bought, if any.
func (s *Saved) count(outcome events.Data, replayed bool) *llm.Failure {
	if replayed {
		s.Kept++
		return nil
	}
	s.Bought++
	if failed, ok := outcome.(*events.Failed); ok {
		s.Failed++
		return &failed.Failure
	}
	return nil
}

// checkConfigured keeps a fault of the key or the route out of a recording, where it would outlast its repair.
func (r *Recording) checkConfigured(f *llm.Failure) error {
	switch {
	case f == nil:
		return nil
	case f.Code == llm.CodeMissingCredential, f.Code == llm.CodeNoRoute:
		return fmt.Errorf("a request reached no provider: %w", f)
	case !r.Scripted && (f.Code == llm.CodeAuth || f.Code == llm.CodeQuota):
		return fmt.Errorf("the provider refused the key: %w", f)
	default:
		return nil
	}
}

func each(log []events.Event) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		for _, e := range log {
			if !yield(e, nil) {
				return
			}
		}
	}
}
