package recorder

import (
	"encoding/binary"
	"iter"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// usageLog has a usageRecord for each end of a session's attempts and calls, as varints: about 25 bytes each.
// Sums by any label and period are taken from these, so none has to be kept up, or undone by a delete.
type usageLog string

// usageRecord names its texts by their offsets in the entry's tags, which only grow.
type usageRecord struct {
	at           int64 // Unix milliseconds
	target, code int
	labels       []int // those of its call that are not its session's
	usage        llm.Usage
	cost         money.USD
	firstChunkMs int64 // -1 if no content came
	flags        usageFlags
}

type usageFlags byte

const (
	endsAttempt usageFlags = 1 << iota
	endsCall
	failed
	retried
	costUnknown
)

// count adds the end of an attempt, of a call, or of both. The failure may be nil.
func (e *entry) count(at int64, end *events.AttemptEnd, failure *llm.Failure, flags usageFlags) {
	r := usageRecord{at: at, firstChunkMs: -1, flags: flags, target: e.tag(tagTarget, end.Route+"/"+end.Model)}
	if failure != nil {
		r.code, r.flags = e.tag(tagCode, string(failure.Code)), r.flags|failed
	}
	for key, value := range end.Labels {
		if label := key + labelSeparator + value; !e.Tags.has(tagLabel, label) {
			r.labels = append(r.labels, e.tag(tagCallLabel, label))
		}
	}
	if end.Usage != nil {
		r.usage, e.Usage = *end.Usage, e.Usage.Add(*end.Usage)
	}
	if t := end.Timing; t.FirstChunkAt != 0 {
		r.firstChunkMs = max(t.FirstChunkAt-t.StartedAt, 0)
	}
	spent := end.Spent()
	if r.cost = spent.USD; spent.Unknown > 0 && flags&endsAttempt != 0 {
		r.flags |= costUnknown
	}
	e.UsageLog = e.UsageLog.with(&r)
}

// tag adds a tag unless the entry has it, and returns the offset of its text.
func (e *entry) tag(kind tagKind, text string) int {
	if i := strings.Index(string(e.Tags), string(kind)+text+tagEnd); i >= 0 {
		return i + len(kind)
	}
	offset := len(e.Tags) + len(kind)
	e.Tags += tags(kind) + tags(text) + tagEnd
	return offset
}

// at returns the text at an offset.
func (t tags) at(offset int) string {
	text, _, _ := strings.Cut(string(t[offset:]), tagEnd)
	return text
}

func (l usageLog) with(r *usageRecord) usageLog {
	u := r.usage
	dollars, picodollars := r.cost.Split()
	b := make([]byte, 0, 64)
	for _, n := range [...]int64{
		r.at, int64(r.target), int64(r.code), dollars, picodollars, r.firstChunkMs, int64(u.InputTokens), int64(u.OutputTokens),
		int64(u.CacheReadTokens), int64(u.CacheWriteTokens), int64(u.ReasoningTokens), int64(len(r.labels)),
	} {
		b = binary.AppendVarint(b, n)
	}
	for _, offset := range r.labels {
		b = binary.AppendVarint(b, int64(offset))
	}
	return l + usageLog(append(b, byte(r.flags)))
}

// withRetry marks the last record as tried again, if it is a failed attempt's. A retry that only skips a route follows none.
func (l usageLog) withRetry() usageLog {
	last := len(l) - 1
	if last < 0 || usageFlags(l[last])&endsCall != 0 {
		return l
	}
	return l[:last] + usageLog([]byte{l[last] | byte(retried)})
}

// all yields the records, each in the same place as the one before.
func (l usageLog) all(r *usageRecord) iter.Seq[*usageRecord] {
	return func(yield func(*usageRecord) bool) {
		for rest := l; rest != ""; {
			rest.read(r)
			if !yield(r) {
				return
			}
		}
	}
}

func (l *usageLog) read(r *usageRecord) {
	r.at, r.target, r.code = l.varint(), l.int(), l.int()
	r.cost = money.Dollars(l.varint()).Add(money.Picodollars(l.varint()))
	r.firstChunkMs = l.varint()
	r.usage = llm.Usage{InputTokens: l.int(), OutputTokens: l.int(), CacheReadTokens: l.int(), CacheWriteTokens: l.int(), ReasoningTokens: l.int()}
	r.labels = r.labels[:0]
	for range l.int() {
		r.labels = append(r.labels, l.int())
	}
	r.flags, *l = usageFlags((*l)[0]), (*l)[1:]
}

func (l *usageLog) varint() int64 {
	n, size := binary.Varint([]byte((*l)[:min(len(*l), binary.MaxVarintLen64)]))
	*l = (*l)[size:]
	return n
}

func (l *usageLog) int() int { return int(l.varint()) }

func (r *usageRecord) spent() money.Total {
	if r.flags&costUnknown != 0 {
		return money.Total{USD: r.cost, Unknown: 1}
	}
	return money.Total{USD: r.cost}
}

func (l usageLog) spent() (total money.Total) {
	for r := range l.all(new(usageRecord)) {
		total = total.Add(r.spent())
	}
	return total
}
