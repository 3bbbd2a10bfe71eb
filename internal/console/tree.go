package console

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/pkg/explain"
)

const nameLimit = 64

// ExplainTree writes a session and its sub-agents as one waterfall, with a row for each model call and each tool call.
func ExplainTree(w io.Writer, tree explain.Tree, colour bool) {
	v := explainView{w, colour}
	fmt.Fprintln(v, v.paint(styleBold, Line(tree.Summary, sentenceLimit)))
	if tree.Tokens != "" {
		fmt.Fprintf(v, "tokens, over %s: %s\n", english.Plural(len(tree.Sessions), "session", ""), tree.Tokens)
	}
	v.money("cost:", tree.Money)
	for _, session := range tree.Missing {
		fmt.Fprintf(v, "not counted: the sub-agent's session %s has no log\n", Line(session, noteLimit))
	}
	fmt.Fprintln(v)
	v.rows(tree.Rows, tree.SpanMs)
	v.byTool(tree.Tools)
}

// toolCalls draws the tool calls of a run's gap, on the gap's own scale.
func (v explainView) toolCalls(gap *explain.Gap) {
	var rows []explain.Row
	for _, call := range gap.ToolCalls {
		row := explain.Row{Depth: 1, Label: call.Name, Note: call.Note(), Segments: call.Segments}
		for _, s := range call.Segments {
			row.DurationMs += s.DurationMs
		}
		rows = append(rows, row)
	}
	v.rows(rows, gap.DurationMs)
}

func (v explainView) rows(rows []explain.Row, span explain.Ms) {
	labels, width, longest := make([]string, len(rows)), labelWidth+2, span
	for i, row := range rows {
		labels[i] = strings.Repeat("  ", row.Depth) + Line(row.Label, nameLimit)
		width, longest = max(width, utf8.RuneCountInString(labels[i])), max(longest, row.DurationMs)
	}
	for i, row := range rows {
		line := fmt.Sprintf("%-*s", width, labels[i])
		if row.DurationMs != explain.Unknown {
			line += fmt.Sprintf(" %*s  %s", len(exactSeconds(longest)), exactSeconds(row.DurationMs), v.bar(span, row.Segments...))
		}
		fmt.Fprintln(v, strings.TrimRight(line+"  "+Line(row.Note, noteLimit), " "))
	}
}

func (v explainView) byTool(tools []explain.ToolTime) {
	if len(tools) > 0 {
		fmt.Fprint(v, "\n", v.paint(styleBold, "by tool"), "\n")
	}
	for _, tool := range tools {
		fmt.Fprintf(v, "  %-*s %s, %s running", labelWidth, Line(tool.Name, nameLimit), english.Plural(tool.Calls, "call", ""), exactSeconds(tool.RunningMs))
		if tool.ApprovalMs > 0 {
			fmt.Fprintf(v, ", %s waiting for a person", tool.ApprovalMs)
		}
		if tool.OutsideMs > 0 {
			fmt.Fprintf(v, ", %s waiting for a result", tool.OutsideMs)
		}
		fmt.Fprintln(v)
	}
}
