package console

import (
	"io"
	"time"

	"github.com/llmbus/llmbus/internal/books"
)

// Balances writes a table of how budgets stand.
func Balances(out io.Writer, balances []books.Balance) {
	t := table{heading: []string{"PER", "VALUE", "PERIOD", "LIMIT", "SPENT", "RESERVED", "LEFT", "RESETS"}, firstNumber: 3, endNumbers: 7}
	for _, b := range balances {
		value, period, resets := "(unknown)", "-", "never"
		if b.Value != nil && *b.Value == "" {
			value = "(none)"
		} else if b.Value != nil {
			value = Line(*b.Value, noteLimit)
		}
		if b.Period != "" {
			period, resets = string(b.Period), b.ResetsAt.Format(time.RFC3339)
		}
		t.rows = append(t.rows, []string{Line(b.Per, noteLimit), value, period, b.Limit.Display(), b.Spent.Display(), b.Reserved.Display(), b.Left.Display(), resets})
	}
	t.flush(out)
}
