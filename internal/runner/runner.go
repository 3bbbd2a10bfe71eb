package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// closingTime is how long a runner whose context has ended has for each write, and for its cancelled call's outcome.
const closingTime = 3 * time.Second

// errOwned says that another runner has the run, and is alive.
var errOwned = errors.New("another runner has the run")

// runner drives one run, for as long as this process has it.
type runner struct {
	facts
	j         *journal.Journal
	agent     *Agent
	session   string
	labels    events.Labels // the session's
	rootAbove string        // the RootSession of its sub-agents
	client    string        // that owns the session
	start     *Start        // until the run is known to be stored
	// drain ends when the run is to be handed on. Running tools are not told.
	drain context.Context
	// yields says that the runner gives up, rather than waits, if another has the run.
	yields bool
	// anonymous says that nobody can ask for the run again, so an interruption is final.
	anonymous bool

	watcher   *watcher
	tools     *toolGroup
	stopsRead uint64 // the position up to which the session's stop requests have been read
	outcome   *plan  // set once the run has been seen to end
	fault     error  // what to return once the running tools have reported
}

func newRunner(j *journal.Journal, agent *Agent, session, runID string, drain context.Context) *runner {
	return &runner{
		j: j, agent: agent, session: session, drain: drain, watcher: newWatcher(j),
		facts: facts{runID: runID, owner: events.NewID(), running: map[string]bool{}, ready: map[string]bool{}},
	}
}

// Run starts, joins or resumes a run in this process, and returns its end.
// If ctx ends first, so do its model call and the contexts of its tools.
func Run(ctx context.Context, j *journal.Journal, agent *Agent, start Start) (*events.RunEnded, error) {
	if err := cmp.Or(context.Cause(ctx), start.complete()); err != nil {
		return nil, err
	}
	r := newRunner(j, agent, start.Header.ID, start.Run.RunID, context.Background())
	r.start, r.stays, r.anonymous = &start, true, !start.named
	run, err := r.drive(ctx)
	if answered, ok := errors.AsType[answeredError](err); ok {
		return &events.RunEnded{CallID: answered.last.CallID}, nil
	}
	if ctx.Err() != nil && (run.Ended == nil || run.Ended.Failure != nil) {
		return nil, context.Cause(ctx)
	}
	if run.Ended == nil && err == nil {
		return nil, r.failure // another runner has the run now
	}
	return run.Ended, err
}

// drive takes the run as far as this runner can, and returns its state then: ended, waiting or, if it is handed on, neither.
// It returns only after every tool that it started has, or has timed out.
func (r *runner) drive(ctx context.Context) (events.RunState, error) {
	resign, err := control.AnswerAsRunner(r.j, r.owner)
	if err != nil {
		return events.RunState{}, err
	}
	defer resign()
	defer r.j.Hold(r.session)()
	defer r.watcher.close()
	r.tools = newToolGroup(ctx)
	defer r.tools.cancel(nil)
	retries := backoff.Exponential{First: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		r.observe(ctx)
		p, err := r.commit(ctx)
		if err == nil {
			err = r.act(ctx, p)
		}
		switch {
		case errors.Is(err, ErrBusy) && r.start != nil:
			err = AwaitIdle(ctx, r.j, r.session, !r.start.NoWait, r.start.Run.Deadline)
		case r.refuses(err):
			continue
		}
		if err != nil {
			r.abandon(err)
			// A result is worth waiting for the bus, unless this process is stopping.
			if len(r.reports) > 0 && mayRecover(err) && ctx.Err() == nil && r.drain.Err() == nil {
				r.j.Logger().Warn("will try again to store a tool's result", "session", r.session, "error", err)
				_ = retries.Wait(ctx)
				continue
			}
			r.drop(r.reports)
			r.reports = nil
		}
		if r.outcome != nil {
			p = *r.outcome
		}
		over := r.fault != nil || p.then == ended || p.then == leave || p.then == awaitInput && !r.stays && len(r.ready) == 0
		switch {
		case !over || len(r.reports) > 0:
		case len(r.running) > 0:
			r.watcher.waitOr(nil, r.tools.reported, time.Time{}) // a cancel must still reach them
		case p.then == ended:
			return p.run, nil
		default:
			return p.run, r.fault
		}
	}
}

func mayRecover(err error) bool { return natsconn.IsTransient(err) || errors.Is(err, journal.ErrFull) }

// abandon makes the runner start nothing more, and return err once its tools have reported.
func (r *runner) abandon(err error) {
	r.fault, r.draining = cmp.Or(r.fault, err), true
	if isGone(err) {
		r.tools.cancel(err)
	}
}

// refuses turns a write that can never be stored as it is into the run's failure, and reports whether it did.
func (r *runner) refuses(err error) bool {
	switch {
	case r.start != nil || r.failure != nil:
	case errors.Is(err, journal.ErrFull):
		r.failure = llm.Failf(llm.CodeStorageFull, "%v", err)
		return true
	case errors.Is(err, journal.ErrTooLarge), errors.Is(err, journal.ErrNotJSON):
		r.failure = llm.Failf(llm.CodeInvalidRequest, "%v", err)
		return true
	}
	return false
}

// observe brings the facts up to date.
func (r *runner) observe(ctx context.Context) {
	if len(r.reports) == 0 {
		r.reports = r.tools.take()
	}
	for _, report := range r.reports {
		delete(r.running, report.call.Key)
		r.failure = cmp.Or(r.failure, report.failure)
		if report.err != nil {
			r.abandon(report.err)
		}
	}
	r.draining = r.draining || r.drain.Err() != nil
	r.callDeadline, _ = ctx.Deadline()
	if ctx.Err() != nil {
		r.failure, r.final = interruption(ctx), r.anonymous
	}
}

func interruption(ctx context.Context) *llm.Failure {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return llm.Failf(llm.CodeDeadline, "the deadline of the run's context passed")
	}
	return llm.Failf(llm.CodeAborted, "the run's context was cancelled")
}

// commit decides, stores the decision, and starts the tools whose calls it has stored.
func (r *runner) commit(ctx context.Context) (p plan, err error) {
	var refused error
	if r.start != nil && r.start.Admit != nil {
		refused = r.start.Admit(ctx)
	}
	if r.start != nil && ctx.Err() != nil {
		return p, context.Cause(ctx)
	}
	if err := r.watcher.watch(r.session); err != nil {
		return p, err
	}
	ctx, release := withGrace(ctx)
	defer release()
	var begins bool
	stored, err := write(ctx, r.j, r.session, func(s *events.State, d *draft) (err error) {
		r.now = time.Now()
		if r.start == nil {
			err = gone(s, r.session)
		} else {
			err = r.start.begin(s, d, r.now)
		}
		begins = len(d.events) > 0
		// A run that exists can be joined even when no new one could be made.
		if begins || errors.Is(err, ErrBusy) {
			err = cmp.Or(refused, err)
		}
		if err == nil {
			r.labels, r.client, r.rootAbove = d.Header.Labels, d.Header.Client, d.Header.RootAbove()
			p, err = r.agent.decide(s, d, &r.facts)
		}
		return err
	})
	if err != nil {
		return plan{}, err
	}
	if len(stored) > 0 {
		last := stored[len(stored)-1]
		r.watcher.known = last.Position
		if last.Type() == events.TypeRequest {
			p.call.Request = last.Position
		}
	}
	if begins {
		p.run.Position = stored[0].Position
	}
	r.drop(p.dropped)
	r.start, r.reports, r.stopsRead = nil, nil, max(r.stopsRead, p.run.Position)
	clear(r.ready)
	for _, c := range p.start {
		r.launch(p.run, c)
	}
	return p, nil
}

func (r *runner) drop(reports []report) {
	for _, report := range reports {
		if report.result != nil {
			r.j.Logger().Warn("a tool's result could not enter the log", "session", r.session, "tool", report.call.Name, "key", report.call.Key)
		}
	}
}

func (r *runner) launch(run events.RunState, c events.OpenToolCall) {
	tool := r.agent.Tools[c.Name]
	ctx := context.WithValue(r.tools.ctx, toolCallKey{}, ToolCall{Session: r.session, RunID: r.runID, ID: c.ToolCallID, Name: c.Name, Key: c.Key})
	ctx, span := r.agent.startSpan(ctx, run.Trace)
	work := func(ctx context.Context) report { return tool.invoke(ctx, r.j.Logger(), c) }
	if tool.Agent != nil {
		run.Trace = traceparentOf(ctx) // so the sub-agent's calls stand under its tool call
		child := r.newChild(tool.Agent, run, c)
		work = func(ctx context.Context) report { return child.serveParent(ctx, c.ToolRef) }
	}
	r.running[c.Key] = true
	go func() {
		reported := tool.withTimeout(ctx, c.ToolRef, work)
		endSpan(span, reported)
		r.tools.put(reported)
	}()
}

// withGrace returns a context that ends closingTime after ctx does, or after now if that has ended.
func withGrace(ctx context.Context) (context.Context, func()) {
	graced, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = backoff.Sleep(graced, closingTime)
		cancel(context.Cause(ctx))
	})
	return graced, func() {
		stop()
		cancel(nil)
	}
}
