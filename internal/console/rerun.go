package console

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/internal/rerun"
)

// progressInterval is the time between lines of progress where they cannot be redrawn, as in the log of a CI job.
const progressInterval = 5 * time.Second

// RerunView shows a rerun's plan and progress.
type RerunView struct {
	Out io.Writer
	// Live redraws one line.
	Live bool

	calls        int
	began, shown time.Time
}

// Plan says what is to be asked, and what that is likely to cost.
func (v *RerunView) Plan(name string, p rerun.Plan) {
	v.calls, v.began, v.shown = p.Calls, time.Now(), time.Now()
	fmt.Fprintf(v.Out, "%s: %s of %s\n", name, calls(p.Calls+p.Answered), english.Plural(p.Sessions, "session", ""))
	for _, why := range slices.Sorted(maps.Keys(p.Skipped)) {
		fmt.Fprintf(v.Out, "left out: %s %s\n", calls(p.Skipped[why]), why)
	}
	if p.Answered > 0 {
		fmt.Fprintf(v.Out, "already answered: %s (another --name asks afresh)\n", calls(p.Answered))
	}
	if p.Calls == 0 {
		return
	}
	fmt.Fprintf(v.Out, "to ask: %s, on %s\n", calls(p.Calls), Line(strings.Join(p.Targets, ", "), diffNameLimit))
	cost := "about " + p.Cost.USD.Display()
	switch {
	case p.Cost.Unknown == p.Calls:
		cost = "unknown, for lack of a price or of recorded usage"
	case p.Cost.Unknown > 0:
		cost += ", and unknown for " + calls(p.Cost.Unknown) + " with no price or no recorded usage"
	}
	fmt.Fprintf(v.Out, "cost: %s (recorded: %s tokens in, %s out)\n", cost, humanize.Comma(int64(p.Tokens.InputTokens)), humanize.Comma(int64(p.Tokens.OutputTokens)))
}

// Progress shows how far the rerun is.
func (v *RerunView) Progress(p rerun.Progress) {
	if v.Live {
		fmt.Fprint(v.Out, "\r\x1b[K", v.status(p))
	} else if time.Since(v.shown) >= progressInterval {
		v.shown = time.Now()
		fmt.Fprintln(v.Out, v.status(p))
	}
}

// End shows how far it came.
func (v *RerunView) End(p rerun.Progress) {
	if v.Live {
		fmt.Fprint(v.Out, "\r\x1b[K")
	}
	if v.calls > 0 {
		fmt.Fprintln(v.Out, v.status(p))
	}
}

func (v *RerunView) status(p rerun.Progress) string {
	return fmt.Sprintf("asked %d of %d in %s, %d failed, cost %s", p.Done, v.calls, roughly(time.Since(v.began).Milliseconds()), p.Failed, p.Cost.Display())
}

func calls(n int) string { return english.Plural(n, "call", "") }
