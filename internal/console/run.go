package console

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// RunView shows what an agent's run does on the way to its answer. It is safe for concurrent use, and ignores write errors.
type RunView struct {
	Progress io.Writer

	mu    sync.Mutex
	shown map[string]bool // the keys of the waiting calls that were shown
}

// Say writes one line. Its arguments must be safe for a terminal.
func (v *RunView) Say(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	fmt.Fprintf(v.Progress, format+"\n", args...)
}

// Show takes the run's next event.
func (v *RunView) Show(e events.Event) {
	switch d := e.Data.(type) {
	case *events.Message:
		for _, call := range d.Message.ToolCalls() {
			v.Say("the model calls %s(%s)", Line(call.Name, 64), Line(call.Arguments, messageLimit))
		}
	case *events.RequestError:
		v.Say("attempt %d failed: %s", d.Attempt, Failure(d.Failure))
	case *events.Retry:
		v.Say("%s", retryLine(d))
	case *events.ToolResult:
		if result := d.Message.Content[0]; result.IsError && len(result.Content) > 0 {
			v.Say("error result: %s", Line(result.Content[0].Text, messageLimit))
		}
	case *events.ApprovalDecided:
		v.Say("%s", decisionLine(d))
	}
}

// ShowPending shows what a session's run waits for, and how to answer.
func (v *RunView) ShowPending(session string, pending []bus.Pending) {
	if v.shown == nil {
		v.shown = map[string]bool{}
	}
	for _, call := range pending {
		id := call.Key + string(call.For)
		if v.shown[id] {
			continue
		}
		v.shown[id] = true
		v.Say("awaits %s: %s", call.For, Pending(call))
		if call.For == events.WaitApproval {
			v.Say("  `llmbus approve %s %s` lets it run, and `llmbus deny` refuses it", session, Line(call.Key, 64))
		}
	}
}

// Pending formats a waiting tool call. Its arguments are never cut short, since they are what a person decides on.
func Pending(call bus.Pending) string {
	text := fmt.Sprintf("%s %s(%s)", Line(call.Key, 64), Line(call.Name, 64), Line(call.Arguments, 2*len(call.Arguments)+1))
	if !call.Until.IsZero() {
		text += " until " + call.Until.Local().Format(time.DateTime)
	}
	if call.Why != "" {
		text += "\n  " + Line(call.Why, messageLimit)
	}
	return text
}

func decisionLine(d *events.ApprovalDecided) string {
	line := Line(d.Name, 64) + " denied"
	if d.Approved {
		line = Line(d.Name, 64) + " approved"
	}
	if d.By != "" {
		line += " by " + Line(d.By, 64)
	}
	if d.Reason != "" {
		line += ": " + quoted(d.Reason)
	}
	return line
}

// summarizeAgentEvent is summarize for the events of an agent's run.
func summarizeAgentEvent(data events.Data) string {
	switch d := data.(type) {
	case *events.RunStarted:
		return strings.TrimSpace(Line(d.Agent, 64) + " run " + Line(d.RunID, events.MaxIDLength))
	case *events.RunClaimed:
		return "by runner " + Line(d.Owner, 64)
	case *events.RunWaiting:
		return "for " + Line(string(d.For), 32)
	case *events.RunEnded:
		if d.Failure != nil {
			return Failure(*d.Failure)
		}
		return quoted(d.Text)
	case *events.ToolCall:
		return Line(d.Name, 64) + " " + Line(cmp.Or(d.Child, d.Key), events.MaxIDLength)
	case *events.ToolSuspended:
		return Line(d.Name, 64) + " awaits " + Line(string(d.For), 32)
	case *events.ApprovalRequested:
		return Line(d.Name, 64) + "(" + Line(d.Arguments, previewLimit) + ")"
	case *events.ApprovalDecided:
		return decisionLine(d)
	default:
		return ""
	}
}
