package explain

import (
	"maps"
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Gap is the time between two calls, or that of a run before its first call or after its last.
type Gap struct {
	Kind       Kind     `json:"kind"` // Tools if any were called; otherwise Worker or Idle, whichever is longer
	DurationMs Ms       `json:"durationMs"`
	Tools      []string `json:"tools,omitempty"` // the names of those that the model called

	// The rest is set in an agent's run, whose log has the start and the end of each tool.

	Parts     map[Kind]Ms `json:"parts,omitempty"` // they add up to DurationMs
	Summary   string      `json:"summary,omitempty"`
	StartedAt int64       `json:"startedAt,omitempty"` // Unix milliseconds
	ToolCalls []ToolCall  `json:"toolCalls,omitempty"`
}

// ToolCall is a tool call of a run that was started, or put to a person.
type ToolCall struct {
	Name  string `json:"name"`
	Key   string `json:"key"`
	Child string `json:"child,omitempty"` // a sub-agent's session
	// Segments are of the kinds Tools, Approval and Outside. They count from the gap's start, and may leave time between them.
	Segments []Segment `json:"segments"`
	// Input has the model's call, and Output the result once there is one. See Analyzer.Quote.
	Input  []Excerpt `json:"input,omitempty"`
	Output []Excerpt `json:"output,omitempty"`
}

// toolTimer times what a run does between two calls.
type toolTimer struct {
	startedAt int64
	at        int64 // how far parts has been counted
	parts     map[Kind]Ms
	calls     []ToolCall
	underWay  bool // the run is

	open   map[string]*openToolCall // by the model's id
	phases map[Kind]int             // how many open calls are in each
}

type openToolCall struct {
	index int
	phase Kind // that of its last segment, while that goes on
	held  Kind // the wait that it was in when its run failed
}

func newToolTimer(at int64, underWay bool) *toolTimer {
	return &toolTimer{startedAt: at, at: at, underWay: underWay, parts: map[Kind]Ms{}, open: map[string]*openToolCall{}, phases: map[Kind]int{}}
}

// kind says what time goes on now. A run waits for a person only while none of its tools is running.
func (t *toolTimer) kind() Kind {
	if !t.underWay {
		return Idle
	}
	for _, kind := range []Kind{Tools, Approval, Outside} {
		if t.phases[kind] > 0 {
			return kind
		}
	}
	return Worker
}

// take times an event of a run.
func (t *toolTimer) take(e events.Event, clock *clock, q quoter) {
	// A tool's start and result come from one process, whose clock alone times it.
	if t.phases[Tools] == 0 {
		clock.pin(e.Time)
	} else {
		clock.tick(e.Time)
	}
	t.parts[t.kind()] += Ms(clock.now - t.at)
	t.at = clock.now
	switch d := e.Data.(type) {
	case *events.RunStarted:
		t.underWay = true
		clear(t.open)
	case *events.RunResumed:
		t.resume()
	case *events.RunEnded:
		t.end()
	case *events.ToolCall:
		c := t.find(d.ToolRef, q)
		t.calls[c.index].Child = d.Child
		t.leave(c, interruptedIf(c.phase == Tools))
		t.enter(c, Tools)
	case *events.ApprovalRequested:
		t.wait(t.find(d.ToolRef, q), Approval)
	case *events.ToolSuspended:
		t.wait(t.find(d.ToolRef, q), kindOfWait(d.For))
	case *events.ApprovalDecided:
		if c := t.open[d.ToolCallID]; c != nil && c.phase == Approval {
			t.leave(c, decisionNote(d))
		}
	case *events.ToolResult:
		t.answer(d, q)
	}
	if t.phases[Tools] == 0 {
		clock.unpin()
	}
}

func (t *toolTimer) find(ref events.ToolRef, q quoter) *openToolCall {
	if t.open[ref.ToolCallID] == nil {
		t.open[ref.ToolCallID] = &openToolCall{index: len(t.calls)}
		call := llm.Block{Type: llm.BlockToolCall, ID: ref.ToolCallID, Name: ref.Name, Arguments: q.asked[ref.ToolCallID].Arguments}
		t.calls = append(t.calls, ToolCall{Name: ref.Name, Key: ref.Key, Input: q.append(nil, llm.RoleAssistant, []llm.Block{call})})
	}
	return t.open[ref.ToolCallID]
}

func (t *toolTimer) enter(c *openToolCall, phase Kind) {
	call := &t.calls[c.index]
	call.Segments = append(call.Segments, Segment{Kind: phase, StartMs: Ms(t.at - t.startedAt), Label: phaseLabels[phase]})
	c.phase, c.held = phase, ""
	t.phases[phase]++
}

// leave ends the call's last segment, if that goes on.
func (t *toolTimer) leave(c *openToolCall, note string) {
	if c.phase != "" {
		t.calls[c.index].endSegment(Ms(t.at-t.startedAt), note)
		t.phases[c.phase]--
		c.phase = ""
	}
}

func (c *ToolCall) endSegment(at Ms, note string) {
	last := &c.Segments[len(c.Segments)-1]
	last.DurationMs, last.Note = at-last.StartMs, note
}

func (t *toolTimer) wait(c *openToolCall, phase Kind) {
	t.leave(c, "")
	t.enter(c, phase)
}

func (t *toolTimer) answer(d *events.ToolResult, q quoter) {
	for _, b := range d.Message.Content {
		if c := t.open[b.ToolCallID]; c != nil {
			t.leave(c, resultNote(b, d.Outcome))
			t.calls[c.index].Output = q.append(nil, d.Message.Role, []llm.Block{b})
			delete(t.open, b.ToolCallID)
		}
	}
}

func (t *toolTimer) end() {
	t.underWay = false
	for _, c := range t.open {
		if c.phase != Tools {
			c.held = c.phase
		}
		t.leave(c, "the run ended")
	}
}

func (t *toolTimer) resume() {
	t.underWay = true
	for _, c := range t.open {
		if c.held != "" {
			t.enter(c, c.held)
		}
	}
}

// report returns the gap as it stands at the given time. It changes nothing.
func (t *toolTimer) report(now int64, called []string) *Gap {
	gap := &Gap{Kind: Idle, DurationMs: Ms(now - t.startedAt), StartedAt: t.startedAt, Parts: maps.Clone(t.parts), ToolCalls: slices.Clone(t.calls)}
	gap.Parts[t.kind()] += Ms(now - t.at)
	maps.DeleteFunc(gap.Parts, func(_ Kind, ms Ms) bool { return ms == 0 })
	for i := range gap.ToolCalls {
		gap.ToolCalls[i].Segments = slices.Clone(t.calls[i].Segments)
	}
	for _, c := range t.open {
		if c.phase != "" {
			gap.ToolCalls[c.index].endSegment(gap.DurationMs, "still under way")
		}
	}
	if len(t.calls) > 0 {
		gap.Kind, gap.Tools = Tools, called
	} else if gap.Parts[Worker] > gap.Parts[Idle] {
		gap.Kind = Worker
	}
	gap.summarize()
	return gap
}

var phaseLabels = map[Kind]string{Tools: "running", Approval: "waiting for a person", Outside: "waiting for a result"}

func kindOfWait(w events.WaitKind) Kind {
	if w == events.WaitApproval {
		return Approval
	}
	return Outside
}

func interruptedIf(interrupted bool) string {
	if interrupted {
		return "interrupted"
	}
	return ""
}

func decisionNote(d *events.ApprovalDecided) string {
	note := "denied"
	if d.Approved {
		note = "approved"
	}
	if d.By != "" {
		note += " by " + d.By
	}
	return note
}

func resultNote(result llm.Block, outcome events.ToolOutcome) string {
	switch {
	case outcome == events.ToolUnknown:
		return "outcome unknown"
	case outcome == events.ToolNotRun:
		return "not run"
	case result.IsError:
		return "failed"
	default:
		return ""
	}
}
