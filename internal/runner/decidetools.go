package runner

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// maxParallel bounds the tools that one run has running.
	maxParallel = 64
	// maxStarts stops an idempotent tool that kills its process from doing so for ever.
	maxStarts = 10
	// maxEvents keeps a decision within one atomic write.
	maxEvents = 200
)

// What the model, or a person, is told.
const (
	noteInterrupted = "The tool call was interrupted, so it is not known whether it took effect."
	noteDenied      = "The tool call was not run: a person denied it."
	noteExpired     = "The tool call was not run: nobody approved it in time."
	whyRepeat       = "An earlier call of this tool with the same arguments has an unknown outcome, so it may have taken effect already."
	whyRestart      = "This call was started before, and was interrupted."
)

// advanceTools takes each open tool call as far as it can go now. It reports false if the write filled up first.
func (p *planner) advanceTools() (complete bool) {
	blocked := map[string]bool{} // by id: a reply may use one twice, and those calls take turns
	for _, c := range slices.Clone(p.d.ToolCalls) {
		if len(p.d.events) >= maxEvents {
			return false
		}
		if blocked[c.ToolCallID] || p.advance(c) {
			continue
		}
		if !p.Parallel {
			break
		}
		blocked[c.ToolCallID] = true
	}
	return true
}

// advance takes one call a step further, and reports whether it now has its result.
func (p *planner) advance(c events.OpenToolCall) (answered bool) {
	if p.f.running[c.Key] || c.Suspended != nil && !p.f.ready[c.Child()] && !passed(c.Suspended.Until, p.f.now) {
		return false
	}
	if complaint := p.check(c); complaint != "" {
		return p.refuse(c, complaint)
	}
	tool := p.Tools[c.Name]
	if c.Started != nil && !tool.mayRestart(c) {
		return p.refuse(c, noteInterrupted)
	}
	unknown, repeats := p.d.Repeats(c)
	if repeats && tool.Idempotent && !unknown.Unsafe {
		// The same key lets the tool see that this is the earlier call again.
		if unknown.Key != "" && c.Started == nil && c.Requested == nil && !p.keyInUse(unknown.Key) {
			c.Key = unknown.Key
		}
		repeats = false
	}
	switch {
	case c.Requested == nil && (tool.Approval || repeats && c.Started == nil):
		p.requestApproval(c, tool, repeats)
	case c.AwaitsApproval() && passed(c.Requested.Until, p.f.now):
		return p.refuse(c, noteExpired)
	case c.AwaitsApproval():
	case c.Decided != nil && !c.Decided.Approved:
		return p.refuse(c, denial(c.Decided))
	case len(p.f.running)+len(p.start) < maxParallel:
		p.launch(c, tool)
	}
	return false
}

// mayRestart reports whether a call that was started may start again. Both the code that started it and this must say so.
func (t *Tool) mayRestart(c events.OpenToolCall) bool {
	if c.Child() != "" {
		return t.Agent != nil // it goes on from its own log
	}
	return c.Started.Idempotent && t.Idempotent && c.Starts < maxStarts
}

func (p *planner) keyInUse(key string) bool {
	return slices.ContainsFunc(p.d.ToolCalls, func(c events.OpenToolCall) bool { return c.Key == key })
}

// refuse answers a call without running it now. If it was started before, that is all that the model can be told.
func (p *planner) refuse(c events.OpenToolCall, note string) (answered bool) {
	outcome := events.ToolNotRun
	if c.Started != nil {
		note, outcome = noteInterrupted, events.ToolUnknown
	}
	p.d.add(p.d.NewResult(llm.ToolError(c.ToolCallID, note), outcome))
	return true
}

func denial(d *events.ApprovalDecided) string {
	if d.Reason == "" {
		return noteDenied
	}
	return noteDenied + " Their reason: " + d.Reason
}

func (p *planner) requestApproval(c events.OpenToolCall, tool *Tool, repeats bool) {
	request := &events.ApprovalRequested{RunRef: p.d.Run.Ref(), ToolRef: c.ToolRef, Arguments: c.Arguments, Labels: p.d.Run.Labels}
	if c.Started != nil {
		request.Why = whyRestart
	} else if repeats {
		request.Why = whyRepeat
	}
	if tool.ApprovalTimeout > 0 {
		request.Until = p.f.now.Add(tool.ApprovalTimeout).UTC()
	}
	p.d.add(request)
}

func (p *planner) launch(c events.OpenToolCall, tool *Tool) {
	c.Started = &events.ToolCall{RunID: p.f.runID, ToolRef: c.ToolRef, Owner: p.f.owner, Idempotent: tool.Idempotent}
	if tool.Agent != nil {
		c.Started.Child = "sub-" + c.Key
	}
	p.d.add(c.Started)
	p.start = append(p.start, c)
}
