package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
)

// cancelWait is how long a delete waits for the outcome of a call that it has cancelled.
const cancelWait = 6 * time.Second

// DeleteReport says what a delete did, and where a copy of the session may remain.
type DeleteReport struct {
	// Cancelled is the id of the call that was under way, if any.
	Cancelled string `json:"cancelled,omitempty"`
	// CancelledRun is the id of the agent's run that was under way or waiting, if any.
	CancelledRun string `json:"cancelledRun,omitempty"`
	// Forks began from this session, or from such a fork, or are a rerun's. Each holds its own copy.
	Forks []string `json:"forks,omitempty"`
	// SubAgents are the sessions of its sub-agents, of theirs and of its forks'. Each holds its task and what it did.
	SubAgents []string `json:"subAgents,omitempty"`
	// Unreached names the consumers of archives whose recorders are not running. Delete again once they are.
	Unreached []string `json:"unreached,omitempty"`
	// Overwritten says that MayRemain is empty.
	Overwritten bool `json:"overwritten"`
	// MayRemain says, for people, what may stay on the NATS server's disk because its API cannot reach it.
	MayRemain []string `json:"mayRemain,omitempty"`
}

// Delete erases a session from the server and from every running archive. progress counts erased messages.
func Delete(ctx context.Context, j *journal.Journal, id string, progress Progress) (DeleteReport, error) {
	d := &deleter{j: j, id: id, progress: progress, objects: new(objectList)}
	switch err := d.run(ctx); {
	case err != nil:
		return d.report, fmt.Errorf("delete session %s: %w", id, err)
	case d.erased == 0 && !d.hadFile:
		return d.report, fmt.Errorf("session %s: %w", id, journal.ErrNoSession)
	}
	d.report.Overwritten = len(d.report.MayRemain) == 0
	return d.report, nil
}

// deleter is one delete. No state outlives it: the next finds what is left to do.
type deleter struct {
	j        *journal.Journal
	id       string
	progress Progress
	objects  *objectList
	// idleSince, if set, spares a session that has work under way or a later event, with errInUse.
	idleSince time.Time
	// oneOfMany leaves out overwriting a purged session's tombstone, which holds nothing that its purged events did not.
	oneOfMany bool

	report  DeleteReport
	erased  int // messages
	hadFile bool
	fenced  bool // the log had a tombstone, or no event
}

var errInUse = errors.New("the session is in use")

func (d *deleter) run(ctx context.Context) (err error) {
	if err := d.eraseFromStream(ctx); err != nil {
		return err
	}
	listing := d.listDescendants(ctx) // while an archive still knows when the session began
	d.hadFile, d.report.Unreached, err = eraseFiles(ctx, d.j, []string{d.id})
	return cmp.Or(err, listing)
}

func (d *deleter) eraseFromStream(ctx context.Context) error {
	mayGo, err := d.makeWay(ctx)
	if err != nil {
		return err
	}
	resumed, err := d.appendTombstone(ctx, mayGo)
	if err != nil {
		return err
	}
	return d.eraseMessages(ctx, resumed)
}

// makeWay ends what is under way in the session, unless only an idle one is to go. It returns the condition for the tombstone.
func (d *deleter) makeWay(ctx context.Context) (mayGo func(*events.State) bool, err error) {
	if !d.idleSince.IsZero() {
		return d.stillIdle(ctx)
	}
	if err := d.cancelRun(ctx); err != nil {
		return nil, err
	}
	if err := unlessUnwritable(runner.Detach(ctx, d.j, d.id)); err != nil {
		return nil, err
	}
	return func(*events.State) bool { return true }, d.cancelCall(ctx)
}

// stillIdle goes by the stream, since the archive that listed the session may be behind.
func (d *deleter) stillIdle(ctx context.Context) (func(*events.State) bool, error) {
	var last events.Event
	record, err := d.j.Last(ctx, d.id, 0)
	if err == nil {
		last, err = d.j.Decode(ctx, record)
	}
	if errors.Is(err, journal.ErrNoSession) {
		return func(*events.State) bool { return false }, nil // a log that is there now is a new one
	}
	return func(s *events.State) bool {
		return !last.Time.After(d.idleSince) && s.Next == last.NextSeq() && s.Call == nil && !s.Run.UnderWay()
	}, unlessUnwritable(err)
}

// cancelRun ends an agent's run that is under way or waiting, with its sub-agents.
func (d *deleter) cancelRun(ctx context.Context) error {
	run, err := runner.Find(ctx, d.j, d.id, "")
	if errors.Is(err, runner.ErrNoRun) {
		return nil
	}
	if err == nil {
		d.report.CancelledRun = run.Started.RunID
		err = runner.Cancel(ctx, d.j, d.id, run.Started.RunID)
	}
	return unlessUnwritable(err)
}

// cancelCall gives the call under way an outcome, for those who wait for it. If none comes, the tombstone fences its caller.
func (d *deleter) cancelCall(ctx context.Context) error {
	delays := backoff.Exponential{First: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for start := time.Now(); time.Since(start) < cancelWait; {
		var running string
		err := d.j.View(ctx, d.id, func(state *events.State) {
			if state.Call != nil && !state.Pruned {
				running = state.Call.Request.CallID
			}
		})
		if err == nil && running != "" && running != d.report.Cancelled {
			d.report.Cancelled = running
			err = control.Cancel(ctx, d.j, d.id, running)
		}
		if err != nil || running == "" {
			return unlessUnwritable(err)
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// appendTombstone keeps anything from being added to a log that is half erased. It reports whether the log already had one.
func (d *deleter) appendTombstone(ctx context.Context, mayGo func(*events.State) bool) (had bool, err error) {
	_, err = d.j.Update(ctx, d.id, func(state *events.State) ([]events.Event, error) {
		had = state.Pruned
		if had || state.Header == nil {
			return nil, nil
		}
		if !mayGo(state) {
			return nil, errInUse
		}
		return journal.Data(&events.Pruned{Length: state.Next}), nil
	})
	d.fenced = err == nil
	return had, unlessUnwritable(err)
}

// unlessUnwritable lets a delete go on with a log to which nobody else can append either.
func unlessUnwritable(err error) error {
	if errors.Is(err, journal.ErrUnreadable) || errors.Is(err, journal.ErrFull) {
		return nil
	}
	return err
}

// eraseFiles reports whether any archive had one of the sessions, and names those whose recorders are not running.
func eraseFiles(ctx context.Context, j *journal.Journal, ids []string) (had bool, unreached []string, err error) {
	archives, err := control.Archives(ctx, j)
	for _, archive := range archives {
		hadHere, failure := control.EraseSessions.Ask(ctx, j, archive, ids)
		had = had || hadHere
		if errors.Is(failure, control.ErrNotRunning) {
			unreached = append(unreached, j.Names().Recorder(archive))
		} else {
			err = errors.Join(err, failure)
		}
	}
	return had, unreached, err
}

// listDescendants reports the session's forks, reruns and sub-agents, and theirs.
func (d *deleter) listDescendants(ctx context.Context) error {
	f, err := control.ListFamily(ctx, d.j, d.id)
	if errors.Is(err, control.ErrNotRunning) {
		return nil
	}
	for _, id := range slices.Backward(Selection{}.within(f, []string{d.id}).copies) {
		if f.ByID[id].ParentToolCall != "" {
			d.report.SubAgents = append(d.report.SubAgents, id)
		} else {
			d.report.Forks = append(d.report.Forks, id)
		}
	}
	return err
}
