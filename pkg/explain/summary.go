package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// summaryOrder lists the kinds in the order that a summary names them.
var summaryOrder = []Kind{Wait, Failed, Queued, FirstChunk, Streaming, Worker, Approval, Outside, Tools, Closing}

// maxCodes bounds the failure codes that a summary names.
const maxCodes = 6

// tally adds up the attempts of some calls.
type tally struct {
	attempts, failed, retries, replayed, unmetered int
	usage, failedUsage                             llm.Usage
	cost, failedCost                               money.Total // of the attempts that have ended
	codes                                          []string
	states                                         map[State]int
}

func count(calls []Call) tally {
	t := tally{states: map[State]int{}}
	for i := range calls {
		t.states[calls[i].State]++
		for j := range calls[i].Attempts {
			t.add(&calls[i].Attempts[j])
		}
	}
	return t
}

func (t *tally) add(a *Attempt) {
	t.attempts++
	t.meter(a)
	if a.Retry != nil {
		t.retries++
	}
	if a.Replayed {
		t.replayed++
	}
	if a.Failure == nil || a.Finish == llm.FinishAborted {
		return
	}
	t.failed++
	if len(t.codes) < maxCodes && !slices.Contains(t.codes, string(a.Failure.Code)) {
		t.codes = append(t.codes, string(a.Failure.Code))
	}
}

func (t *tally) meter(a *Attempt) {
	usage, cost := *cmp.Or(a.Usage, &llm.Usage{}), money.Total{}
	if a.Finish != "" {
		cost = a.Total()
		if a.Usage == nil {
			t.unmetered++
		}
	}
	t.usage, t.cost = t.usage.Add(usage), t.cost.Add(cost)
	if a.Failure != nil {
		t.failedUsage, t.failedCost = t.failedUsage.Add(usage), t.failedCost.Add(cost)
	}
}

// summarize fills in the tokens, the money and the sentences of these calls, whose time is known.
func (c *Cost) summarize(calls []Call) {
	t := count(calls)
	c.Usage, c.FailedUsage, c.Unmetered, c.Bill = t.usage, t.failedUsage, t.unmetered, t.cost.Bill()
	c.Tokens, c.Money = c.tokensText(t), t.moneyText()
	switch {
	case len(calls) == 0 && c.TotalMs <= 0:
		c.Summary = "No calls"
	case c.TotalMs == Unknown:
		c.Summary = "The log gives no times: " + english.Plural(len(calls), "call", "") + ", " + english.Plural(t.attempts, "attempt", "")
		if t.failed > 0 {
			c.Summary += fmt.Sprintf(", %d of them failed (%s)", t.failed, strings.Join(t.codes, ", "))
		}
	default:
		c.Summary = c.timeText(len(calls), t)
	}
	c.Summary += t.ending(calls)
}

func (c *Cost) timeText(calls int, t tally) string {
	unit := unitFor(c.TotalMs)
	shares := make([]Ms, len(summaryOrder))
	for i, kind := range summaryOrder {
		shares[i] = c.Parts[kind]
	}
	sentence := inUnit(round(shares, unit), unit)
	if calls > 1 {
		sentence += " over " + english.Plural(calls, "call", "")
	}
	var parts []string
	for i, kind := range summaryOrder {
		// The part that lists the failure codes is shown even if it rounds to zero.
		listsCodes := kind == Wait && t.retries > 0 || kind == Failed && t.retries == 0 && t.failed > 0
		if listsCodes {
			parts = append(parts, inUnit(shares[i], unit)+" "+t.phrase(kind)+" ("+strings.Join(t.codes, ", ")+")")
		} else if shares[i] > 0 {
			parts = append(parts, inUnit(shares[i], unit)+" "+t.phrase(kind))
		}
	}
	if len(parts) == 0 {
		return sentence
	}
	return sentence + ": " + strings.Join(parts, ", ")
}

// summarize writes a run's gap as a sentence, which ends with its tools.
func (g *Gap) summarize() {
	var said []string
	for _, kind := range []Kind{Idle, Worker, Approval, Outside, Tools} {
		// Tools that took no time are named too, unless the gap went on waiting for them.
		instant := kind == Tools && g.Kind == Tools && g.Parts[Approval]+g.Parts[Outside] == 0
		if ms := g.Parts[kind]; ms > 0 || instant {
			said = append(said, ms.String()+" "+tally{}.phrase(kind))
		}
	}
	g.Summary = strings.Join(said, ", ")
}

func (t tally) phrase(kind Kind) string {
	switch kind {
	case Wait:
		return "waiting on " + english.Plural(t.retries, "retry", "")
	case Failed:
		return "in " + english.Plural(t.failed, "failed attempt", "")
	case FirstChunk:
		return "to first chunk"
	case Tools:
		return "in tools"
	case Worker:
		return "waiting for a worker"
	case Approval, Outside:
		return phaseLabels[kind]
	default:
		return string(kind)
	}
}

func (t tally) ending(calls []Call) string {
	if len(calls) == 1 && calls[0].Failure != nil {
		return fmt.Sprintf("; %s (%s)", calls[0].State, calls[0].Failure.Code)
	}
	var said []string
	for _, state := range []State{GaveUp, Cancelled} {
		if n := t.states[state]; n > 0 {
			said = append(said, english.Plural(n, "call", "")+" "+string(state))
		}
	}
	if t.states[Running] > 0 {
		said = append(said, "still under way")
	}
	if len(said) == 0 {
		return ""
	}
	return "; " + strings.Join(said, ", ")
}

func (c *Cost) tokensText(t tally) string {
	var said []string
	if c.Usage != (llm.Usage{}) {
		said = append(said, usageText(c.Usage))
	}
	if c.FailedUsage != (llm.Usage{}) {
		said = append(said, "failed attempts spent "+usageText(c.FailedUsage)+" of that")
	}
	if c.Unmetered > 0 {
		said = append(said, english.Plural(c.Unmetered, "attempt", "")+" reported no usage")
	}
	if t.replayed > 0 {
		said = append(said, english.Plural(t.replayed, "attempt", "")+" replayed at no cost")
	}
	return strings.Join(said, "; ")
}

func (t tally) moneyText() string {
	if t.cost.USD.IsZero() {
		return ""
	}
	said := []string{t.cost.USD.Display()}
	if !t.failedCost.USD.IsZero() {
		said = append(said, "failed attempts cost "+t.failedCost.USD.Display()+" of that")
	}
	if t.cost.Unknown > 0 {
		said = append(said, english.Plural(t.cost.Unknown, "attempt", "")+" cost an unknown amount more")
	}
	return strings.Join(said, "; ")
}

func usageText(u llm.Usage) string {
	number := func(n int) string { return humanize.Comma(int64(n)) }
	text := number(u.InputTokens) + " in, "
	if u.CacheReadTokens > 0 {
		text += number(u.CacheReadTokens) + " read from cache, "
	}
	if u.CacheWriteTokens > 0 {
		text += number(u.CacheWriteTokens) + " written to cache, "
	}
	text += number(u.OutputTokens) + " out"
	if u.ReasoningTokens > 0 {
		text += " (" + number(u.ReasoningTokens) + " reasoning)"
	}
	return text
}
