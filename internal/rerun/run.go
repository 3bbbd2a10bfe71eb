package rerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// sourceEvent opens each of a rerun's sessions. Its data is the Source.
const sourceEvent = "rerun/source"

// fatal are the failures that every further call would meet too.
var fatal = []llm.Code{llm.CodeNoRoute, llm.CodeMissingCredential, llm.CodeAuth, llm.CodeQuota, llm.CodeStorageFull, llm.CodeBudgetExceeded}

// Options say how a plan is carried out.
type Options struct {
	// Parallel is the most calls at once.
	Parallel int
	// Serve, if set, starts a caller for one session, where no other runs.
	Serve func(ctx context.Context, session string) (stop func() error, err error)
	// Progress is called after each call, one at a time.
	Progress func(Progress)
}

// Progress counts the calls that this start has seen end.
type Progress struct {
	Done, Failed int
	Cost         money.Total
	// Failure is the first one.
	Failure *llm.Failure
}

// Run makes the plan's calls. When ctx ends or a failure is fatal, it starts
// no more, and waits for those under way, since they are paid for.
func (r Rerun) Run(ctx context.Context, plan Plan, o Options) (progress Progress, err error) {
	var mu sync.Mutex
	ended := func(outcome bus.Outcome) {
		mu.Lock()
		defer mu.Unlock()
		progress.Done, progress.Cost = progress.Done+1, progress.Cost.Add(outcome.Cost())
		if outcome.Failure != nil {
			progress.Failed, progress.Failure = progress.Failed+1, cmp.Or(progress.Failure, outcome.Failure)
		}
		o.Progress(progress)
	}
	group, starting := errgroup.WithContext(ctx)
	group.SetLimit(o.Parallel)
	for _, p := range plan.parts {
		group.Go(func() error { return r.runPart(starting, p, o, ended) })
	}
	err = group.Wait()
	return progress, err
}

func (r Rerun) runPart(starting context.Context, p *part, o Options, ended func(bus.Outcome)) (err error) {
	if starting.Err() != nil {
		return context.Cause(starting)
	}
	ctx := context.WithoutCancel(starting)
	recorded, err := r.requests(starting, p)
	if err != nil {
		return err
	}
	labels := events.Labels{control.RerunLabel: r.Name}
	if p.source.Session != "" {
		labels[control.RerunOfLabel] = p.source.Session
	}
	session, err := r.Client.Session(p.session, labels)
	if err == nil && !p.exists {
		err = session.Record(ctx, sourceEvent, p.source)
	}
	if err != nil {
		return err
	}
	if o.Serve != nil {
		stop, failed := o.Serve(ctx, p.session)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	for _, c := range p.calls {
		if starting.Err() != nil {
			return context.Cause(starting)
		}
		request := r.Change.request(recorded[c.number].Request, c.to)
		request.ID = c.id
		outcome, err := r.ask(ctx, session, request, slices.Concat(recorded[c.number].history, recorded[c.number].Messages))
		if outcome.Failure == nil && err != nil {
			return fmt.Errorf("call %d of %s: %w", c.number, p.source, err)
		}
		ended(outcome)
		if outcome.Failure != nil && slices.Contains(fatal, outcome.Failure.Code) {
			return outcome.Failure
		}
	}
	return nil
}

// recordedRequest is a request whose messages follow its history. Those of one log share their memory.
type recordedRequest struct {
	llm.Request
	history []llm.Message
}

func (r Rerun) requests(ctx context.Context, p *part) (map[int]*recordedRequest, error) {
	requests := map[int]*recordedRequest{}
	for _, c := range p.calls {
		requests[c.number] = nil
	}
	found := 0
	_, err := p.source.read(ctx, r.Client, nil, func(state *events.State, c *compare.Call) {
		if _, wanted := requests[c.Number]; wanted {
			requests[c.Number] = &recordedRequest{state.RequestParts(), state.History()}
			found++
		}
	})
	if err == nil && found < len(p.calls) {
		err = fmt.Errorf("%s has changed since the rerun began", p.source)
	}
	return requests, err
}

// ask makes a call whose messages are exactly these. It stores only those that the session's history
// lacks: as a rule, the recorded reply in the place of the session's own, and what followed it.
func (r Rerun) ask(ctx context.Context, session *bus.Session, request bus.Request, messages []llm.Message) (bus.Outcome, error) {
	var edit events.HistoryReplace
	err := r.Journal.View(ctx, session.ID(), func(state *events.State) {
		if state.Call == nil {
			edit = compaction(state.History(), messages)
		}
	})
	if err == nil && edit.End > edit.Start {
		// If that would part a tool call from its result, the messages are stored again instead.
		if err = session.Replace(ctx, edit.Start, edit.End, edit.Messages...); errors.Is(err, bus.ErrInvalid) {
			err = nil
		}
	}
	if err != nil {
		return bus.Outcome{}, err
	}
	call, err := session.SendOnTerms(ctx, request, control.Terms{Complete: func(state *events.State, sub *events.Submission) error {
		keep := commonPrefix(state.History(), messages)
		sub.Keep, sub.Messages = &keep, messages[keep:]
		return nil
	}})
	if err != nil {
		return bus.Outcome{}, err
	}
	return call.Wait(ctx)
}

// compaction finds where an agent has dropped or rewritten old messages and kept the later ones, which then need not be stored again.
// have ends with a reply that want lacks. The result replaces nothing if there is no such place.
func compaction(have, want []llm.Message) events.HistoryReplace {
	start := commonPrefix(have, want)
	last := len(have) - 2
	if last < start {
		return events.HistoryReplace{}
	}
	at := len(want) - 2 // the last is new input, which may say the same
	for at >= start && !sameMessage(have[last], want[at]) {
		at--
	}
	kept := 0
	for min(last, at)-kept >= start && sameMessage(have[last-kept], want[at-kept]) {
		kept++
	}
	if kept < 2 {
		return events.HistoryReplace{}
	}
	return events.HistoryReplace{Start: start, End: last - kept + 1, Messages: want[start : at-kept+1]}
}

func commonPrefix(a, b []llm.Message) (n int) {
	for n < min(len(a), len(b)) && sameMessage(a[n], b[n]) {
		n++
	}
	return n
}

// sameMessage compares what a provider is sent. Input gets a new id and source whenever it is stored.
func sameMessage(a, b llm.Message) bool {
	return a.Role == b.Role && a.Native == b.Native && reflect.DeepEqual(a.Content, b.Content) &&
		(a.Role != llm.RoleAssistant || reflect.DeepEqual(a.Source, b.Source))
}
