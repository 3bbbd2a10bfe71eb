package events

import (
	"cmp"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// harnessRules are DeepSeek Harness's. Steps nest in turns, both numbered from
// 1, and an attempt is the chunks of one step up to a finish.
type harnessRules struct {
	*verifier
	turn, step     int // the latest
	inTurn, inStep bool
	toolCalls      map[string]bool // of the open step, until they are answered

	attempt *harnessAttempt // until its message or retry has been checked
	retry   *Retry          // until it starts
}

type harnessAttempt struct {
	of        CallRef
	assembler llm.Assembler
	seqs      spans // other events may stand between its chunks
	finish    *llm.Finish
}

func (r *harnessRules) underWay() *CallRef {
	if !r.inStep {
		return nil
	}
	return &CallRef{Turn: r.turn, Step: r.step}
}

func (r *harnessRules) check(e Event) {
	switch d := e.Data.(type) {
	case *Custom:
		r.checkBoundary(d)
	case *Run:
		// Between steps, the Harness's test logs have chunks that only script a replay.
		if r.inStep {
			r.requireStep(e.Type(), d.Turn, d.Step)
		}
		r.push(e.Seq, d)
	case *Message:
		r.Messages++
		if appends(e) {
			r.requireStep(e.Type(), d.Turn, d.Step)
			r.checkMessage(d)
		}
	case *Retry:
		r.requireStep(e.Type(), d.Turn, d.Step)
		r.checkRetry(d)
	case *RetryStarted:
		r.require(r.retry != nil && *d == *r.retry.Started(), "llm/retry-started has no llm/retry that waits for it")
		r.retry = nil
	case *ToolResult:
		if appends(e) {
			r.requireStep(e.Type(), d.Turn, d.Step)
			r.checkResult(d.Message)
		}
	}
}

// appends is false for an event that replaces earlier ones, as after a compaction.
func appends(e Event) bool {
	return e.Original == nil || !strings.HasPrefix(string(membersOf(e.Original.Beside)["surfaceOp"]), "{")
}

// checkBoundary checks the Harness's own events that begin and end turns, steps and tool calls.
func (r *harnessRules) checkBoundary(c *Custom) {
	var d CallRef
	if !slices.Contains([]Type{"turn/start", "turn/end", "step/start", "step/end", "tool/call"}, c.Type) {
		return
	}
	if err := json.Unmarshal(c.Data, &d); err != nil {
		r.reportAndMute("%s: %v", c.Type, err)
		return
	}
	switch c.Type {
	case "turn/start":
		r.require(!r.inTurn, "turn %d starts while turn %d is open", d.Turn, r.turn)
		r.require(d.Turn == r.turn+1, "turn %d starts: want turn %d", d.Turn, r.turn+1)
		r.turn, r.step, r.inTurn, r.inStep = d.Turn, 0, true, false
	case "turn/end":
		r.require(r.inTurn && !r.inStep && d.Turn == r.turn, "turn %d ends, which is not open or has an open step", d.Turn)
		r.inTurn, r.inStep = false, false
	case "step/start":
		r.require(r.inTurn && !r.inStep && d.Turn == r.turn, "a step starts in turn %d, which is not open or has an open step", d.Turn)
		r.require(d.Step == r.step+1, "step %d starts: want step %d", d.Step, r.step+1)
		r.Calls++
		*r = harnessRules{verifier: r.verifier, turn: d.Turn, step: d.Step, inTurn: true, inStep: true}
		r.muted = false
	case "step/end":
		r.requireStep(c.Type, d.Turn, d.Step)
		r.inStep = false
	default:
		r.requireStep(c.Type, d.Turn, d.Step)
		if r.toolCalls == nil {
			r.toolCalls = map[string]bool{}
		}
		r.toolCalls[d.CallID] = true
	}
}

// requireStep checks that the event names the open step, unless the log has no turn/start.
func (r *harnessRules) requireStep(t Type, turn, step int) {
	if r.turn > 0 && (!r.inStep || turn != r.turn || step != r.step) {
		r.reportAndMute("%s names turn %d step %d, which is not open", t, turn, step)
	}
}

func (r *harnessRules) push(seq int64, run *Run) {
	of := CallRef{Turn: run.Turn, Step: run.Step}
	if r.attempt != nil && r.attempt.of != of {
		r.attempt = nil
	}
	for i, chunk := range run.Chunks {
		if a := r.attempt; a == nil || a.finish != nil {
			// A plugin may retry a failure without an llm/retry.
			if a != nil && a.finish.Succeeded() {
				r.reportAndMute("a chunk follows its attempt's finish")
			}
			r.attempt = &harnessAttempt{of: of}
		}
		r.attempt.assembler.Push(chunk)
		r.attempt.seqs, r.attempt.finish = r.attempt.seqs.with(seq+int64(i)), chunk.Reason
	}
}

func (r *harnessRules) takeAttempt() *harnessAttempt {
	a := cmp.Or(r.attempt, new(harnessAttempt))
	r.attempt = nil
	return a
}

// checkMessage allows what the Harness does: a missing finish is a stop, an
// interrupted reply keeps its text, and early logs cite no chunks.
func (r *harnessRules) checkMessage(m *Message) {
	a := r.takeAttempt()
	reply := a.assembler.Reply()
	if m.Interrupted {
		reply.ReplayState = nil
		reply.Content = slices.DeleteFunc(reply.Content, func(b llm.Block) bool {
			return b.Type != llm.BlockText && b.Type != llm.BlockReasoning || strings.TrimSpace(b.Text) == ""
		})
	} else if a.finish != nil && (a.finish.Kind == llm.FinishError || a.finish.Kind == llm.FinishAborted) {
		r.require(false, "a message follows an attempt that finished as %s", a.finish.Kind)
		return
	}
	if m.SourceEventSeqs == nil {
		a.seqs = nil
	}
	r.checkAgainstChunks(m, reply, a.seqs)
}

func (r *harnessRules) checkRetry(d *Retry) {
	r.retry = d
	if finish := r.takeAttempt().finish; finish != nil && finish.Failure != nil {
		r.checkFailure(d.Failure, *finish.Failure)
	} else {
		r.require(false, "llm/retry follows no failed attempt")
	}
}

// checkResult allows an error without a tool/call: the Harness writes one for a tool that never started.
func (r *harnessRules) checkResult(m llm.Message) {
	if !isResult(m) {
		r.require(false, "a tool result must hold exactly one tool-result block")
		return
	}
	result := m.Content[0]
	r.require(r.toolCalls[result.ToolCallID] || result.IsError, "tool result %.140q answers no tool/call of this step", result.ToolCallID)
	delete(r.toolCalls, result.ToolCallID)
}
