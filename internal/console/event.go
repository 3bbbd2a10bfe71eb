package console

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const previewLimit = 100

// Event formats an event on one line: time, session, seq, type and a summary.
func Event(e events.Event) string {
	seq := "-"
	if e.Seq != events.NoSeq {
		seq = strconv.FormatInt(e.Seq, 10)
	}
	line := fmt.Sprintf("%s %s %4s %-19s %s", e.Time.Local().Format("15:04:05.000"), e.Session, seq, Line(string(e.Type()), 64), summarize(e.Data))
	return strings.TrimRight(line, " ")
}

func summarize(data events.Data) string {
	switch d := data.(type) {
	case *events.Header:
		if d.ParentToolCall != "" {
			return "sub-agent of " + Line(d.ParentSession, events.MaxIDLength)
		}
		if d.ParentSession != "" {
			return fmt.Sprintf("fork of %s at %d", Line(d.ParentSession, events.MaxIDLength), d.SeedLength)
		}
	case *events.UserMessage:
		return quoted(llm.Message(*d).Text())
	case *events.ToolResult:
		return "for " + Line(d.Message.Source.CallID, previewLimit)
	case *events.HistoryReplace:
		return fmt.Sprintf("%d messages in the place of %d to %d", len(d.Messages), d.Start, d.End)
	case *events.HistoryAmend:
		return fmt.Sprintf("%d messages added, %d revised", len(d.Messages), len(d.Revisions))
	case *events.Request:
		return fmt.Sprintf("turn %d, step %d", d.Turn, d.Step)
	case *events.Attempt:
		return fmt.Sprintf("attempt %d on %s", d.Attempt, Line(d.Route+"/"+d.Model, previewLimit))
	case *events.Run:
		return summarizeRun(d)
	case *events.RequestError:
		return Failure(d.Failure)
	case *events.Retry:
		return retryLine(d)
	case *events.Message:
		return quoted(d.Message.Text()) + " " + Line(string(d.Finish.Kind), 32)
	case *events.Failed:
		return Failure(d.Failure) + ", " + Line(string(d.Reason), 32)
	case *events.Custom:
		return Line(string(d.Data), previewLimit)
	}
	return summarizeAgentEvent(data)
}

func summarizeRun(run *events.Run) string {
	var text strings.Builder
	for _, c := range run.Chunks {
		text.WriteString(c.Text)
		text.WriteString(c.ArgumentsDelta)
	}
	summary := fmt.Sprintf("×%d", len(run.Chunks))
	if text.Len() > 0 {
		summary += " " + quoted(text.String())
	}
	if finish := run.Finish(); finish != nil {
		summary += " finish: " + Line(string(finish.Kind), 32)
	}
	return summary
}

func quoted(text string) string { return `"` + Line(text, previewLimit) + `"` }
