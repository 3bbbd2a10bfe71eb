package runner

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Start asks for a run. If the session has one with that id, it is joined, or resumed after a failure.
type Start struct {
	// Header names the session. Its labels and its parent apply if the session is new.
	Header events.Header
	// Run lacks only its digest, and its id if none was chosen.
	Run       events.RunStarted
	Messages  []llm.Message
	Reconcile func(history []llm.Message) (keep int, messages []llm.Message)
	Trace     string
	NoWait    bool
	// Admit, if set, returns why Run should store no new run now.
	Admit func(context.Context) error
	// CallDigest is the digest that the run's first request would have as a call on its own. See adopt.
	CallDigest string

	named bool // its id was chosen, so somebody can ask for it again
}

// complete gives the run its id and digest. The digest leaves out all that a deploy may change.
func (st *Start) complete() error {
	st.named = st.Run.RunID != ""
	if !st.named {
		st.Run.RunID = events.NewID()
	}
	err := errors.Join(events.ValidateID("run", st.Run.RunID), st.Header.Labels.Validate(), st.Run.Labels.Validate())
	if err != nil {
		return input.Invalid(err)
	}
	digest := sha256.New()
	fmt.Fprintln(digest, st.Run.Agent, st.Run.Served)
	err = json.NewEncoder(digest).Encode(st.Messages)
	st.Run.Digest, st.Run.Deadline = hex.EncodeToString(digest.Sum(nil)[:16]), st.Run.Deadline.UTC()
	return input.Invalid(err)
}

// answeredError says that a run's id is that of a call whose turn is over.
type answeredError struct{ last events.CallRecord }

func (e answeredError) Error() string { return "the turn ended with call " + e.last.CallID }

// begin adds the events that start or resume the run, and none if it only has to be joined.
func (st *Start) begin(s *events.State, d *draft, now time.Time) error {
	if s.Pruned {
		return fmt.Errorf("session %s: %w: fork it to carry on", st.Header.ID, journal.ErrPruned)
	}
	if run := s.FindRun(st.Run.RunID); run != nil {
		if run.Started.Digest != st.Run.Digest {
			return input.Invalid(fmt.Errorf("run %s: %w", st.Run.RunID, ErrIDReused))
		}
		if run == s.Run && run.Resumable() {
			d.add(&events.RunResumed{RunRef: run.Ref(), Deadline: st.Run.Deadline})
		}
		return nil
	}
	if s.Call != nil || s.Run.UnderWay() {
		return ErrBusy
	}
	sub := events.Submission{Messages: st.Messages}
	if st.Reconcile != nil {
		sub.Keep = new(int)
		*sub.Keep, sub.Messages = st.Reconcile(s.History())
	}
	if err := st.adopt(s, &sub); err != nil {
		return err
	}
	data, err := s.SubmitRun(sub, &st.Run)
	if err != nil {
		return input.Invalid(err)
	}
	d.trace = st.Trace
	if s.Header == nil {
		header := st.Header
		header.Version, header.CreatedAt = events.FormatVersion, now.UnixMilli()
		d.add(&header)
		d.events[0].Time, d.events[0].Trace = now, ""
	}
	d.add(data...)
	return nil
}

// adopt handles an id that is a call's, and no run's: a format 1 log has only a run's calls.
// The run takes over that call's turn, so that neither its prompt nor its tools come twice.
func (st *Start) adopt(s *events.State, sub *events.Submission) error {
	call, used := s.FindCall(st.Run.RunID)
	if !used {
		return nil
	}
	if call.Digest == "" || call.Digest != st.CallDigest {
		return input.Invalid(fmt.Errorf("run %s: %w", st.Run.RunID, ErrIDReused))
	}
	turn := s.TurnOf(call)
	if !turn.Unfinished {
		return answeredError{turn.LastCall}
	}
	if !turn.PromptDropped {
		*sub = events.Submission{}
	}
	return nil
}

// Queue stores a run for the agent's workers, and returns its id.
func Queue(ctx context.Context, j *journal.Journal, st Start) (string, error) {
	st.Run.Served = true
	if err := st.complete(); err != nil {
		return "", err
	}
	for {
		_, err := write(ctx, j, st.Header.ID, func(s *events.State, d *draft) error { return st.begin(s, d, time.Now()) })
		if !errors.Is(err, ErrBusy) {
			return st.Run.RunID, err
		}
		if err := AwaitIdle(ctx, j, st.Header.ID, !st.NoWait, st.Run.Deadline); err != nil {
			return "", err
		}
	}
}

// AwaitIdle returns once a session has no call or run under way, or at once with ErrBusy unless wait is set.
// It ends a run that was a process's own if that process is gone, since nobody else would.
func AwaitIdle(ctx context.Context, j *journal.Journal, session string, wait bool, deadline time.Time) error {
	if !deadline.IsZero() {
		var cancel func()
		ctx, cancel = context.WithDeadlineCause(ctx, deadline,
			llm.Failf(llm.CodeDeadline, "the deadline passed while the session was still busy, so nothing was stored"))
		defer cancel()
	}
	w := newWatcher(j)
	defer w.close()
	for dead := ""; ; {
		if err := w.watch(session); err != nil {
			return err
		}
		var (
			busy     bool
			owner    string
			children []events.RunLink
		)
		_, err := write(ctx, j, session, func(s *events.State, d *draft) error {
			busy, owner, children = s.Call != nil || s.Run.UnderWay(), "", nil
			if s.Call != nil || !busy || s.Run.Started.Served || s.Run.Started.Root != nil {
				return nil
			}
			owner = s.Run.Owner
			if owner == dead {
				busy, children = false, childrenOf(s)
				d.add(s.Run.End(llm.Failf(llm.CodeAborted, "the run's process is gone, and new input arrived"), false))
			}
			return nil
		})
		switch {
		case err != nil:
			return err
		case !busy:
			return cancelChildren(ctx, j, children)
		case owner != "" && !control.RunnerAlive(ctx, j, owner):
			dead = owner
		case !wait:
			return ErrBusy
		default:
			if err := w.wait(ctx); err != nil {
				return err
			}
		}
	}
}
