package model

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/assembler"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/retrier"
)

// world is one session on a simulated bus. A process decides on any earlier
// state of the log, and its append arrives any time later: once, twice or never.
type world struct {
	random *rand.Rand
	routes caller.Routes
	// unconditional takes the condition off appends, to show that the checks depend on it.
	unconditional bool

	log []events.Event
	// states has the fold of each prefix of the log that a reader can have seen.
	states   []*events.State
	inFlight []write
	callers  []*stream // each has had its llm/attempt confirmed

	submitted int
	cancelled map[string]bool
	// sent has what the provider got, for each attempt.
	sent map[events.AttemptRef][]llm.Request
}

type write struct {
	after  *events.State
	data   []events.Data
	stored func() // runs if its process hears that it was
}

// stream is a caller that is reading a provider's reply.
type stream struct {
	owner  string
	chunks []llm.Chunk
	busy   bool // an append of its own is in flight
}

func newWorld(random *rand.Rand) *world {
	w := &world{random: random, cancelled: map[string]bool{}, sent: map[events.AttemptRef][]llm.Request{}}
	policy := func(names ...string) retry.Policy {
		p, _ := retry.Preset(pick(random, names...))
		p.MaxRetries = min(p.MaxRetries, 1+random.IntN(3))
		return p
	}
	w.routes = caller.Routes{Default: "main", ByName: map[string]caller.Route{
		"main":   {Model: "m", Policy: policy("normal", "grok-build", "claude-code"), Fallback: pick(random, nil, []string{"backup"}, []string{"backup", "last"})},
		"backup": {Model: "b", Policy: policy("normal", "grok-build")},
		"last":   {Model: "l", Policy: policy("always")},
	}}
	w.states = []*events.State{{}}
	w.deliver(write{after: w.head(), data: []events.Data{&events.Header{Version: events.FormatVersion, ID: "s", CreatedAt: 1}}}, true)
	w.states = w.states[1:]
	return w
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (w *world) head() *events.State { return w.states[len(w.states)-1] }

// view returns the state that a process has, which is often behind.
func (w *world) view() *events.State {
	return w.states[max(0, len(w.states)-1-pick(w.random, 0, 0, 0, 0, 1, 1, 2, w.random.IntN(len(w.states))))]
}

// deliver is the server: it stores a write if the log has not grown since it was decided.
func (w *world) deliver(wr write, heard bool) {
	if wr.after != w.head() && !w.unconditional {
		return
	}
	seq := w.head().Next
	for _, d := range wr.data {
		e := events.Event{Session: "s", Seq: seq, Time: time.UnixMilli(1 + seq), Position: uint64(len(w.log) + 1), Data: d}
		if d.EventType() == events.TypeHeader {
			e.Seq = events.NoSeq
		}
		w.log, seq = append(w.log, e), e.NextSeq()
	}
	// A fresh fold shares nothing with the states that processes still hold.
	var folded events.State
	for _, e := range w.log {
		if err := folded.Apply(e); errors.Is(err, events.ErrOutOfOrder) {
			panic(err)
		}
	}
	w.states = append(w.states, &folded)
	if heard && wr.stored != nil {
		wr.stored()
	}
}

func (w *world) propose(s *events.State, data []events.Data, stored func()) {
	if len(data) > 0 {
		w.inFlight = append(w.inFlight, write{s, data, stored})
	}
}

// step lets one process, or the network, do one thing.
func (w *world) step() {
	s := w.view()
	switch n := w.random.IntN(100); {
	case n < 35:
		w.network()
	case n < 45:
		w.submit(s)
	case n < 57:
		w.begin(s)
	case n < 77:
		w.relay(s)
	case n < 95:
		w.decide(s)
	case n < 97: // any caller may take another for dead, rightly or not
		w.propose(s, caller.Abandon(s), nil)
	case n == 97 && len(w.callers) > 0:
		w.callers = slices.Delete(w.callers, len(w.callers)-1, len(w.callers))
	case n == 98 && s.Call != nil && w.random.IntN(3) == 0:
		w.cancelled[s.Call.Request.CallID] = true
	}
}

func (w *world) network() {
	if len(w.inFlight) == 0 {
		return
	}
	i := len(w.inFlight) - 1 - pick(w.random, 0, 0, w.random.IntN(len(w.inFlight)))
	wr := w.inFlight[i]
	fate := w.random.IntN(10)
	if fate != 0 { // else it will arrive again
		w.inFlight = slices.Delete(w.inFlight, i, i+1)
	}
	if fate != 1 { // else it is lost
		w.deliver(wr, fate != 2) // with 2, its process dies before the answer
	}
}

func (w *world) submit(s *events.State) {
	var messages []llm.Message
	if history := s.History(); len(history) > 0 && w.random.IntN(4) > 0 {
		for _, call := range history[len(history)-1].ToolCalls() {
			messages = append(messages, llm.ToolResult(call.ID, llm.Text("seen")))
		}
	}
	if len(messages) == 0 {
		messages = append(messages, llm.User(llm.Text("hi"), llm.Image("image/png", []byte{1})))
	}
	// A client that heard nothing sends the same id again.
	w.submitted += w.random.IntN(2)
	request := events.Request{CallRef: events.CallRef{CallID: fmt.Sprint("c", w.submitted)}, Route: pick(w.random, "", "", "main", "nowhere"), System: pick(w.random, "", "Be brief.")}
	if data, err := s.Submit(events.Submission{Request: request, Messages: messages}); err == nil {
		w.propose(s, data, nil)
	}
}

func (w *world) begin(s *events.State) {
	if s.Phase() != events.Queued {
		return
	}
	plan := w.routes.Plan(s)
	plan.Attempt.Owner = fmt.Sprint(w.random.Uint64())
	w.propose(s, []events.Data{&plan.Attempt}, func() {
		c := &stream{owner: plan.Attempt.Owner}
		if w.callers = append(w.callers, c); plan.Route.Unusable != nil {
			c.chunks = []llm.Chunk{llm.FailedChunk(plan.Route.Unusable)}
			return
		}
		w.sent[plan.Attempt.AttemptRef] = append(w.sent[plan.Attempt.AttemptRef], plan.Request)
		c.chunks = w.reply(plan.Attempt.Owner)
	})
}

// reply marks its text with the attempt's owner, so that any text in a history can be traced.
func (w *world) reply(owner string) []llm.Chunk {
	end := func(kind llm.FinishKind) llm.Chunk {
		return llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: kind}}
	}
	text := llm.Chunk{Type: llm.ChunkTextDelta, Text: owner}
	call := llm.Chunk{Type: llm.ChunkToolCallDelta, Index: 1, ID: "t" + owner, Name: "look", ArgumentsDelta: "{}"}
	usage := llm.Chunk{Type: llm.ChunkUsage, Usage: &llm.Usage{OutputTokens: 1}}
	failure := llm.FailedChunk(&llm.Failure{Code: pick(w.random, llm.ProviderCodes()...), ProviderRetryAfterMs: pick[int64](w.random, 0, 0, 1000, 90_000)})
	return pick(w.random,
		[]llm.Chunk{text, usage, end(llm.FinishStop)},
		[]llm.Chunk{text, call, usage, end(llm.FinishToolCalls)},
		[]llm.Chunk{call, end(llm.FinishMaxTokens)},
		[]llm.Chunk{usage, end(llm.FinishStop)},
		[]llm.Chunk{text, end("unheard-of")},
		[]llm.Chunk{text, call, failure},
		[]llm.Chunk{failure},
		[]llm.Chunk{llm.FailedChunk(&llm.Failure{Code: llm.CodeInvalidRequest, Status: 413})},
	)
}

// relay stores the next run of the caller that owns the attempt, if that one is alive.
func (w *world) relay(s *events.State) {
	if s.Phase() != events.Streaming {
		return
	}
	for _, c := range w.callers {
		if c.owner != s.Call.Attempt.Owner || c.busy || len(c.chunks) == 0 {
			continue
		}
		if w.cancelled[s.Call.Request.CallID] {
			c.chunks = []llm.Chunk{llm.FailedChunk(&aborted)}
		}
		n := 1 + w.random.IntN(len(c.chunks))
		c.busy = s == w.head() // one that is behind loses, catches up and tries again
		w.propose(s, []events.Data{s.Call.NewRun(c.chunks[:n]...)}, func() { c.chunks, c.busy = c.chunks[min(n, len(c.chunks)):], false })
	}
}

var aborted = llm.Failure{Code: llm.CodeAborted, Message: "cancelled"}

// decide gives a state to the assembler and to each part of the retrier, whatever woke them.
func (w *world) decide(s *events.State) {
	w.propose(s, assembler.Decide(s), nil)
	w.propose(s, retrier.Decide(s, w.random.Float64()), nil)
	w.propose(s, retrier.Resume(s), nil)
	if s.Call != nil && w.cancelled[s.Call.Request.CallID] {
		w.propose(s, retrier.Stop(s, aborted), nil)
	}
}

// settle ends the faults: fresh processes take over, and every write arrives.
func (w *world) settle() {
	w.inFlight = append(w.inFlight, write{w.head(), caller.Abandon(w.head()), nil})
	for range 500 {
		for len(w.inFlight) > 0 {
			wr := w.inFlight[len(w.inFlight)-1]
			if w.inFlight = w.inFlight[:len(w.inFlight)-1]; len(wr.data) > 0 {
				w.deliver(wr, true)
			}
		}
		s := w.head()
		if s.Call == nil {
			return
		}
		w.begin(s)
		w.relay(s)
		w.decide(s)
	}
}
