package publish

import (
	"context"
	"fmt"
	"iter"
	"math"
	"os"
	"sort"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// item is an event on its way out.
type item struct {
	events.Envelope
	body   []byte // as it was stored; nil if it comes from a file
	finish llm.FinishKind
}

type items = iter.Seq2[item, error]

func (r *replay) publishAll(ctx context.Context, items items) error {
	for it, err := range items {
		if err == nil {
			err = r.publish(ctx, it)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *replay) fromFile(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return input.Invalid(err)
	case !info.Mode().IsRegular():
		return input.Invalid(fmt.Errorf("%s is not a regular file: a replay reads one session file, and checks it first", path))
	}
	picked, err := pickByLabels(events.ReadPath(path), r.Labels) // also with no labels, to find any damage now
	if err != nil {
		return input.Invalid(err)
	}
	return r.publishAll(ctx, r.logItems(events.ReadPath(path), picked, events.KindAny))
}

// logItems yields the picked events of a log in a file's form, as the bus would have carried them.
func (r *replay) logItems(log iter.Seq2[events.Event, error], picked seqRanges, kind events.Kind) items {
	return func(yield func(item, error) bool) {
		for whole, err := range withSeedInHeader(log) {
			if err != nil {
				yield(item{}, err)
				return
			}
			if kind != events.KindAny && kind != whole.Kind() || !picked.holds(whole.Seq) {
				continue
			}
			for _, e := range r.byArrival(whole) {
				if !r.inPeriod(e.Time) {
					continue
				}
				var it item
				if run, ok := e.Data.(*events.Run); ok && run.Finish() != nil {
					it.finish = run.Finish().Kind
				}
				it.Envelope, err = events.Seal(e)
				if !yield(it, err) || err != nil {
					return
				}
			}
		}
	}
}

// withSeedInHeader leaves out what a fork inherited, and gives that to its header, as on the bus.
func withSeedInHeader(log iter.Seq2[events.Event, error]) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		var (
			opening events.Event
			header  *events.Header // while it waits for its seed
			seed    events.Seed
		)
		for e, err := range log {
			if h, ok := e.Data.(*events.Header); ok && h.SeedLength > 0 {
				opening, header = e, h
				continue
			}
			if err == nil && header != nil {
				if err = seed.Add(e); err == nil && e.NextSeq() < header.SeedLength {
					continue
				}
				header.Seed, header, e = seed.Bytes(), nil, opening
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
		if header != nil {
			yield(events.Event{}, fmt.Errorf("session %s ends inside the %d events that it inherited", opening.Session, header.SeedLength))
		}
	}
}

// byArrival splits a file's run into the chunks that arrived together, where times matter.
func (r *replay) byArrival(e events.Event) (parts []events.Event) {
	run, ok := e.Data.(*events.Run)
	if !ok || run.OffsetsMs == nil || e.Time.IsZero() || r.Speed == 0 && r.inPeriod(e.Time) && r.inPeriod(run.ChunkTime(e.Time, len(run.Chunks)-1)) {
		return []events.Event{e}
	}
	for start, end := 0, 1; start < len(run.Chunks); start, end = end, end+1 {
		for end < len(run.Chunks) && run.OffsetsMs[end] == run.OffsetsMs[start] {
			end++
		}
		part := e
		part.Seq, part.Time = e.Seq+int64(start), run.ChunkTime(e.Time, start)
		part.Data = &events.Run{Turn: run.Turn, Step: run.Step, Attempt: run.Attempt, Chunks: run.Chunks[start:end]}
		parts = append(parts, part)
	}
	return parts
}

// seqRanges is part of a log: ranges of seqs in order, both ends included. The header goes with any.
type seqRanges [][2]int64

var wholeLog = seqRanges{{0, math.MaxInt64}}

func (s seqRanges) holds(seq int64) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i][1] >= seq })
	return i < len(s) && (seq == events.NoSeq || s[i][0] <= seq)
}

// pickByLabels returns the calls that have the labels, each from the end of the one before it.
// What follows the last call goes by the session's labels. The log need not have its chunks.
func pickByLabels(log iter.Seq2[events.Event, error], want events.Labels) (picked seqRanges, _ error) {
	var (
		header        *events.Header
		from          int64
		hasLabels     bool
		sessionHasAll bool
	)
	for e, err := range log {
		if err != nil {
			return nil, err
		}
		switch d := e.Data.(type) {
		case *events.Header:
			header, sessionHasAll = d, d.Labels.Has(want)
			hasLabels = sessionHasAll
		case *events.Request:
			hasLabels = header.Labels.With(d.Labels).Has(want)
		case *events.Message, *events.Failed:
			if hasLabels && len(want) > 0 && e.Seq >= header.SeedLength {
				picked = append(picked, [2]int64{from, e.Seq})
			}
			from, hasLabels = e.Seq+1, sessionHasAll
		}
	}
	if len(want) == 0 {
		return wholeLog, nil
	}
	if hasLabels {
		picked = append(picked, [2]int64{from, math.MaxInt64})
	}
	return picked, nil
}
