package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// abortTime is how long a delete waits for the outcome of a call that it has cancelled.
	abortTime = 6 * time.Second
	// overwriteTime bounds overwriting, for which the server writes a whole block of its store for each message.
	overwriteTime = 10 * time.Second
)

// DeleteReport says what a delete did, and where a copy of the session may remain.
type DeleteReport struct {
	// Cancelled is the id of the call that was under way, if any.
	Cancelled string `json:"cancelled,omitempty"`
	// Forks began from this session, or from such a fork. Each holds its own copy.
	Forks []string `json:"forks,omitempty"`
	// Unreached names the consumers of archives whose recorders are not running. Delete again once they are.
	Unreached []string `json:"unreached,omitempty"`
	// Overwritten says that the server also wrote over every message's bytes on its disk.
	// Otherwise some may stay there, unreadable through NATS, until it compacts its store.
	Overwritten bool `json:"overwritten"`
}

// Delete erases the session from the stream, the object store, every running archive
// and the replays on this server, and frees its id. A call under way is cancelled first.
// If it fails midway, calling it again finishes the job. Its errors include ErrNoSession.
func (s *Session) Delete(ctx context.Context) (report DeleteReport, err error) {
	j := s.client.j
	report.Overwritten = true
	inStream, err := s.seal(ctx, &report)
	if err == nil {
		err = s.eraseMessages(ctx, &report)
	}
	if err != nil {
		return report, fmt.Errorf("delete session %s: %w", s.id, err)
	}
	inArchive, err := s.eraseFiles(ctx, &report)
	if err == nil {
		report.Forks, err = s.descendants(ctx)
	}
	var replayed bool
	if err == nil {
		replayed, err = retention.PurgeReplayed(ctx, j, s.id)
		report.Overwritten = report.Overwritten && !replayed
	}
	switch {
	case err != nil:
		return report, fmt.Errorf("delete session %s: %w", s.id, err)
	case !inStream && !inArchive && !replayed:
		return report, fmt.Errorf("session %s: %w", s.id, ErrNoSession)
	}
	return report, j.RestoreLimit(ctx)
}

// seal ends the call under way and appends a tombstone, so that nothing is added to a log that is half erased.
func (s *Session) seal(ctx context.Context, report *DeleteReport) (exists bool, err error) {
	waiting, cancel := context.WithTimeout(ctx, abortTime)
	defer cancel()
	for {
		var running *Call
		// A prune has purged without overwriting.
		err := s.client.j.View(ctx, s.id, func(state *events.State) { report.Overwritten = !state.Pruned })
		if err == nil {
			_, err = s.client.j.Update(ctx, s.id, func(state *events.State) ([]events.Event, error) {
				if exists, running = state.Header != nil || state.Pruned, nil; !exists || state.Pruned {
					return nil, nil
				}
				if state.Call != nil && waiting.Err() == nil {
					record, _ := state.FindCall(state.Call.Request.CallID)
					running = &Call{session: s, record: record, patient: true}
					return nil, nil
				}
				return journal.Data(&events.Pruned{Length: state.Next}), nil
			})
		}
		if errors.Is(err, journal.ErrUnreadable) || errors.Is(err, journal.ErrFull) {
			return true, nil // nobody else can append to it either
		}
		if err != nil || running == nil {
			return exists, err
		}
		report.Cancelled = running.record.CallID
		if running.Cancel(waiting) == nil {
			_, err = running.outcome(waiting)
		} else {
			err = context.Canceled
		}
		if err != nil {
			cancel() // the tombstone fences its caller instead
		}
	}
}

// eraseMessages leaves the tombstone for last.
func (s *Session) eraseMessages(ctx context.Context, report *DeleteReport) error {
	j := s.client.j
	objects, err := retention.PurgeObjects(ctx, j, func(id string) bool { return id == s.id })
	if err != nil {
		return err
	}
	end, err := j.LastPosition(ctx)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(overwriteTime)
	tombstone, err := j.Last(ctx, s.id)
	if err != nil && !errors.Is(err, ErrNoSession) {
		return err
	}
	if tombstone.Type() != events.TypePruned {
		tombstone.Position = end + 1
	}
	for _, kind := range []events.Kind{events.KindInput, events.KindOutcome, events.KindRetry, events.KindChunk} {
		// A stream may forbid this and still allow the purge.
		done, _ := retention.Overwrite(ctx, j, j.Names().Subject(s.id, kind), tombstone.Position, deadline)
		report.Overwritten = report.Overwritten && done && objects == 0
	}
	if err := retention.Purge(ctx, j, j.Names().Stop(s.id), end+1); err != nil {
		return err
	}
	return retention.Purge(ctx, j, j.Names().Subject(s.id, events.KindAny), end+1)
}

func (s *Session) eraseFiles(ctx context.Context, report *DeleteReport) (found bool, err error) {
	readers, err := retention.Readers(ctx, s.client.j)
	for _, reader := range readers {
		if reader.Archive == "" {
			continue
		}
		had, failure := control.EraseSession.Ask(ctx, s.client.j, reader.Archive, s.id)
		if found = found || had; errors.Is(failure, ErrNotRunning) {
			report.Unreached = append(report.Unreached, reader.Name)
		} else {
			err = errors.Join(err, failure)
		}
	}
	return found, err
}

func (s *Session) descendants(ctx context.Context) ([]string, error) {
	family, seen := []string{s.id}, map[string]bool{s.id: true}
	for i := 0; i < len(family); i++ {
		for fork, err := range s.client.Sessions(ctx, SessionFilter{Parent: family[i]}) {
			if errors.Is(err, ErrNotRunning) {
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			if !seen[fork.ID] {
				family, seen[fork.ID] = append(family, fork.ID), true
			}
		}
	}
	return family[1:], nil
}
