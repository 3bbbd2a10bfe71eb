package bus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// ErrNoRun says that the session has no run with that id, or none under way.
var ErrNoRun = runner.ErrNoRun

// Run is an agent's run that has been stored: the steps from one prompt to one answer. It is safe for concurrent use.
type Run struct {
	session *Session
	id      string
}

// Start stores a run for the workers of the agent with that name, and returns without waiting
// for it. It queues until one is up. The request's Deadline covers the whole run, and its Route,
// Model, System and Options stand in for the agent's. The same ID joins the run, or resumes it after a failure.
func (s *Session) Start(ctx context.Context, agent string, req Request) (*Run, error) {
	sub, err := req.submission()
	if len(req.Tools) > 0 {
		err = errors.New("a run for workers has its agent's tools, and its request can give none")
	}
	if err = errors.Join(err, validateAgentName(agent), llm.Request{SystemBlocks: req.SystemBlocks, Options: req.Options}.CheckStorable()); err != nil {
		return nil, invalid(err)
	}
	start := s.runStart(ctx, agent, req)
	start.Run.Route, start.Run.Model, start.Run.System, start.Run.Options = req.Route, req.Model, sub.Request.System, givenOptions(req.Options)
	start.Run.SystemBlocks = req.SystemBlocks
	id, err := runner.Queue(ctx, s.client.j, start)
	if err != nil {
		return nil, withContextError(ctx, refusal(err))
	}
	return &Run{s, id}, nil
}

func (s *Session) runStart(ctx context.Context, agent string, req Request) runner.Start {
	return runner.Start{
		Header:   events.Header{ID: s.id, Labels: s.labels},
		Run:      events.RunStarted{RunRef: events.RunRef{RunID: req.ID, Agent: agent}, Labels: req.Labels, Deadline: req.Deadline},
		Messages: req.Messages, Reconcile: req.Reconcile, Trace: traceparent(ctx, req.Traceparent), NoWait: req.NoWait,
	}
}

func givenOptions(options llm.Options) *llm.Options {
	if reflect.ValueOf(options).IsZero() {
		return nil
	}
	return &options
}

// CurrentRun returns the run under way, which may be waiting, or ErrNoRun.
func (s *Session) CurrentRun(ctx context.Context) (*Run, error) { return s.JoinRun(ctx, "") }

// JoinRun returns the run with that id, under way or ended, or ErrNoRun.
func (s *Session) JoinRun(ctx context.Context, id string) (*Run, error) {
	state, err := runner.Find(ctx, s.client.j, s.id, id)
	if err != nil {
		return nil, err
	}
	return &Run{s, state.Started.RunID}, nil
}

// ID returns the run's id.
func (r *Run) ID() string { return r.id }

// Session returns the run's session.
func (r *Run) Session() *Session { return r.session }

// Cancel ends the run and its sub-agents for good, as ABORTED, with or without a worker. Once it
// returns, no further tool starts, and the contexts of those that are running end.
func (r *Run) Cancel(ctx context.Context) error {
	return runner.Cancel(ctx, r.session.client.j, r.session.id, r.id)
}

// Events yields the run's events but its chunks, live, from its start or from where it was
// resumed after a failure. It ends with run/ended or an error. Leaving the loop does not cancel the run.
func (r *Run) Events(ctx context.Context) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		state, err := runner.Find(ctx, r.session.client.j, r.session.id, r.id)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		runner.Follow(ctx, r.session.client.j, r.session.id, state)(yield)
	}
}

// Wait returns what [Agent.Run] would, once the run has ended. If ctx ends first, the run carries on.
func (r *Run) Wait(ctx context.Context) (Outcome, error) {
	state, err := runner.Find(ctx, r.session.client.j, r.session.id, r.id)
	ended := state.Ended
	if err == nil && ended == nil {
		var last events.Event
		for last, err = range runner.Follow(journal.WithoutReservation(ctx), r.session.client.j, r.session.id, state) {
			continue
		}
		ended, _ = last.Data.(*events.RunEnded)
	}
	if err != nil {
		return Outcome{}, withContextError(ctx, err)
	}
	return r.session.outcomeOfRun(ctx, ended)
}

// outcomeOfRun returns the outcome of a run's last call or, if the run failed after that, its own failure.
func (s *Session) outcomeOfRun(ctx context.Context, ended *events.RunEnded) (Outcome, error) {
	outcome := Outcome{Session: s.id}
	if ended.CallID != "" {
		call, err := s.Join(ctx, ended.CallID)
		if err == nil {
			outcome, err = call.outcome(ctx)
		}
		if err != nil {
			return Outcome{}, fmt.Errorf("read the outcome of run %s: %w", ended.RunID, err)
		}
	}
	if ended.Cost != nil {
		outcome.Bill = ended.Cost.Cost().Bill() // a copy
	}
	switch {
	case ended.Failure == nil:
	case ended.Failure.Code == events.CodeTooManySteps:
		return outcome, ErrTooManySteps
	default:
		outcome.Message, outcome.Finish, outcome.Usage, outcome.Response = nil, nil, nil, nil
		outcome.Failure = new(*ended.Failure)
	}
	return outcome, outcome.Err()
}
