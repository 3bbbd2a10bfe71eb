package console

import (
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
)

// tableSample is how many rows are buffered at a time to find the columns' widths.
const tableSample = 1000

var sessionHeading = []string{"SESSION", "STARTED", "STATE", "CALLS", "RETRIES", "DURATION", "TOKENS IN", "TOKENS OUT", "COST", "LABELS"}

// SessionTable shows sessions, one to a row. It ignores write errors: the caller checks Out.
type SessionTable struct {
	Out io.Writer

	table table
}

// Add takes the next session.
func (t *SessionTable) Add(s bus.Summary) {
	state := string(s.State)
	if s.Failure != "" {
		state += ":" + Line(string(s.Failure), 32)
	}
	if s.Pruned {
		state += ",pruned"
	}
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		labels = append(labels, key+"="+s.Labels[key])
	}
	t.table.rows = append(t.table.rows, []string{
		s.ID, time.UnixMilli(s.CreatedAt).Format(time.DateTime), state, strconv.Itoa(s.Calls), strconv.Itoa(s.Retries), roughly(s.DurationMs),
		tokensIn(s.Usage), strconv.Itoa(s.Usage.OutputTokens), s.Cost().Display(),
		strings.TrimSpace(Line(strings.Join(labels, ","), 120) + found(s.Match)),
	})
	if len(t.table.rows) == tableSample {
		t.Flush()
	}
}

// found quotes what a search has found, for the end of a row.
func found(m *bus.Match) string {
	if m == nil {
		return ""
	}
	return "  …" + Line(m.Before+m.Text+m.After, 240) + "…"
}

// Flush writes the buffered rows.
func (t *SessionTable) Flush() {
	t.table.heading, t.table.firstNumber, t.table.endNumbers = sessionHeading, slices.Index(sessionHeading, "CALLS"), len(sessionHeading)-1
	t.table.flush(t.Out)
}

func roughly(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	switch {
	case d >= time.Minute:
		d = d.Round(time.Second)
	case d >= time.Second:
		d = d.Round(100 * time.Millisecond)
	}
	return d.String()
}
