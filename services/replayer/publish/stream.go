package publish

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// rememberedPicks is for how many sessions a replay keeps which of their calls have its labels.
const rememberedPicks = 16 << 10

// maxCopied is how many messages of chunks a session may have for a replay to copy them. Each takes a request.
const maxCopied = 2000

func (r *replay) fromStream(ctx context.Context, j *journal.Journal, source string) error {
	id, kind := source, events.KindAny
	if strings.Contains(source, ".") {
		if err := r.names.ValidateFilter(source); err != nil {
			return input.Invalid(err)
		}
		id, kind = events.SplitSubject(source)
		if kind == ">" || id == ">" {
			kind = events.KindAny
		}
		if id == "*" || id == ">" {
			return r.fromAllSessions(ctx, j, kind)
		}
	}
	if err := events.ValidateID("session", id); err != nil {
		return input.Invalid(err)
	}
	if log := longLog(ctx, j, id); log != nil {
		return r.publishAll(ctx, r.loggedItems(log.Events(ctx), kind))
	}
	err := r.publishAll(ctx, r.storedItems(ctx, j, j.Records(ctx, id, 0), func(_ string, k events.Kind) bool { return kind == events.KindAny || k == kind }))
	if r.result.Events == 0 && sessionlog.OnlyInFile(err) {
		return r.publishAll(ctx, r.loggedItems(sessionlog.Read(ctx, j, id), kind))
	}
	return err
}

// longLog returns a session's log if it is in a recorder's file, and the stream would be slow to supply it.
func longLog(ctx context.Context, j *journal.Journal, id string) *sessionlog.Log {
	// Reading the stream will report any error.
	stored, _ := retention.Count(ctx, j, j.Names().Subject(id, events.KindChunk))
	if stored[id] <= maxCopied {
		return nil
	}
	log, _ := sessionlog.OpenFile(ctx, j, id)
	return log
}

// fromAllSessions replays the stream, and among its events, by time, those of pruned sessions.
func (r *replay) fromAllSessions(ctx context.Context, j *journal.Journal, kind events.Kind) error {
	var archived []laterItems
	pruned := map[string]bool{}
	for s, err := range control.Sessions(ctx, j, control.SessionFilter{Since: r.Since, Until: r.Until, Labels: r.Labels}) {
		r.result.WithoutPruned = errors.Is(err, control.ErrNotRunning)
		if err != nil && !r.result.WithoutPruned {
			return err
		}
		if s.Pruned {
			pruned[s.ID] = true
			archived = append(archived, laterItems{s.CreatedAt, r.loggedItems(sessionlog.Read(ctx, j, s.ID), kind)})
		}
	}
	slices.Reverse(archived)
	// Some of a pruned session may linger in the stream, for a consumer that has yet to read it.
	stored := r.storedItems(ctx, j, j.Scan(ctx, r.names.Subject("*", kind), r.Since), func(id string, _ events.Kind) bool { return !pruned[id] })
	if len(archived) == 0 {
		return r.publishAll(ctx, stored)
	}
	return r.publishAll(ctx, mergeByTime(append([]laterItems{{items: stored}}, archived...)))
}

func (r *replay) storedItems(ctx context.Context, j *journal.Journal, records iter.Seq2[journal.Record, error], wanted func(session string, kind events.Kind) bool) items {
	picks, _ := simplelru.NewLRU[string, seqRanges](rememberedPicks, nil) // fails only on a bad size
	pick := func(v events.Envelope) (ok bool, err error) {
		picked, known := picks.Get(v.Session)
		if !known && len(r.Labels) > 0 {
			picked, err = pickByLabels(j.Outline(ctx, v.Session), r.Labels)
			picks.Add(v.Session, picked)
		}
		return len(r.Labels) == 0 || picked.holds(v.Seq), err
	}
	return func(yield func(item, error) bool) {
		for record, err := range records {
			if err == nil && (record.Type() == events.TypePruned || !wanted(events.SplitSubject(record.Subject))) {
				continue
			}
			it := item{body: record.Body, finish: llm.FinishKind(record.Header.Get(journal.HeaderFinish))}
			if err == nil {
				if it.Envelope, err = events.ParseEnvelope(record.Body); err != nil {
					j.SetAside(record, err)
					continue
				}
			}
			ok := err == nil && r.inPeriod(it.Time)
			if ok {
				ok, err = pick(it.Envelope)
			}
			if ok && err == nil && it.DataRef != "" {
				it.Envelope, err = j.Envelope(ctx, record.Body)
			}
			if (ok || err != nil) && !yield(it, err) || err != nil {
				return
			}
		}
	}
}

// loggedItems reads the log twice if there are labels to pick by.
func (r *replay) loggedItems(log iter.Seq2[events.Event, error], kind events.Kind) items {
	return func(yield func(item, error) bool) {
		picked := wholeLog
		if len(r.Labels) > 0 {
			var err error
			if picked, err = pickByLabels(log, r.Labels); err != nil {
				yield(item{}, err)
				return
			}
		}
		r.logItems(log, picked, kind)(yield)
	}
}

// laterItems has no item before a time, in Unix milliseconds, and need not be opened until then.
type laterItems struct {
	from  int64
	items items
}

// mergeByTime interleaves sources, which come in the order of their from, and keeps each one's own order.
func mergeByTime(sources []laterItems) items {
	type cursor struct {
		head item
		next func() (item, error, bool)
		stop func()
	}
	return func(yield func(item, error) bool) {
		var open []cursor // by the time of their heads
		defer func() {
			for _, c := range open {
				c.stop()
			}
		}()
		for waiting := sources; len(open)+len(waiting) > 0; {
			var c cursor
			if len(waiting) > 0 && (len(open) == 0 || waiting[0].from <= open[0].head.Time.UnixMilli()) {
				c.next, c.stop = iter.Pull2(waiting[0].items)
				waiting = waiting[1:]
			} else if yield(open[0].head, nil) {
				c, open = open[0], open[1:]
			} else {
				return
			}
			head, err, more := c.next()
			c.head = head
			if err != nil || !more {
				c.stop()
				if err != nil {
					yield(item{}, err)
					return
				}
				continue
			}
			open = slices.Insert(open, sort.Search(len(open), func(i int) bool { return open[i].head.Time.After(head.Time) }), c)
		}
	}
}
