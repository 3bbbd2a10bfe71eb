package recorder

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// A group's key is its values, each followed by valueEnd. So keys sort as their values do, and a missing label comes last.
const (
	valueEnd = "\x00\x00"
	noValue  = "\xff"
)

// periodLayouts leave out what is finer than their period.
var periodLayouts = map[string]string{
	control.ByMinute: "2006-01-02T15:04:00Z", control.ByHour: "2006-01-02T15:00:00Z", control.ByDay: time.DateOnly, control.ByMonth: "2006-01",
}

type usageGroup struct {
	control.UsageGroup
	cost        money.Total
	firstChunks []int64
}

// sumUsage answers a query from the entries' usage logs.
func sumUsage(entries []*entry, q control.UsageQuery, now int64) []control.UsageGroup {
	var (
		keys   = make([]usageKey, len(q.By))
		values = make([]string, len(q.By))
		groups = map[string]*usageGroup{}
		record usageRecord
		name   []byte
	)
	for i, key := range q.By {
		keys[i] = newUsageKey(key)
	}
	if len(keys) == 0 {
		groups[""] = newUsageGroup(nil)
	}
	for _, e := range entries {
		if !e.matches(&q.Filter, now) {
			continue
		}
		for r := range e.UsageLog.all(&record) {
			if !r.matches(e.Tags, &q.Filter) {
				continue
			}
			name = name[:0]
			for i, valueOf := range keys {
				values[i] = valueOf(e.Tags, r)
				name = append(append(name, strings.ReplaceAll(values[i], "\x00", "\x00\x01")...), valueEnd...)
			}
			group := groups[string(name)]
			if group == nil {
				group = newUsageGroup(values)
				groups[string(name)] = group
			}
			group.add(e.Tags, r)
		}
	}
	rows := make([]control.UsageGroup, 0, len(groups))
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		rows = append(rows, groups[name].finish())
	}
	return rows
}

// usageKey returns a record's value for one key, or noValue.
type usageKey func(tags, *usageRecord) string

func newUsageKey(key string) usageKey {
	switch layout := periodLayouts[key]; {
	case key == control.ByRoute:
		return func(t tags, r *usageRecord) string { return r.route(t) }
	case key == control.ByModel:
		return func(t tags, r *usageRecord) string { return t.at(r.target + len(r.route(t)) + len("/")) }
	case layout != "":
		var minute int64
		var text string
		return func(_ tags, r *usageRecord) string {
			if m := r.at / time.Minute.Milliseconds(); m != minute || text == "" {
				minute, text = m, time.UnixMilli(r.at).UTC().Format(layout)
			}
			return text
		}
	default:
		label := strings.TrimPrefix(key, control.LabelPrefix)
		return func(t tags, r *usageRecord) string { return r.label(t, label) }
	}
}

func (r *usageRecord) route(t tags) string {
	route, _, _ := strings.Cut(t.at(r.target), "/")
	return route
}

// label returns the call's value of a label, or else the session's, or noValue.
func (r *usageRecord) label(t tags, key string) string {
	for _, offset := range r.labels {
		if name, value, _ := strings.Cut(t.at(offset), labelSeparator); name == key {
			return value
		}
	}
	if _, rest, ok := strings.Cut(string(t), string(tagLabel)+key+labelSeparator); ok {
		return tags(rest).at(0)
	}
	return noValue
}

// matches narrows the filter, which the record's session has passed, to the record.
func (r *usageRecord) matches(t tags, f *control.SessionFilter) bool {
	switch {
	case !f.Since.IsZero() && r.at < f.Since.UnixMilli(),
		!f.Until.IsZero() && r.at > f.Until.UnixMilli(),
		f.Route != "" && f.Route != r.route(t) && f.Route != t.at(r.target):
		return false
	}
	for key, value := range f.Labels {
		if r.label(t, key) != value {
			return false
		}
	}
	return true
}

func newUsageGroup(values []string) *usageGroup {
	g, kept := new(usageGroup), slices.Clone(values)
	g.Values = make([]*string, len(kept))
	for i := range kept {
		if kept[i] != noValue {
			g.Values[i] = &kept[i]
		}
	}
	return g
}

func (g *usageGroup) add(t tags, r *usageRecord) {
	f := &g.Figures
	if r.flags&endsAttempt != 0 {
		f.Attempts++
	} else {
		f.FailedCalls++
	}
	if r.flags&endsCall != 0 {
		f.Calls++
	}
	if r.flags&retried != 0 {
		f.Retries++
	}
	if r.flags&failed != 0 {
		byCode := &f.AttemptFailures
		if r.flags&endsCall != 0 {
			byCode = &f.Failures
		}
		if *byCode == nil {
			*byCode = map[llm.Code]int{}
		}
		(*byCode)[llm.Code(t.at(r.code))]++
	}
	if r.firstChunkMs >= 0 {
		g.firstChunks = append(g.firstChunks, r.firstChunkMs)
	}
	f.Usage, g.cost = f.Usage.Add(r.usage), g.cost.Add(r.spent())
}

func (g *usageGroup) finish() control.UsageGroup {
	g.Figures.Bill = g.cost.Bill()
	if n := len(g.firstChunks); n > 0 {
		slices.Sort(g.firstChunks)
		rank := func(percent int) int64 { return g.firstChunks[(n*percent+99)/100-1] }
		g.Figures.FirstChunkMs = &control.Percentiles{P50: rank(50), P95: rank(95), Max: rank(100)}
	}
	return g.UsageGroup
}
