package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// The keys that usage is grouped by. Any other is a label's name, as is what follows LabelPrefix.
const (
	ByRoute  = "route"
	ByModel  = "model"
	ByMinute = "minute" // 2027-01-04T16:52:00Z
	ByHour   = "hour"   // 2027-01-04T16:00:00Z
	ByDay    = "day"    // 2027-01-04, in UTC
	ByMonth  = "month"  // 2027-01

	LabelPrefix = "label:"
)

const maxUsageKeys = 8

// SumUsage returns a page of usage.
var SumUsage = ArchiveEndpoint[UsageRequest, UsageReply]{"sum", 30 * time.Second}

// UsageQuery asks for sums over the attempts and calls that have ended.
type UsageQuery struct {
	// Filter picks sessions as it does for a list, but takes no Grep and no Limit. Within those, only what ended
	// from Since to Until, on the Route and with the Labels is counted. A call's label outranks its session's.
	Filter SessionFilter `json:"filter"`
	// By has the keys to group by. With none, there is one row.
	By []string `json:"by,omitempty"`
}

// UsageRow is the usage of one group. In JSON its keys stand beside its figures, and one with no value is null.
type UsageRow struct {
	// Keys has a value for each key of the query. It is nil in the row of the calls that lack that label.
	Keys map[string]*string
	UsageFigures
}

// UsageFigures are sums. An attempt counts when it ends, and a call under its last attempt's route and model.
type UsageFigures struct {
	Calls       int `json:"calls"`
	FailedCalls int `json:"failedCalls"`
	Attempts    int `json:"attempts"`
	// Retries counts the failed attempts that were tried again, on their route or a fallback.
	Retries int `json:"retries"`
	// Failures and AttemptFailures count the calls and the attempts that failed, by code.
	Failures        map[llm.Code]int `json:"failures,omitempty"`
	AttemptFailures map[llm.Code]int `json:"attemptFailures,omitempty"`
	llm.Usage
	money.Bill
	// FirstChunkMs is the time from an attempt's start to its first content, and nil if none had any.
	FirstChunkMs *Percentiles `json:"firstChunkMs,omitempty"`
}

// Percentiles are exact, by nearest rank.
type Percentiles struct {
	P50 int64 `json:"p50"`
	P95 int64 `json:"p95"`
	Max int64 `json:"max"`
}

// figureNames are the JSON names of UsageFigures, which no key may have.
var figureNames = []string{
	"calls", "failedCalls", "attempts", "retries", "failures", "attemptFailures", "inputTokens", "outputTokens",
	"cacheReadTokens", "cacheWriteTokens", "reasoningTokens", "costUsd", "costUnknown", "firstChunkMs",
}

// MarshalJSON implements json.Marshaler.
func (r UsageRow) MarshalJSON() ([]byte, error) {
	text := []byte{'{'}
	for _, key := range slices.Sorted(maps.Keys(r.Keys)) {
		text = append(rawjson.AppendString(text, key), ':')
		if value := r.Keys[key]; value == nil {
			text = append(text, "null,"...)
		} else {
			text = append(rawjson.AppendString(text, *value), ',')
		}
	}
	return append(text, rawjson.Marshal(&r.UsageFigures)[1:]...), nil
}

// UsageRequest begins a query, or with a Result goes on with one from its row Offset.
type UsageRequest struct {
	Query  UsageQuery `json:"query"`
	Result string     `json:"result,omitempty"`
	Offset int        `json:"offset,omitempty"`
}

// UsageReply is a page. Unless Result is empty, the same Archive keeps the rest under that name for a minute.
type UsageReply struct {
	Archive string       `json:"archive"`
	Groups  []UsageGroup `json:"groups"`
	Result  string       `json:"result,omitempty"`
}

// UsageGroup is a row with its values in the order of the query's keys.
type UsageGroup struct {
	Values  []*string    `json:"values"`
	Figures UsageFigures `json:"figures"`
}

// Validate finds what is wrong with a query.
func (q UsageQuery) Validate() error {
	switch {
	case q.Filter.Grep != "" || q.Filter.Limit != 0:
		return errors.New("usage takes no text to search for, and no limit")
	case len(q.By) > maxUsageKeys:
		return fmt.Errorf("%d keys to group by: the limit is %d", len(q.By), maxUsageKeys)
	}
	for i, key := range q.By {
		switch err := (events.Labels{strings.TrimPrefix(key, LabelPrefix): ""}).Validate(); {
		case err != nil:
			return fmt.Errorf("cannot group by %.40q: give a label's name, or route, model, minute, hour, day or month", key)
		case slices.Contains(figureNames, key):
			return fmt.Errorf("%s is one of the figures: for a label of that name, group by %s", key, LabelPrefix+key)
		case slices.Contains(q.By[:i], key):
			return fmt.Errorf("the key %.40q is given twice", key)
		}
	}
	return q.Filter.validate()
}

// Usage returns a row for each group, in the order of their values, from one archive at one moment.
func Usage(ctx context.Context, j *journal.Journal, q UsageQuery) ([]UsageRow, error) {
	if err := q.Validate(); err != nil {
		return nil, input.Invalid(err)
	}
	rows, request := []UsageRow{}, UsageRequest{Query: q}
	for archive := AnyArchive; ; {
		page, err := SumUsage.Ask(ctx, j, archive, request)
		if err != nil {
			return nil, err
		}
		for _, group := range page.Groups {
			row := UsageRow{Keys: make(map[string]*string, len(q.By)), UsageFigures: group.Figures}
			for i, key := range q.By {
				row.Keys[key] = group.Values[i]
			}
			rows = append(rows, row)
		}
		if page.Result == "" {
			return rows, nil
		}
		archive, request = page.Archive, UsageRequest{Result: page.Result, Offset: len(rows)}
	}
}
