package console

import (
	"cmp"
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
	// briefGap is the shortest gap of a run, with no tool in it, that gets a line.
	briefGap explain.Ms = 100
)

// style is the parameter of a terminal's "select graphic rendition" sequence.
type style string

const (
	styleBold  style = "1"
	styleFaint style = "2"
	styleRed   style = "31"
	styleTools style = "35"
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
	explain.Worker:     {"·", styleFaint},
	explain.Tools:      {"▓", styleTools},
	explain.Approval:   {"?", "33"},
	explain.Outside:    {"~", "33"},
}

// WantsColour reports whether w is a terminal whose user has not turned colour off.
func WantsColour(w io.Writer) bool {
	return IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Explain writes an analysis: one sentence, then a waterfall for each call. It ignores write errors: the caller checks w.
func Explain(w io.Writer, a explain.Analysis, colour bool) {
	v := explainView{w, colour}
	fmt.Fprintln(v, v.paint(styleBold, Line(a.Summary, sentenceLimit)))
	if a.Tokens != "" {
		fmt.Fprintln(v, "tokens:", a.Tokens)
	}
	v.money("cost:", a.Money)
	if a.ParentToolCall != "" {
		fmt.Fprintln(v, "a sub-agent of", Line(a.ParentSession, noteLimit))
	} else if a.ParentSession != "" {
		fmt.Fprintf(v, "a fork of %s: what it inherited is not counted (calls: %d)\n", Line(a.ParentSession, noteLimit), a.InheritedCalls)
	}
	for _, call := range a.Calls {
		v.gap(call.Before)
		v.call(call, len(a.Calls) > 1)
	}
	v.gap(a.After)
	v.byTool(a.Tools)
}

type explainView struct {
	io.Writer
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
	case gap.Parts != nil:
		if len(gap.ToolCalls) > 0 || gap.DurationMs >= briefGap {
			fmt.Fprintf(v, "\n%s\n", v.paint(styleTools, gap.Summary))
			v.toolCalls(gap)
		}
	case gap.Kind == explain.Tools:
		took := ""
		if gap.DurationMs != explain.Unknown {
			took = gap.DurationMs.String() + " in "
		}
		fmt.Fprintf(v, "\n%s\n", v.paint(styleTools, strings.TrimSuffix(took+"tools: "+Line(strings.Join(gap.Tools, ", "), noteLimit), ": ")))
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
	if oneOfMany {
		v.money("  cost:", call.Money)
	}
}

func (v explainView) money(heading, sentence string) {
	if sentence != "" {
		fmt.Fprintln(v, heading, sentence)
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
		row += fmt.Sprintf(" %*s  %s", len(exactSeconds(total)), exactSeconds(s.DurationMs), v.bar(total, s))
	}
	fmt.Fprintln(v, strings.TrimRight(row+"  "+Line(s.Note, noteLimit), " "))
}

// exactSeconds does not round, so that a column adds up to its total.
func exactSeconds(d explain.Ms) string { return fmt.Sprintf("%d.%03d s", d/1000, d%1000) }

// bar draws segments on a scale of total. Each gets a column at least, unless a longer one needs it.
func (v explainView) bar(total explain.Ms, segments ...explain.Segment) string {
	column := func(at explain.Ms) int { return int(math.Round(waterfallWidth * float64(at) / float64(max(total, 1)))) }
	var cells [waterfallWidth]explain.Kind
	for _, s := range slices.SortedStableFunc(slices.Values(segments), func(a, b explain.Segment) int { return cmp.Compare(a.DurationMs, b.DurationMs) }) {
		from := min(column(s.StartMs), waterfallWidth-1)
		for i := from; i < min(max(column(s.StartMs+s.DurationMs), from+1), waterfallWidth); i++ {
			cells[i] = s.Kind
		}
	}
	var bar strings.Builder
	for _, kind := range cells {
		if look, ok := kindLooks[kind]; ok {
			bar.WriteString(v.paint(look.style, look.mark))
		} else {
			bar.WriteByte(' ')
		}
	}
	return bar.String()
}
