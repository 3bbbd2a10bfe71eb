package console

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/internal/compare"
)

const (
	diffNameLimit = 200
	argumentLimit = 2000
)

var differenceWords = []struct {
	compare.Difference
	words string
}{
	{compare.Tools, "other tool calls"}, {compare.Text, "other text"}, {compare.Outcome, "another outcome"},
	{compare.OnlyInA, "only in A"}, {compare.OnlyInB, "only in B"},
}

// Diff writes each call that differs, or with all each call, and then the totals. It ignores write errors: the caller checks out.
func Diff(out io.Writer, r compare.Report, all, colour bool) {
	paint := explainView{colour: colour}.paint
	for _, p := range r.Calls {
		if len(p.Differences) == 0 && !all {
			continue
		}
		fmt.Fprintln(out, paint(styleBold, fmt.Sprintf("%s, call %d: %s", Line(p.Session, diffNameLimit), p.Number, verdict(p))))
		for _, line := range changedLines(p) {
			// Every line is indented, so that a model's text cannot pass for a heading.
			if style := map[byte]style{'-': styleRed, '+': "32"}[line[0]]; style != "" {
				line = paint(style, line)
			}
			fmt.Fprintln(out, " ", line)
		}
		if p.A != nil && p.B != nil {
			a, b := spentCells(p.A.Spent), spentCells(p.B.Spent)
			fmt.Fprintln(out, " ", paint(styleFaint, fmt.Sprintf("tokens in %s → %s, out %s → %s; %s → %s; %s → %s", a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3])))
		}
		fmt.Fprintln(out)
	}
	diffTotal(out, r.Total)
}

func verdict(p compare.Pair) string {
	var words []string
	for _, d := range differenceWords {
		if slices.Contains(p.Differences, d.Difference) {
			words = append(words, d.words)
		}
	}
	return cmp.Or(strings.Join(words, ", "), "the same")
}

func changedLines(p compare.Pair) (lines []string) {
	if slices.Contains(p.Differences, compare.Outcome) {
		lines = append(lines, "- "+outcomeOf(p.A), "+ "+outcomeOf(p.B))
	}
	for i, calls := range [][]compare.ToolCall{p.Removed, p.Added} {
		for _, c := range calls {
			lines = append(lines, "-+"[i:i+1]+" tool "+Line(c.Name+" "+c.Arguments, argumentLimit))
		}
	}
	const fileNames = 2 // lines, with which a unified diff begins
	text := slices.Collect(strings.Lines(p.TextDiff))
	for _, line := range text[min(fileNames, len(text)):] {
		lines = append(lines, escape(strings.TrimSuffix(line, "\n"), "\t"))
	}
	return lines
}

func outcomeOf(c *compare.Call) string {
	if c.Failure != nil {
		return Line(c.Failure.Error(), sentenceLimit)
	}
	return Line(c.Outcome(), diffNameLimit)
}

// spentCells returns the tokens in and out, the money and the time.
func spentCells(s compare.Spent) [4]string {
	known := func(text string, zero bool, unknown int) string {
		switch {
		case unknown == 0:
			return text
		case zero:
			return "unknown"
		default:
			return fmt.Sprintf("%s + %d unknown", text, unknown)
		}
	}
	in, out := int64(s.Usage.PromptTokens()), int64(s.Usage.OutputTokens)
	return [...]string{
		known(humanize.Comma(in), in == 0, s.UsageUnknown), known(humanize.Comma(out), out == 0, s.UsageUnknown),
		s.Display(), known(roughly(s.DurationMs), s.DurationMs == 0, s.DurationUnknown),
	}
}

func diffTotal(w io.Writer, t compare.Total) {
	counts := []string{fmt.Sprint(t.Same, " the same")}
	for _, d := range differenceWords {
		if n := t.Differences[d.Difference]; n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", d.words))
		}
	}
	fmt.Fprintf(w, "%s in %s: %s\n", english.Plural(t.Calls, "call", ""), english.Plural(t.Sessions, "session", ""), strings.Join(counts, ", "))
	sides := table{heading: []string{"", "CALLS", "FAILED", "TOKENS IN", "TOKENS OUT", "COST", "TIME", "MODELS"}}
	for i, s := range []compare.Side{t.A, t.B} {
		cells, models := spentCells(s.Spent), Line(strings.Join(s.Models, ", "), diffNameLimit)
		sides.rows = append(sides.rows, slices.Concat([]string{"AB"[i : i+1], strconv.Itoa(s.Calls), strconv.Itoa(s.Failed)}, cells[:], []string{models}))
	}
	sides.flush(w)
}
