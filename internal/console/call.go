package console

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const messageLimit = 300

// CallView shows one call: its answer on Out, and what happens on the way on Progress.
type CallView struct {
	Out, Progress io.Writer
	// Live streams text as it comes. Without it, Out gets the winning attempt only, once it has won.
	Live bool

	midLine   bool
	pendingCR string // a carriage return whose line feed may be in the next chunk
}

// Show takes the call's next update. It ignores write errors: the caller checks its own writers.
func (v *CallView) Show(u bus.Update) {
	switch u.Kind {
	case bus.Streamed:
		if v.Live && u.Text != "" {
			v.stream(u.Text)
		}
	case bus.Abandoned:
		v.endLine()
		fmt.Fprintf(v.Progress, "attempt %d failed: %s\n", u.Attempt.Attempt, Failure(*u.Failure))
	case bus.Retrying:
		fmt.Fprintln(v.Progress, retryLine(u.Retry))
	case bus.Done:
		v.conclude(*u.Outcome)
	}
}

func (v *CallView) conclude(o bus.Outcome) {
	answer := o.Text()
	shown := answer
	if !v.Live {
		shown = piped(answer)
		v.write(shown)
	}
	v.endLine()
	if shown != answer {
		fmt.Fprintln(v.Progress, "control characters in the answer are spelled out: --json has them as they are")
	}
	if o.Message == nil {
		return
	}
	for _, call := range o.Message.ToolCalls() {
		fmt.Fprintf(v.Progress, "the model calls %s(%s)\n", Line(call.Name, 64), Line(call.Arguments, messageLimit))
	}
	if o.Finish.Kind == llm.FinishMaxTokens {
		fmt.Fprintln(v.Progress, "the reply was cut off at the token limit")
	}
	if o.Finish.Kind == llm.FinishPaused {
		fmt.Fprintln(v.Progress, "the provider paused the reply before it was done")
	}
}

func (v *CallView) stream(text string) {
	text = v.pendingCR + text
	whole := strings.TrimSuffix(text, "\r")
	v.pendingCR = text[len(whole):]
	v.write(Text(whole))
}

func (v *CallView) write(safe string) {
	if safe != "" {
		fmt.Fprint(v.Out, safe)
		v.midLine = !strings.HasSuffix(safe, "\n")
	}
}

func (v *CallView) endLine() {
	v.write(Text(v.pendingCR))
	v.pendingCR = ""
	if v.midLine {
		fmt.Fprintln(v.Out)
		v.midLine = false
	}
}

// Failure formats a failure on one line.
func Failure(f llm.Failure) string {
	message := f.Message
	if f.Code == llm.CodeReplayMismatch {
		message, _, _ = strings.Cut(message, ":\n") // a diff cannot be read on one line
	}
	text := Line(string(f.Code), 64) + ": " + Line(message, messageLimit)
	if f.RequestID != "" {
		text += " (request " + Line(f.RequestID, 80) + ")"
	}
	return text
}

func retryLine(r *events.Retry) string {
	if r.Fallback != "" {
		return fmt.Sprintf("retry %d: switching from %s to %s (%s)", r.Retry, Line(r.Provider, 64), Line(r.Fallback, 64), Line(string(r.Reason), 32))
	}
	return fmt.Sprintf("retry %d in %s (%s)", r.Retry, time.Duration(r.DelayMs)*time.Millisecond, Line(string(r.Reason), 32))
}
