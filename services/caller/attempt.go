package caller

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// errOwned keeps the trigger of another caller's attempt, so that the loss of that caller is noticed.
	errOwned = worker.Later(topology.Lease / 2)
	// handOnDelay grows with each delivery, so that a call whose only caller has just died does not spin.
	handOnDelay = 5 * time.Millisecond
)

// job is an attempt that a trigger made due. It holds none of the call's content, so a job that waits costs little memory.
type job struct {
	callKey
	trigger         journal.Record
	deliveries      uint64
	requestPosition uint64
	requestedAt     time.Time
	deadline        time.Time
	gateway         string

	owner  string      // of the attempt, if that has begun
	route  string      // or else the route that it needs,
	size   int         // and the bytes of its request
	heldBy events.Hold // what it last had to wait for

	payers    payers
	claim     books.Claim // the latest
	claimedAt time.Time
	accounts  []books.Account // in which it may have a reservation
	usage     *llm.Usage
	ending    *ending // nil until the attempt's finish is known to be stored
}

// in reports whether the job's call is in a phase of the job's attempt.
func (j *job) in(s *events.State, phase events.Phase) bool {
	return s.Phase() == phase && s.Call.QueuedAt == j.trigger.Position
}

// handle sees to the attempt that its trigger made due, and holds the trigger until that has a finish and is settled.
func (c *caller) handle(ctx context.Context, t worker.Trigger) error {
	job, err := c.readJob(ctx, t)
	if job != nil && err == nil {
		err = c.do(ctx, job)
	}
	if err != nil {
		return err
	}
	return c.settle(t, job)
}

// do returns nil only once the job's attempt has a finish, or can no longer be made.
func (c *caller) do(ctx context.Context, job *job) error {
	if job.owner != "" && control.Alive(ctx, c.j, job.owner) {
		return errOwned // a trigger also comes again when nothing is wrong, as after a server's restart
	}
	if _, ours := c.Routes().ByName[job.route]; !ours && job.owner == "" && c.callers.OtherHas(job.route, job.session) {
		return worker.Later(min(time.Duration(job.deliveries)*handOnDelay, time.Second))
	}
	call, hangUp, err := c.stops.watch(ctx, c.attempting, job)
	if err != nil {
		return err
	}
	defer hangUp()
	defer c.orphans.watch(job)()

	for {
		err = c.try(ctx, call, hangUp, job)
		pause, waits := errors.AsType[wait](err)
		if !waits {
			break
		}
		if err = await(ctx, call, c.capacity.Load().gates[job.route].bound(pause)); err != nil {
			break
		}
	}
	if errors.Is(err, errStopped) {
		return cmp.Or(c.stops.restoreDeadline(ctx, job), err)
	}
	return err
}

// try admits a job and does it. Its errors include a wait.
func (c *caller) try(ctx, call context.Context, hangUp func(), job *job) error {
	release, err := c.admit(ctx, call, job)
	defer release()
	switch {
	case err != nil:
		return err
	case job.owner != "":
		return c.closeLostAttempt(ctx, job)
	default:
		return c.run(ctx, call, hangUp, job)
	}
}

// readJob returns nil if there is nothing to do. It sends a new call past a route that is cooling down.
func (c *caller) readJob(ctx context.Context, t worker.Trigger) (due *job, err error) {
	if t.Deliveries > 1 { // the cached state may be from the first delivery, and a caller is not told of outcomes
		if err := c.j.View(ctx, t.Session(), func(*events.State) {}); err != nil {
			return nil, err
		}
	}
	trigger := journal.Record{Subject: t.Subject, Position: t.Position, Header: t.Header, Body: t.Body} // without its decoded event
	_, err = t.Update(ctx, func(s *events.State) ([]events.Event, error) {
		due = &job{trigger: trigger, deliveries: t.Deliveries}
		switch {
		case due.in(s, events.Streaming):
			due.owner = s.Call.Attempt.Owner
		case due.in(s, events.Queued):
			plan := c.Routes().Plan(s)
			if left := c.cooldowns.left(plan.Route, plan.target()); left > 0 && s.Call.Attempt == nil && len(plan.Attempt.Fallback) > 0 {
				due = nil
				return journal.Data(plan.skipCooling(s, left)...), nil
			}
			due.route, due.size = plan.Attempt.Route, requestSize(plan.Request)
		default:
			due = nil
			return nil, nil
		}
		request := s.Call.Request
		due.callKey, due.deadline, due.gateway = callKey{t.Session(), request.CallID}, request.Deadline, request.Gateway
		due.requestPosition, due.requestedAt = s.Call.Position, time.UnixMilli(s.Call.Timing.RequestedAt)
		return nil, nil
	})
	return due, err
}

// admit waits until the job's route and the process's memory have room for it, and its
// gateway is known to be running. It gives up if the service or the call is stopped.
func (c *caller) admit(service, call context.Context, job *job) (release func(), err error) {
	leave, free := func() {}, func() {}
	err = await(service, call, func(ctx context.Context) error {
		err := cmp.Or(ctx.Err(), c.orphans.confirm(ctx, job)) // so that no slot is held for a gateway that was gone already
		if err == nil {
			leave, err = c.capacity.Load().gates[job.route].enter(ctx)
		}
		if err == nil {
			free, err = c.capacity.Load().memory.Acquire(ctx, job.route, job.size)
		}
		if err == nil {
			err = c.orphans.confirm(ctx, job)
		}
		return err
	})
	return func() {
		free()
		leave()
	}, err
}

// update is journal.Update for a call that is still in a phase of the job's attempt.
func (c *caller) update(ctx context.Context, job *job, phase events.Phase, decide func(*events.State) []events.Data) ([]events.Event, error) {
	var taken bool
	stored, err := c.j.UpdateAfter(ctx, job.trigger, false, func(s *events.State) ([]events.Event, error) {
		if phase == events.Streaming && job.in(s, events.Queued) {
			return nil, errOwned // the state was evicted, and an error has it read again
		}
		taken = phase == events.Queued && job.in(s, events.Streaming)
		if !job.in(s, phase) {
			return nil, nil
		}
		return journal.Data(decide(s)...), nil
	})
	if err == nil && taken {
		err = errOwned // the winner may have come by another consumer
	}
	return stored, err
}

// closeLostAttempt ends an attempt whose caller is gone.
func (c *caller) closeLostAttempt(ctx context.Context, job *job) error {
	if err := c.stops.restoreDeadline(ctx, job); err != nil {
		return err
	}
	_, err := c.update(ctx, job, events.Streaming, Abandon)
	return err
}

// run makes the attempt of a job that has been admitted.
func (c *caller) run(ctx, call context.Context, hangUp func(), job *job) error {
	defer c.j.Hold(job.session)()
	var plan *Plan
	_, err := c.update(ctx, job, events.Queued, func(s *events.State) []events.Data {
		routes := c.Routes()
		plan, job.payers = new(routes.Plan(s)), payersOf(routes.Budgets, s)
		return nil
	})
	switch {
	case err != nil || plan == nil:
		return err
	case plan.live != nil:
		return c.playBack(ctx, call, hangUp, job, *plan)
	default:
		return c.attempt(call, hangUp, job, *plan)
	}
}

// attempt stores the llm/attempt and then, if no other caller was first, makes it.
func (c *caller) attempt(call context.Context, hangUp func(), job *job, plan Plan) error {
	if cutoff := c.quotas.Current(c.storing).Cutoff(); cutoff != nil {
		plan.Route.Unusable = cutoff
	}
	if err := c.checkHold(job, &plan); err != nil {
		return err
	}
	plan.prepare()
	if err := c.reserve(call, job, &plan); err != nil {
		return err
	}
	plan.Attempt.HeldBy = job.heldBy
	var release func()
	plan.Attempt.Owner, release = c.owner.NewToken()
	defer release()
	attempt := plan.Attempt // a copy: caches keep the event, and a pointer into the plan would keep the whole request
	stored, err := c.update(c.storing, job, events.Queued, func(*events.State) []events.Data { return []events.Data{&attempt} })
	if len(stored) == 0 {
		return err
	}
	c.renewTurn(call, job, &plan)
	err = c.stream(call, hangUp, job, plan)
	if errors.Is(err, errFenced) {
		return nil
	}
	return err
}

// requestSize is roughly the bytes that a request takes in memory.
func requestSize(r llm.Request) int {
	size := len(r.System) + contentSize(r.SystemBlocks)
	for _, m := range r.Messages {
		size += contentSize(m.Content)
	}
	for _, tool := range r.Tools {
		size += len(tool.Description) + len(tool.Parameters) + len(tool.Native.JSON)
	}
	for _, extra := range r.Options.Extra {
		size += len(extra)
	}
	return size
}

func contentSize(blocks []llm.Block) (size int) {
	const blockOverhead = 256
	for i := range blocks {
		b := &blocks[i]
		size += blockOverhead + len(b.Text) + len(b.Data) + len(b.URL) + len(b.Arguments) + len(b.Native.JSON) + contentSize(b.Content)
	}
	return size
}
