package console

import (
	"bytes"
	"io"
	"strings"
	"unicode/utf8"
)

// table aligns rows under a heading. It ignores write errors: its user checks the writer.
type table struct {
	heading []string
	// The columns from firstNumber to before endNumbers are aligned to the right.
	firstNumber, endNumbers int

	rows   [][]string // that are not written yet
	widths []int      // nil until the heading has been written
	line   []byte
}

// flush writes the rows that have been added. A column never gets narrower.
func (t *table) flush(out io.Writer) {
	if t.widths == nil && len(t.rows) > 0 {
		t.rows, t.widths = append([][]string{t.heading}, t.rows...), make([]int, len(t.heading))
	}
	for _, row := range t.rows {
		for i, cell := range row {
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range t.rows {
		line := t.line[:0]
		for i, cell := range row {
			padding := strings.Repeat(" ", t.widths[i]-utf8.RuneCountInString(cell))
			if i >= t.firstNumber && i < t.endNumbers {
				line = append(append(line, padding...), cell...)
			} else {
				line = append(append(line, cell...), padding...)
			}
			line = append(line, "  "...)
		}
		t.line = append(bytes.TrimRight(line, " "), '\n')
		_, _ = out.Write(t.line)
	}
	t.rows = t.rows[:0]
}
