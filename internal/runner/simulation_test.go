package runner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// simulation is one run with no I/O: a log, a model, people, and runners that may be killed or paused between any two moves.
type simulation struct {
	rand  *rand.Rand
	now   time.Time
	state events.State
	log   []events.Event

	runners []*simulatedRunner
	born    int
	stopped bool // a cancel is stored beside the log

	effects  map[string]int    // by key, how often a tool's function began
	returned map[string]bool   // the keys whose tool's own result is in the log
	approved map[string]string // by key, the arguments that a person approved
	doubtful map[string]bool   // the names and arguments of unsafe calls whose outcome is unknown
	problems []string
}

type simulatedRunner struct {
	facts
	agent    *Agent
	launched []events.OpenToolCall // their tool/call is stored, and their function has yet to begin
	working  []events.OpenToolCall
}

const simulatedSteps = 6

func newSimulation(seed uint64) *simulation {
	sim := &simulation{
		rand: rand.New(rand.NewPCG(seed, 0)), now: time.UnixMilli(1_800_000_000_000),
		effects: map[string]int{}, returned: map[string]bool{}, approved: map[string]string{}, doubtful: map[string]bool{},
	}
	sim.submit()
	sim.spawn()
	return sim
}

func (sim *simulation) require(ok bool, format string, args ...any) {
	if !ok {
		sim.problems = append(sim.problems, fmt.Sprintf(format, args...))
	}
}

// submit starts the run, or resumes it after a failure.
func (sim *simulation) submit() {
	start := Start{
		Header: events.Header{ID: "s"}, Run: events.RunStarted{RunRef: events.RunRef{RunID: "r", Agent: "desk"}, Served: true},
		Messages: []llm.Message{llm.User(llm.Text("go"))},
	}
	d := newDraft(&sim.state)
	sim.require(start.complete() == nil && start.begin(&sim.state, d, sim.now) == nil, "the run cannot start")
	sim.store(d)
}

// spawn adds a runner, from a deploy that may differ from the last.
func (sim *simulation) spawn() {
	agent := &Agent{Parallel: sim.rand.IntN(2) == 0, MaxSteps: simulatedSteps + 1, Tools: map[string]*Tool{
		"refund": {},
		"lookup": {Idempotent: true},
		"close":  {Approval: true, ApprovalTimeout: time.Duration(sim.rand.IntN(2)) * time.Minute},
		"sync":   {Approval: true, Idempotent: true},
	}}
	agent.Request.System = fmt.Sprint("deploy ", sim.rand.IntN(3))
	if sim.rand.IntN(8) == 0 {
		delete(agent.Tools, []string{"refund", "lookup", "close"}[sim.rand.IntN(3)])
	}
	sim.born++
	sim.runners = append(sim.runners, &simulatedRunner{agent: agent, facts: facts{runID: "r", owner: fmt.Sprint("o", sim.born), running: map[string]bool{}}})
}

// kill loses all that the runners held in memory.
func (sim *simulation) kill() {
	sim.runners = nil
	sim.spawn()
}

// pause has a new runner take the owner for dead, while that carries on.
func (sim *simulation) pause() {
	sim.spawn()
	sim.runners[len(sim.runners)-1].dead = sim.state.Run.Owner
}

func (sim *simulation) store(d *draft) {
	sim.require(d.err == nil, "a decision breaks a rule: %v", d.err)
	for _, e := range d.events {
		sim.append(e.Data)
	}
}

func (sim *simulation) append(data ...events.Data) {
	for _, d := range data {
		e := events.Event{Session: "s", Seq: sim.state.Next, Time: sim.now, Data: d}
		switch d := d.(type) {
		case *events.Header:
			e.Seq = events.NoSeq
		case *events.ToolCall:
			sim.auditStart(d)
		case *events.ToolResult:
			sim.auditResult(d)
		}
		err := sim.state.Apply(e)
		sim.require(err == nil, "%s: %v", e.Type(), err)
		sim.log = append(sim.log, e)
	}
}

func (sim *simulation) open(id string) events.OpenToolCall {
	return sim.state.ToolCalls[slices.IndexFunc(sim.state.ToolCalls, func(c events.OpenToolCall) bool { return c.ToolCallID == id })]
}

func isUnsafe(tool string) bool { return tool == "refund" || tool == "close" }

func (sim *simulation) auditStart(d *events.ToolCall) {
	c := sim.open(d.ToolCallID)
	sim.require(!sim.stopped, "%s starts after the cancel", c.Name)
	sim.require(!sim.returned[d.Key], "%s starts after it finished", c.Name)
	if c.Name == "close" || c.Name == "sync" || sim.doubtful[c.Name+c.Arguments] {
		sim.require(sim.approved[d.Key] == c.Arguments, "%s(%s) starts unapproved", c.Name, c.Arguments)
	}
}

// auditResult checks that the model is told only what is so.
func (sim *simulation) auditResult(d *events.ToolResult) {
	c := sim.open(d.Message.Source.CallID)
	switch d.Outcome {
	case events.ToolNotRun:
		sim.require(c.Started == nil, "%s is said not to have run, and was started", c.Name)
	case events.ToolUnknown:
		sim.require(c.Started != nil, "%s is said to have an unknown outcome, and never started", c.Name)
		sim.doubtful[c.Name+c.Arguments] = isUnsafe(c.Name)
	default:
		sim.require(sim.effects[c.Key] > 0, "%s has a result, and never ran", c.Name)
		sim.returned[c.Key] = true
		if sim.approved[c.Key] != "" {
			delete(sim.doubtful, c.Name+c.Arguments)
		}
	}
}

// move lets one party take one step.
func (sim *simulation) move() {
	sim.now = sim.now.Add(time.Duration(sim.rand.IntN(10)) * time.Second)
	r := sim.runners[sim.rand.IntN(len(sim.runners))]
	switch n := sim.rand.IntN(4); {
	case sim.state.Call != nil && n == 0:
		sim.reply()
	case len(r.launched) > 0 && n == 1:
		c := r.launched[0]
		r.launched, r.working = r.launched[1:], append(r.working, c)
		sim.effects[c.Key]++
		sim.require(sim.effects[c.Key] == 1 || !isUnsafe(c.Name), "%s runs twice", c.Name)
	case len(r.working) > 0 && n == 2:
		i := sim.rand.IntN(len(r.working))
		c := r.working[i]
		r.working = slices.Delete(r.working, i, i+1)
		delete(r.running, c.Key)
		r.reports = append(r.reports, reportOf(c.ToolRef, "ok", []error{nil, nil, nil, ErrBusy, ErrSuspend, ErrOutcomeUnknown}[sim.rand.IntN(6)]))
	case sim.state.Call == nil && n == 0:
		sim.answer()
	default:
		sim.decide(r)
	}
}

// decide stands for the shell too. A decision from a stale state loses its append, so only those from the latest count.
func (sim *simulation) decide(r *simulatedRunner) {
	r.now = sim.now
	d := newDraft(&sim.state)
	p, err := r.agent.decide(&sim.state, d, &r.facts)
	sim.require(err == nil, "decide: %v", err)
	sim.store(d)
	r.reports, r.launched = nil, append(r.launched, p.start...)
	for _, c := range p.start {
		r.running[c.Key] = true
	}
	switch p.then {
	case checkStops:
		r.checked, r.cancelled = p.run.LastCall, sim.stopped
	case checkOwner:
		if !slices.ContainsFunc(sim.runners, func(other *simulatedRunner) bool { return other.owner == p.run.Owner }) {
			r.dead = p.run.Owner
		}
	}
}

// answer is a person, or another system, seeing to one call that waits.
func (sim *simulation) answer() {
	pending := slices.DeleteFunc(pendingIn(&sim.state, sim.now), func(p Pending) bool { return p.running })
	if len(pending) == 0 {
		return
	}
	call := pending[sim.rand.IntN(len(pending))]
	if call.For == events.WaitResult {
		sim.append(sim.state.NewResult(llm.ToolResult(call.ID, llm.Text("from outside")), ""))
	} else {
		approved := sim.rand.IntN(3) > 0
		if approved {
			sim.approved[call.Key] = call.Arguments
		}
		sim.append(&events.ApprovalDecided{RunRef: sim.state.Run.Ref(), ToolRef: call.ref(), Arguments: call.Arguments, Approved: approved})
	}
	if sim.state.Run.Waiting != nil {
		sim.append(&events.RunResumed{RunRef: sim.state.Run.Ref()})
	}
}

// cancel is what Cancel does before it returns.
func (sim *simulation) cancel() {
	sim.stopped = true
	if sim.state.Call == nil && sim.state.Run.UnderWay() {
		sim.append(sim.state.Run.End(cancelledFailure(), true))
	}
}

// reply ends the model call: with a failure, a pause, an answer, or tool calls that may repeat arguments and ids.
func (sim *simulation) reply() {
	call := sim.state.Call
	if sim.rand.IntN(8) == 0 {
		sim.append(&events.Failed{AttemptRef: call.LastAttempt(), Failure: *llm.Failf(llm.CodeServer, "down"), Reason: retry.Stopped})
		return
	}
	finish, chunks := llm.FinishStop, []llm.Chunk{{Type: llm.ChunkTextDelta, Text: "so"}}
	if sim.state.Run.Steps < simulatedSteps {
		finish = llm.FinishPaused
		for i := range sim.rand.IntN(5) {
			finish, chunks = llm.FinishToolCalls, append(chunks, llm.Chunk{
				Type: llm.ChunkToolCallDelta, Index: i + 1, ID: fmt.Sprint("call", sim.rand.IntN(6)),
				Name: []string{"refund", "refund", "lookup", "close", "sync"}[sim.rand.IntN(5)], ArgumentsDelta: fmt.Sprintf(`{"n":%d}`, sim.rand.IntN(2)),
			})
		}
	}
	attempt := events.AttemptRef{CallRef: call.Request.CallRef, Attempt: 1}
	sim.append(&events.Attempt{AttemptRef: attempt})
	sim.append(call.NewRun(append(chunks, llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: finish}})...))
	reply := call.Reply()
	sim.append(&events.Message{
		AttemptEnd: events.AttemptEnd{AttemptRef: attempt}, Finish: *reply.Finish, SourceEventSeqs: call.ChunkSeqs(),
		Message: llm.Message{Role: llm.RoleAssistant, Content: reply.Content},
	})
}

// play moves until the run has ended for good, calls fault before each move, and returns how many there were.
func (sim *simulation) play(fault func(move int)) (moves int) {
	const patience = 20_000
	for ; len(sim.problems) == 0; moves++ {
		fault(moves)
		if run := sim.state.Run; run.Resumable() && !sim.stopped {
			sim.submit()
		} else if run.Ended != nil {
			break
		}
		sim.move()
		sim.require(moves < patience, "the run does not end")
	}
	run := sim.state.Run
	sim.require(sim.stopped || run.Answered() && run.Steps == simulatedSteps+1, "the run ended after %d steps with %+v", run.Steps, run.Ended)
	report := events.Verify(func(yield func(events.Event, error) bool) {
		for _, e := range sim.log {
			if !yield(e, nil) {
				return
			}
		}
	})
	sim.require(report.Err() == nil, "verify: %v", report.Err())
	return moves
}
