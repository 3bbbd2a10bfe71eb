package explain

import (
	"iter"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/content"
	"github.com/llmbus/llmbus/internal/harness"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Log explains a whole log, llmbus's or DeepSeek Harness's.
// A call under way counts until now() or, if now is nil, until its last event.
func Log(log iter.Seq2[events.Event, error], now func() time.Time) (Analysis, error) {
	var a Analyzer
	for e, err := range harness.Convert(log) {
		if err != nil {
			return Analysis{}, err
		}
		a.Add(e)
	}
	if now == nil {
		return a.Analysis(time.Time{}), nil
	}
	return a.Analysis(now()), nil
}

// Analyzer explains a log of llmbus as it grows. It skips an event that does not
// fit the phase of its call, as events.State does. The zero value is ready to use.
type Analyzer struct {
	// Quote, if set, says how many bytes of each block of text to keep for the
	// call at an index. Without it, or for 0, an analysis holds no message content.
	Quote func(call int) (bytes int)

	header    events.Header
	clock     clock
	inherited int
	done      []Call
	open      *openCall
	between   between
	inRun     bool // a run is under way
	asked     askedTools
}

// between is what has happened since the last outcome.
type between struct {
	since     int64
	toolCalls []string // the names of the tools that the last reply called
	// Errors are kept apart: one may be only the note that llmbus adds for a tool call that never ran.
	results, errors bool
	input           []Excerpt
	run             *toolTimer // nil unless a run was under way in this time
}

// Add takes the log's next event: the header, what a fork inherited, then the session's own.
func (a *Analyzer) Add(e events.Event) {
	if h, ok := e.Data.(*events.Header); ok {
		a.header = *h
		a.header.Seed = nil
		return
	}
	if a.Quote != nil {
		a.asked = a.asked.after(e)
	}
	if e.Seq < a.header.SeedLength {
		if e.Type().Kind() == events.KindOutcome {
			a.inherited++
		}
		return
	}
	switch d := e.Data.(type) {
	case *events.UserMessage:
		a.quote(e, false)
	case *events.HistoryReplace, *events.HistoryAmend:
		a.quote(e, true)
	case *events.ToolResult:
		failed := slices.ContainsFunc(d.Message.Content, func(b llm.Block) bool { return b.IsError })
		a.between.results, a.between.errors = a.between.results || !failed, a.between.errors || failed
		a.quote(e, false)
		if d.RunID != "" {
			a.timeRun(e)
		}
	case *events.RunStarted, *events.RunResumed, *events.RunEnded, *events.ToolCall, *events.ToolSuspended, *events.ApprovalRequested, *events.ApprovalDecided:
		a.timeRun(e)
	case *events.Request:
		a.quote(e, false)
		a.begin(e, d)
	default:
		if a.open == nil {
			return
		}
		a.open.take(e)
		if a.open.State != Running {
			a.end()
		}
	}
}

// timeRun takes an event of a run, which counts only between calls and in a log with times.
func (a *Analyzer) timeRun(e events.Event) {
	if a.open != nil || e.Time.UnixMilli() <= 0 {
		return
	}
	if !a.clock.started {
		a.clock.tick(e.Time)
		a.between.since = a.clock.now
	}
	if !a.clock.timed {
		return
	}
	if a.between.run == nil {
		a.between.run = newToolTimer(a.between.since, false)
	}
	a.between.run.take(e, &a.clock, a.quoter())
	a.inRun = a.between.run.underWay
}

func (a *Analyzer) begin(e events.Event, request *events.Request) {
	if a.open != nil {
		a.open.fail(llm.Failf(llm.CodeAborted, "the log gives the call no outcome"), "")
		a.end()
	}
	a.clock.unpin()
	a.clock.tick(e.Time)
	call := Call{
		Turn: request.Turn, Step: request.Step, CallID: request.CallID, Seq: e.Seq, State: Running,
		StartedAt: a.clock.now, Traceparent: e.Trace, Labels: request.Labels, Input: a.between.input,
	}
	if a.between.run != nil {
		call.Before = a.between.run.report(a.clock.now, a.between.toolCalls)
	} else if len(a.done) > 0 {
		call.Before = &Gap{Kind: Idle, DurationMs: a.clock.since(a.between.since)}
		if sameTurn := a.done[len(a.done)-1].Turn == request.Turn; a.between.results || sameTurn && a.between.errors {
			call.Before.Kind, call.Before.Tools = Tools, a.between.toolCalls
		}
	}
	a.open = newOpenCall(call, request, &a.clock, a.limit())
}

func (a *Analyzer) end() {
	a.between = between{since: a.clock.now, toolCalls: a.open.toolCalls}
	if a.inRun {
		a.between.run = newToolTimer(a.clock.now, true)
	}
	a.done, a.open = append(a.done, a.open.report(a.clock)), nil
	a.clock.unpin()
}

// limit is how much to quote of the call under way or, between calls, of the next.
func (a *Analyzer) limit() int {
	if a.Quote == nil {
		return 0
	}
	return a.Quote(len(a.done))
}

func (a *Analyzer) quoter() quoter { return quoter{limit: a.limit(), asked: a.asked} }

// quote adds an event's messages to the next call's input.
func (a *Analyzer) quote(e events.Event, earlier bool) {
	q := a.quoter()
	q.earlier = earlier
	for _, m := range content.Messages(e) {
		a.between.input = q.append(a.between.input, m.Role, m.Content)
	}
}

// Analysis returns what the events so far amount to, and may be called between
// any two. A call or run under way counts until now or, if that is zero, until its last event.
func (a *Analyzer) Analysis(now time.Time) Analysis {
	out := Analysis{
		Session: a.header.ID, Labels: a.header.Labels, ParentSession: a.header.ParentSession, InheritedCalls: a.inherited,
		ParentToolCall: a.header.ParentToolCall, Timed: a.clock.timed || !a.clock.started, Calls: append(make([]Call, 0, len(a.done)+1), a.done...),
	}
	present := a.clock
	if a.open != nil || a.inRun {
		present.tick(now)
	}
	if a.open != nil {
		out.Calls = append(out.Calls, a.open.report(present))
	} else if a.between.run != nil {
		out.After = a.between.run.report(present.now, a.between.toolCalls)
	}
	out.total()
	if a.open == nil && a.inRun {
		out.Summary += "; still under way"
	}
	return out
}

func (a *Analysis) total() {
	a.Parts = map[Kind]Ms{}
	for i := range a.Calls {
		for kind, ms := range a.Calls[i].Parts {
			a.Parts[kind] += ms
		}
	}
	gaps := a.gaps()
	for _, gap := range gaps {
		for kind, ms := range gap.Parts {
			a.Parts[kind] += ms
		}
		if gap.Parts == nil && a.Timed {
			a.Parts[gap.Kind] += gap.DurationMs
		}
	}
	a.IdleMs, a.Tools = a.Parts[Idle], timeByTool(gaps)
	delete(a.Parts, Idle)
	for _, ms := range a.Parts {
		a.TotalMs += ms
	}
	if !a.Timed {
		a.TotalMs, a.IdleMs = Unknown, Unknown
	}
	a.summarize(a.Calls)
}
