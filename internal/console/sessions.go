package console

import (
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/llmbus/llmbus/pkg/bus"
)

// tableSample is how many rows are buffered at a time to find the columns' widths.
const tableSample = 1000

type sessionRow [9]string

var sessionHeading = sessionRow{"SESSION", "STARTED", "STATE", "CALLS", "RETRIES", "DURATION", "TOKENS IN", "TOKENS OUT", "LABELS"}

// SessionTable shows sessions, one to a row. It ignores write errors: the caller checks Out.
type SessionTable struct {
	Out io.Writer

	buffered []sessionRow
	widths   [len(sessionRow{})]int
	begun    bool
	line     []byte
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
	t.buffered = append(t.buffered, sessionRow{
		s.ID, time.UnixMilli(s.CreatedAt).Format(time.DateTime), state, strconv.Itoa(s.Calls), strconv.Itoa(s.Retries), roughly(s.DurationMs),
		strconv.Itoa(s.Usage.InputTokens + s.Usage.CacheReadTokens + s.Usage.CacheWriteTokens), strconv.Itoa(s.Usage.OutputTokens),
		strings.TrimSpace(Line(strings.Join(labels, ","), 120) + found(s.Match)),
	})
	if len(t.buffered) == tableSample {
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
	if !t.begun && len(t.buffered) > 0 {
		t.buffered, t.begun = slices.Insert(t.buffered, 0, sessionHeading), true
	}
	for _, row := range t.buffered {
		for i, cell := range row {
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range t.buffered {
		t.write(row)
	}
	t.buffered = t.buffered[:0]
}

func (t *SessionTable) write(row sessionRow) {
	const firstNumber, labels = 3, len(row) - 1
	line := t.line[:0]
	for i, cell := range row[:labels] {
		padding := strings.Repeat(" ", t.widths[i]-utf8.RuneCountInString(cell))
		if i < firstNumber {
			line = append(append(line, cell...), padding...)
		} else {
			line = append(append(line, padding...), cell...)
		}
		line = append(line, "  "...)
	}
	if row[labels] == "" {
		line = line[:len(line)-2]
	}
	t.line = append(append(line, row[labels]...), '\n')
	_, _ = t.Out.Write(t.line)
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
