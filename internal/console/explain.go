package console

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/explain"
)

const (
	waterfallWidth = 24
	labelWidth     = 17
	noteLimit      = 200
	sentenceLimit  = 1000
)

// style is the parameter of a terminal's "select graphic rendition" sequence.
type style string

const (
	styleBold  style = "1"
	styleFaint style = "2"
	styleRed   style = "31"
)

// Each kind has a mark of its own too, so that a waterfall reads without colour.
var kindLooks = map[explain.Kind]struct {
	mark  string
	style style
}{
	explain.Queued:     {"·", styleFaint},
	explain.FirstChunk: {"▒", "36"},
	explain.Streaming:  {"█", "32"},
	explain.Failed:     {"×", styleRed},
	explain.Wait:       {"░", "33"},
	explain.Closing:    {"·", styleFaint},
}

// WantsColour reports whether w is a terminal whose user has not turned colour off.
func WantsColour(w io.Writer) bool {
	return IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Explain writes an analysis: one sentence, then a waterfall for each call.
func Explain(w io.Writer, a explain.Analysis, colour bool) error {
	v := explainView{bufio.NewWriter(w), colour}
	fmt.Fprintln(v, v.paint(styleBold, Line(a.Summary, sentenceLimit)))
	if a.Tokens != "" {
		fmt.Fprintln(v, "tokens:", a.Tokens)
	}
	if a.ParentSession != "" {
		fmt.Fprintf(v, "a fork of %s: what it inherited is not counted (calls: %d)\n", Line(a.ParentSession, noteLimit), a.InheritedCalls)
	}
	for _, call := range a.Calls {
		v.gap(call.Before)
		v.call(call, len(a.Calls) > 1)
	}
	return v.Flush()
}

type explainView struct {
	*bufio.Writer
	colour bool
}

func (v explainView) paint(s style, text string) string {
	if !v.colour || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

func (v explainView) gap(gap *explain.Gap) {
	switch {
	case gap == nil:
	case gap.Kind == explain.Tools:
		took := ""
		if gap.DurationMs != explain.Unknown {
			took = gap.DurationMs.String() + " in "
		}
		fmt.Fprintf(v, "\n%s\n", v.paint("35", strings.TrimSuffix(took+"tools: "+Line(strings.Join(gap.Tools, ", "), noteLimit), ": ")))
	case gap.DurationMs > 0:
		fmt.Fprintf(v, "\n%s\n", v.paint(styleFaint, gap.DurationMs.String()+" idle, not counted"))
	}
}

// call draws one call. A session's only call gets no summary or tokens, which would repeat the session's.
func (v explainView) call(call explain.Call, oneOfMany bool) {
	fmt.Fprint(v, "\n", v.paint(styleBold, fmt.Sprintf("turn %d, step %d", call.Turn, call.Step)))
	if oneOfMany && call.TotalMs != explain.Unknown {
		fmt.Fprint(v, "  ", Line(call.Summary, sentenceLimit))
	}
	fmt.Fprintln(v)
	for _, s := range call.Segments {
		v.segment(s, call.TotalMs)
	}
	v.changes(call.Attempts)
	if call.RetryInMs != nil {
		fmt.Fprintf(v, "  the next attempt is due in %s\n", *call.RetryInMs)
	}
	if call.Failure != nil {
		ending := string(call.State)
		if call.Reason != "" && call.State == explain.GaveUp {
			ending += " (" + Line(string(call.Reason), 32) + ")"
		}
		fmt.Fprintf(v, "  %s: %s\n", v.paint(styleRed, ending), Failure(*call.Failure))
	}
	if oneOfMany && call.Tokens != "" {
		fmt.Fprintln(v, "  tokens:", call.Tokens)
	}
}

// changes lists what each attempt changed in the request, unless the attempt before it changed the same.
func (v explainView) changes(attempts []explain.Attempt) {
	for i, a := range attempts {
		if len(a.Changes) == 0 || i > 0 && a.Route == attempts[i-1].Route && slices.Equal(a.Changes, attempts[i-1].Changes) {
			continue
		}
		fmt.Fprintf(v, "  changed for %s, from attempt %d:\n", Line(a.Route, noteLimit), a.Attempt)
		for _, c := range a.Changes {
			times := ""
			if c.Count > 1 {
				times = fmt.Sprintf(" (%d times)", c.Count)
			}
			fmt.Fprintln(v, "   ", v.paint(styleFaint, Line(fmt.Sprintf("%s %s%s: %s", c.Action, c.Field, times, c.Reason), sentenceLimit)))
		}
	}
}

func (v explainView) segment(s explain.Segment, total explain.Ms) {
	row := fmt.Sprintf("  %-*s", labelWidth, s.Label)
	if total != explain.Unknown {
		// Exact, so that the column adds up to the total.
		seconds := func(d explain.Ms) string { return fmt.Sprintf("%d.%03d s", d/1000, d%1000) }
		column := func(at explain.Ms) int { return int(math.Round(waterfallWidth * float64(at) / float64(max(total, 1)))) }
		from := min(column(s.StartMs), waterfallWidth-1)
		to := max(column(s.StartMs+s.DurationMs), from+1)
		look := kindLooks[s.Kind]
		bar := strings.Repeat(" ", from) + v.paint(look.style, strings.Repeat(look.mark, to-from)) + strings.Repeat(" ", waterfallWidth-to)
		row += fmt.Sprintf(" %*s  %s", len(seconds(total)), seconds(s.DurationMs), bar)
	}
	fmt.Fprintln(v, strings.TrimRight(row+"  "+Line(s.Note, noteLimit), " "))
}
