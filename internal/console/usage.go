package console

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

var usageHeading = []string{"CALLS", "FAILED", "RETRIES", "TOKENS IN", "TOKENS OUT", "COST"}

// Usage shows rows of usage under their keys, and the total of several. It ignores write errors: the caller checks out.
func Usage(out io.Writer, keys []string, rows []bus.UsageRow) {
	t := table{firstNumber: len(keys), endNumbers: len(keys) + len(usageHeading)}
	for _, key := range keys {
		t.heading = append(t.heading, Line(strings.ToUpper(key), nameLimit))
	}
	t.heading = append(t.heading, usageHeading...)
	var total bus.UsageRow
	for _, row := range rows {
		values := slices.Repeat([]string{"(none)"}, len(keys))
		for i, key := range keys {
			if value := row.Keys[key]; value != nil {
				values[i] = Line(*value, noteLimit)
			}
		}
		t.rows = append(t.rows, append(values, usageCells(row)...))
		total.Calls, total.FailedCalls, total.Retries = total.Calls+row.Calls, total.FailedCalls+row.FailedCalls, total.Retries+row.Retries
		total.Usage, total.Bill = total.Add(row.Usage), total.Cost().Add(row.Cost()).Bill()
	}
	if len(rows) > 1 {
		t.rows = append(t.rows, slices.Concat([]string{"(total)"}, make([]string, len(keys)-1), usageCells(total)))
	}
	t.flush(out)
}

func usageCells(r bus.UsageRow) []string {
	return []string{strconv.Itoa(r.Calls), strconv.Itoa(r.FailedCalls), strconv.Itoa(r.Retries), tokensIn(r.Usage), strconv.Itoa(r.OutputTokens), r.Cost().Display()}
}

func tokensIn(u llm.Usage) string {
	return strconv.Itoa(u.PromptTokens())
}
