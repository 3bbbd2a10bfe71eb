package console_test

import (
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
)

func TestSessionTableKeepsLabelsAsTextOnOneRow(t *testing.T) {
	const rows = 2500
	var out strings.Builder
	table := console.SessionTable{Out: &out}
	for range rows {
		table.Add(bus.Summary{ID: "s", DurationMs: 8449, Labels: map[string]string{"b": "\x1b[2J\n", "a": "1"}})
	}
	table.Flush()
	lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
	if last := lines[len(lines)-1]; len(lines) != rows+1 || !strings.HasSuffix(last, `a=1,b=\x1b[2J\n`) || !strings.Contains(last, " 8.4s ") {
		t.Errorf("%d lines, ending with %q", len(lines), last)
	}
	if strings.Index(lines[0], "LABELS") != strings.Index(lines[rows], "a=1") {
		t.Errorf("the columns are not aligned:\n%s\n%s", lines[0], lines[rows])
	}
}
